"""Training that survives being killed: run `python examples/resume.py FOLDER` again to go on.

It needs orbax-checkpoint.
"""

import pathlib
import sys

import jax
import jax.numpy as jnp
import optax
import orbax.checkpoint as ocp

import pgjax

STEPS, BETWEEN_SAVES = 1000, 50
MAZE = pgjax.envs.gridworld(["S...", ".#.#", "...G"], slip=0.1, horizon=60)
START, OPTIMIZER = jnp.zeros((MAZE.num_states, MAZE.num_actions)), optax.adam(0.02)
TASK = pgjax.reinforce(MAZE, pgjax.softmax_policy), OPTIMIZER, jax.random.key(0)


def train_with_checkpoints(folder: pathlib.Path) -> jax.Array:
    options = ocp.CheckpointManagerOptions(max_to_keep=2, cleanup_tmp_directories=True)
    with ocp.CheckpointManager(folder.resolve(), options=options) as saves:
        state, first = (START, OPTIMIZER.init(START)), saves.latest_step() or 0
        if first:
            state = saves.restore(first, args=ocp.args.StandardRestore(state))
        for step in range(first, STEPS, BETWEEN_SAVES):
            run = pgjax.train(
                *TASK, state[0], steps=BETWEEN_SAVES, opt_state=state[1], start_step=step
            )
            state = run.params, run.opt_state
            saves.save(run.step, args=ocp.args.StandardSave(state))
            print(f"step {run.step}: J is about {run.values[-1]:.3f}", flush=True)
    return state[0]


if __name__ == "__main__":
    train_with_checkpoints(pathlib.Path(sys.argv[1]))
