"""An MDP's dynamics, laid out on the device for sampling."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from pgjax.envs.mdp import MDP
from pgjax.envs.memo import device_copy
from pgjax.estimators.bits import ONE, bisect, choose
from pgjax.rows import take


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Tables:
    """The outcomes of each pair (state * num_actions + action), in numbered slots.

    Where that wastes little, each pair has `width` slots, and arithmetic converts between slots and
    pairs. Otherwise the slots are packed, and `firsts` and `pairs` convert.

    An episode that has ended sits in one extra state, the sink, which keeps it at zero reward.
    An episode's position is the slot that it last came by, so `next_states` goes on after the
    outcomes with a slot for each start, and then one for the sink.
    """

    bounds: jax.Array  # Where each outcome's share of [0, ONE) begins, within its pair.
    probs: jax.Array
    rewards: jax.Array
    remainders: jax.Array | None  # What their rounding drops, if the problem `needs_digits`.
    next_states: jax.Array
    arrivals: jax.Array | None  # The next state, even where the outcome ends the episode.
    firsts: jax.Array | None
    pairs: jax.Array | None
    start_bounds: jax.Array
    num_starts: jax.Array
    num_states: int = dataclasses.field(metadata={"static": True})
    num_actions: int = dataclasses.field(metadata={"static": True})
    width: int = dataclasses.field(metadata={"static": True})

    @property
    def sink(self) -> int:
        return self.num_states

    @property
    def sink_slot(self) -> int:
        return len(self.next_states) - 1

    def start(self, u: jax.Array) -> jax.Array:
        """Samples the slots of start states."""
        first = jnp.zeros(u.shape, jnp.int32)
        return len(self.bounds) + bisect(
            self.start_bounds, first, self.num_starts, u, self.num_states
        )

    def outcome(self, pairs: jax.Array, u: jax.Array) -> jax.Array:
        """Samples a slot for each pair."""
        if self.firsts is None:
            return choose(self.bounds.reshape(-1, self.width), pairs, u)
        first = take(self.firsts, pairs)
        return bisect(self.bounds, first, take(self.firsts, pairs + 1) - first, u, self.width)

    def pair(self, slots: jax.Array) -> jax.Array:
        if self.pairs is None:
            return jax.lax.div(slots, np.int32(self.width))
        return take(self.pairs, slots)

    def state(self, slots: jax.Array) -> jax.Array:
        """The state that each outcome leaves."""
        return jax.lax.div(self.pair(slots), np.int32(self.num_actions))


def lay_out(mdp: MDP, *, arrivals: bool = False) -> Tables:
    """Lays out an MDP. Cumulative sums are taken here, in more than single precision."""
    sink, outcomes = mdp.num_states, mdp.outcomes
    counts = np.bincount(outcomes.pairs, minlength=(sink + 1) * mdp.num_actions)
    width = max(int(counts.max()), 1)
    packed = width * len(counts) > max(4 * len(outcomes.pairs), 2**16)
    firsts = np.cumsum(np.append(0, np.maximum(counts, 1 if packed else width)), dtype=np.int32)
    # A power of two, so that similar problems share one compiled program.
    size = 1 << int(firsts[-1] - 1).bit_length() if packed else firsts[-1]
    leaders = (np.cumsum(counts) - counts)[outcomes.pairs]  # Each pair's first outcome.
    slots = firsts[outcomes.pairs] + np.arange(len(leaders)) - leaders

    def spread(values: np.ndarray, fill: int) -> np.ndarray:
        table = np.full(size, fill, values.dtype)
        table[slots] = values
        return table

    starts = np.argsort(mdp.start == 0, kind="stable")  # Possible starts come first.
    next_states = [
        spread(np.where(outcomes.terminated, sink, outcomes.next_states), sink),
        np.where(mdp.terminal[starts], sink, starts),
        np.array([sink]),
    ]
    pairs = np.bincount(firsts[1:-1], minlength=size).cumsum(dtype=np.int32) if packed else None
    rewards, dtype = spread(outcomes.rewards, 0), jnp.result_type(float)
    arrays = {
        "bounds": spread(_bounds(outcomes.probs, leaders), ONE),
        "probs": spread(outcomes.probs, 0),
        "rewards": rewards,
        "remainders": rewards - rewards.astype(dtype) if needs_digits(mdp, dtype) else None,
        "next_states": np.concatenate(next_states, dtype=np.int32),
        "arrivals": spread(outcomes.next_states.astype(np.int32), 0) if arrivals else None,
        "firsts": firsts if packed else None,
        "pairs": pairs,
        "start_bounds": _bounds(mdp.start[starts], 0),
        "num_starts": np.int32(np.count_nonzero(mdp.start)),
    }
    return Tables(
        **jax.device_put(arrays), num_states=sink, num_actions=mdp.num_actions, width=width
    )


device_tables = device_copy(lay_out)


def needs_digits(mdp: MDP, dtype: np.dtype) -> bool:
    """Whether many rewards lie so close that a plain sum could change their differences by 0.25%.

    Some are close by chance, and then the others make the gradient.
    """
    # With neither a horizon nor a discount, longer episodes vary so much that rounding is drowned.
    forever = mdp.horizon or mdp.num_states
    steps = min(mdp.horizon or np.inf, 1 / (1 - mdp.discount)) if mdp.discount < 1 else forever
    values = np.unique(np.append(mdp.outcomes.rewards, 0))
    apart = max(len(values) // 8, 1)
    gaps = np.append(values[apart:] - values[:-apart], np.inf)
    close = np.quantile(gaps, 0.25, method="lower")
    return bool(close < 200 * np.finfo(dtype).eps * steps * np.abs(values).max())


def _bounds(probs: np.ndarray, leaders: np.ndarray | int) -> np.ndarray:
    """The probability before each entry, counted from its leader, in units of 1 / ONE."""
    masses = np.round(probs * 2.0**52).astype(np.uint64)
    before = np.cumsum(masses) - masses  # This may wrap around; differences are still exact.
    return np.round((before - before[leaders]) * (ONE / 2**52)).astype(np.uint32)
