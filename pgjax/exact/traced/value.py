"""J as a JAX function of params, and its gradient as an estimator.

With no horizon, it rests on the performance difference lemma. If π₀ is the policy at the present
params, held fixed, then for every policy π

    J(π) = J(π₀) + Σ_s η_π(s) Σ_a (π(a | s) − π₀(a | s)) (q₀(s, a) − v₀(s)).

The second term is zero, and has all of J's derivatives. Large values have already cancelled in it.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp

from pgjax._core.compiling import Jit
from pgjax._core.tracing import Traced
from pgjax.arguments import PyTree, as_function, as_params, widened
from pgjax.draws import BuiltEstimator, Reading
from pgjax.envs.mdp import MDP, require_mdp
from pgjax.envs.regulator import LQR
from pgjax.exact.regulator import regulator_value
from pgjax.exact.traced.flows import Flows, Problem, device_problem
from pgjax.exact.traced.refinement import Goal, solve
from pgjax.failure import nan_unless, require, spoiled_unless
from pgjax.policies import Policy, read_policy, require_valid, tabulate
from pgjax.rows import row_sums
from pgjax.sums import RunningSum

_MOST_ROUNDING = 1e-3  # With a horizon, a derivative's error is at most eps for each step.
_KEPT = 2**24  # As many steps × states are stored for the backward pass.


def exact_value(mdp: MDP | LQR, policy: Policy, params: PyTree) -> jax.Array:
    """Computes J in JAX, under `jit`, `vmap`, `grad` and `hessian` too.

    It runs at JAX's precision. If that cannot give J, or J is undefined, the result and its
    derivatives are NaN; `solve` then gives the answer or the cause.
    """
    if isinstance(mdp, LQR):
        return regulator_value(mdp, policy, params)
    problem, params = device_problem(require_mdp(mdp)), as_params(params)
    return _value(problem, read_policy(policy, params, mdp), jax.tree.map(widened, params))


def exact_estimator(mdp: MDP, policy: Policy) -> BuiltEstimator:
    """Makes an estimator `(key, params) -> (J, ∇J)` with no noise, for exact gradient ascent."""
    mdp, policy = require_mdp(mdp), as_function(policy)

    def read(params: PyTree, args: tuple[Any, ...]) -> Reading:
        traced = read_policy(policy, params, mdp)
        return Reading(jax.tree_util.Partial(_draw, device_problem(mdp), traced))

    return BuiltEstimator(f"ExactEstimator({mdp.num_states} states)", read)


def _draw(
    problem: Problem, policy: Traced, key: jax.Array, params: PyTree, *args: Any
) -> tuple[jax.Array, PyTree]:
    return jax.value_and_grad(lambda params: _value(problem, policy, params))(params)


@Jit
def _value(problem: Problem, policy: Traced, params: PyTree) -> jax.Array:
    problem = jax.lax.optimization_barrier(problem)  # Or XLA would fold it in, which takes long.
    table = tabulate(policy, params, problem.situations)
    fixed_params, fixed_table = jax.lax.stop_gradient((params, table))
    valid = require_valid(policy, fixed_params, problem.situations, fixed_table)
    probs = jnp.exp(table.log_probs) if table.probs is None else table.probs
    probs = probs.astype(problem.leak.dtype)
    probs /= row_sums(probs)

    if problem.horizon:
        value = _finite_horizon(problem, probs, problem.horizon)
    else:
        value = (_average_reward if problem.average_reward else _unlimited_horizon)(problem, probs)
    valid &= require(
        jnp.isfinite(value),
        f"J is undefined, or beyond {value.dtype}. pgjax.solve gives its value or the cause.",
    )
    return spoiled_unless(valid, value)


def _unlimited_horizon(problem: Problem, probs: jax.Array) -> jax.Array:
    flows, rewards = problem.under(probs)
    fixed, rewards = jax.lax.stop_gradient((flows, rewards))
    from_start = Goal(
        problem.start, _longest(fixed) if problem.longest is None else problem.longest
    )
    v = solve(fixed, rewards, from_start)
    advantages = problem.advantages(*v)
    at_stake = from_start._replace(weights=jnp.abs(v.high) + jnp.abs(advantages).max(1))
    change = _differentiable_solve(flows, _gains(probs, advantages), from_start, at_stake)
    return (problem.start * (v.high + change)).sum()


def _average_reward(problem: Problem, probs: jax.Array) -> jax.Array:
    """The chain is made to end at a likely state, which leaves μ and v as they are."""
    flows, rewards = problem.under(probs)
    fixed, rewards = jax.lax.stop_gradient((flows, rewards))
    ones = jnp.ones_like(rewards)
    likely = solve(fixed._replace(leak=1e-4 * ones), ones, Goal(ones, ones[0]), transpose=True)
    anchor = jax.nn.one_hot(likely.high.argmax(), len(ones), dtype=ones.dtype)
    flows, fixed = flows._replace(leak=anchor), fixed._replace(leak=anchor)

    goal = Goal(jnp.abs(rewards), _longest(fixed))
    visits = _differentiable_solve(flows, anchor, goal._replace(weights=ones), goal, transpose=True)
    stationary = visits / visits.sum()
    gain = jax.lax.stop_gradient((stationary * rewards).sum())
    advantages = problem.advantages(*solve(fixed, rewards - gain, goal._replace(weights=ones)))
    return gain + (stationary * _gains(probs, advantages - gain)).sum()


def _gains(probs: jax.Array, advantages: jax.Array) -> jax.Array:
    return row_sums((probs - jax.lax.stop_gradient(probs)) * advantages)[:, 0]


def _longest(flows: Flows) -> jax.Array:
    """The most mean steps to the end from any state, or NaN unless every episode ends."""
    ones = jnp.ones_like(flows.leak)
    # A residual below a quarter of a step gives them to a quarter, which is enough for a bound.
    lengths = solve(flows, ones, Goal(None, ones[0])).high
    return nan_unless((lengths > 0.5).all(), 2 * lengths.max())


def _differentiable_solve(
    flows: Flows, b: jax.Array, for_values: Goal, for_visits: Goal, transpose: bool = False
) -> jax.Array:
    fixed = jax.lax.stop_gradient(flows)

    def solver(transpose: bool) -> Any:
        goal = for_visits if transpose else for_values
        return lambda _, b: solve(fixed, b, goal, transpose=transpose).high

    return jax.lax.custom_linear_solve(
        lambda x: flows.times(x, transpose), b, solver(transpose), solver(not transpose)
    )


def _finite_horizon(problem: Problem, probs: jax.Array, horizon: int) -> jax.Array:
    flows, rewards = problem.under(probs)
    value = (problem.start * _induction(flows, rewards, horizon, problem.wide)).sum()
    most = _MOST_ROUNDING / jnp.finfo(value.dtype).eps
    if horizon <= most:
        return value
    lengths = _induction(jax.lax.stop_gradient(flows), jnp.ones_like(rewards), horizon, False)
    return spoiled_unless((problem.start * lengths).sum() <= most, value)


def _induction(flows: Flows, rewards: jax.Array, horizon: int, careful: bool) -> jax.Array:
    """v_t = v_{t+1} + r − (I − γP) v_{t+1}. A derivative stores about √horizon of them."""

    @jax.checkpoint
    def step(v: RunningSum, taken: jax.Array) -> tuple[RunningSum, None]:
        change = rewards - flows.times(v.high, careful=careful) + v.low
        return RunningSum(v.high, zeros).plus(jnp.where(taken, change, v.low)), None

    def stretch(v: RunningSum, first: jax.Array) -> tuple[RunningSum, None]:
        return jax.lax.scan(step, v, first + jnp.arange(length, dtype=jnp.int32) < horizon)

    zeros = jnp.zeros_like(rewards)
    length = min(max(_KEPT // len(rewards), math.isqrt(horizon)), horizon)
    firsts = jnp.arange(0, horizon, length, dtype=jnp.int32)
    body = jax.checkpoint(stretch) if len(firsts) > 1 else stretch
    return jax.lax.scan(body, RunningSum(zeros, zeros), firsts)[0].high
