"""The exact mean of REINFORCE when a batch of N episodes is divided by its number of steps.

That is E[Σ g / Σ T], for the episodes' gradients g and lengths T. It is not E[g] / E[T], because
long episodes weigh less. Since 1 / T = ∫ e^(−θT) dθ, and the episodes are independent,

    E[Σ g / Σ T] = N ∫ E[g e^(−θT)] E[e^(−θT)]^(N − 1) dθ,

and each expectation there obeys a Bellman equation in which every step costs a factor e^(−θ).
"""

from collections.abc import Iterator

import numpy as np
import scipy

from pgjax.envs.mdp import MDP
from pgjax.exact.chain import Chain

BATCH_SIZES = (1, 2, 4, 8, 16, 32, 64)
_NEGLIGIBLE = 1e-5  # The share of episodes that may be left running.
_MOST_WORK = 2**21  # Steps × outcomes: about half a second.
_STEP_WORK = 500  # What a step costs in Python, counted in outcomes.


def step_means(mdp: MDP, policy: np.ndarray) -> Iterator[tuple[np.ndarray, int, bool]]:
    """Yields the weights on ∇π(a | s), with N and whether steps have the weight γᵗ.

    Scores are weighted by the reward to go. Here the baseline matters, so there is a result with
    none, one with the constant J, and one with the state's value.
    """
    chain = Chain(mdp, policy)
    running = _running(chain, mdp.horizon, _MOST_WORK // (len(mdp.outcomes.pairs) + _STEP_WORK))
    if not running:
        return
    # Equal steps in log θ integrate such functions to about 0.1%. θ = 0 gives the plain values.
    least = 0.003 / (BATCH_SIZES[-1] * np.sum(running))
    theta = np.append(0, np.exp(np.arange(np.log(least), np.log(20))))
    discounts = np.array([mdp.discount, 1] if mdp.discount < 1 else [1])
    weighted, ending, steps = _tilted(mdp, policy, running, np.exp(-theta), discounts)
    for episodes in BATCH_SIZES:
        measure = theta * ending ** (episodes - 1)
        # N ∫ E[T xᵀ] E[xᵀ]^(N − 1) dθ is the chance of any step. That fixes the constant factor.
        measure *= (1 - (1 - chain.start.sum()) ** episodes) / (steps @ measure)
        for discount, by_baseline in zip(discounts, weighted, strict=True):
            for weights in by_baseline @ measure:
                yield weights - chain.average(weights)[:, None], episodes, discount == mdp.discount


def _running(chain: Chain, horizon: int | None, most: int) -> list[np.ndarray]:
    """Returns P(s_t = s) for each step that episodes reach, or nothing if those are over `most`."""
    running: list[np.ndarray] = []
    now = chain.start
    while now.sum() > _NEGLIGIBLE and len(running) != horizon:
        if len(running) == most:
            return []
        running.append(now)
        now = chain.forward(now)
    return running


def _tilted(
    mdp: MDP, policy: np.ndarray, running: list[np.ndarray], x: np.ndarray, discounts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns E[g xᵀ] as weights [discounts, baselines, S, A, x], and E[xᵀ] and E[T xᵀ]."""
    pairs, next_states, probs, rewards, terminated = mdp.outcomes
    size = mdp.num_states
    places = (pairs, np.where(terminated, size, next_states))  # One more state stands for the end.
    moves = scipy.sparse.csr_array((probs, places), (policy.size, size + 1))
    pays = scipy.sparse.csr_array((probs * rewards, places), moves.shape)

    # With n steps left and the reward to go G, these are E[xⁿ] and E[G xⁿ] in each state.
    u, w = np.ones((size + 1, len(x))), np.zeros((size + 1, len(x)))
    sums, steps = np.zeros((len(discounts), 3, *policy.shape, len(x))), np.zeros(len(x))
    for t in reversed(range(len(running))):
        u_pair = (x * (moves @ u)).reshape(*policy.shape, -1)
        w_pair = (x * (pays @ u + mdp.discount * (moves @ w))).reshape(u_pair.shape)
        u[:size], w[:size] = (np.einsum("sa,sax->sx", policy, y) for y in (u_pair, w_pair))
        here = running[t][:, None] * x**t
        terms = here[:, None] * np.stack([w_pair, u_pair, w[:size, :1, None] * u_pair])
        sums += np.multiply.outer(discounts**t, terms)
        steps += (here * u[:size]).sum(0)

    sums[:, 1] *= running[0] @ w[:size, 0]
    sums[:, 1:] = sums[:, :1] - sums[:, 1:]
    return sums, running[0] @ u[:size] + (1 - running[0].sum()), steps
