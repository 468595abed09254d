"""Actions that lead somewhere, found from the graph of outcomes alone."""

import numpy as np
import scipy

from pgjax.envs.mdp import MDP
from pgjax.exact import graph
from pgjax.exact.dynamics import dynamics_of


def toward(
    mdp: MDP, targets: np.ndarray | None, allowed: np.ndarray, otherwise: np.ndarray
) -> np.ndarray:
    """The `allowed` actions along the likeliest paths to a mask of states, or else to termination.

    A target, and a state with no such path, keeps its action from `otherwise`.
    """
    size, count = mdp.num_states, mdp.num_actions
    pairs, next_states, probs, _, ends = mdp.outcomes.where(allowed.ravel()[mdp.outcomes.pairs])
    states, next_states = pairs // count, np.where(ends, size, next_states)  # One more: the end.
    leaves = 1 - dynamics_of(mdp).stays.ravel()[pairs]
    lengths = 0.01 - np.log(probs / np.maximum(leaves, probs))

    offsets = np.searchsorted(states, np.arange(size + 2)).astype(np.int32)
    paths = scipy.sparse.csr_array((lengths, next_states, offsets), (size + 1, size + 1))
    sources = [size] if targets is None else np.flatnonzero(targets)
    distances = scipy.sparse.csgraph.dijkstra(paths.T, indices=sources, min_only=True)
    lengths += distances[next_states]
    on_path = pairs[np.isfinite(lengths) & (lengths <= distances[states])]
    actions = otherwise.copy()
    actions[on_path // count] = on_path % count
    return actions


def safe_actions(mdp: MDP, allowed: np.ndarray) -> np.ndarray:
    """Those of the `allowed` actions [S, A] after which some policy is still sure to terminate."""
    dynamics = dynamics_of(mdp)
    doomed = dynamics.trapped
    while doomed.any():
        safe = allowed & (dynamics.ahead(doomed.astype(float)) == 0) & ~doomed[:, None]
        if (safe == allowed).all():
            break
        allowed = safe
        exits = (allowed & (dynamics.exits > 0)).any(1)
        doomed = ~graph.leading_to(dynamics.moves_under(allowed.astype(float)), exits)
    return allowed
