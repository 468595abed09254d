"""A finite Markov decision process, and the one gate through which every table enters."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from pgjax.arguments import as_count


class Outcomes(NamedTuple):
    """What actions can lead to, as flat arrays sorted by pair: a wide row pads no other."""

    pairs: np.ndarray  # state * num_actions + action
    next_states: np.ndarray
    probs: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray

    def where(self, keep: np.ndarray) -> "Outcomes":
        return self if keep.all() else Outcomes(*(column[keep] for column in self))


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class MDP:
    """A finite problem with the objective J = E[Σ_{t < horizon} γᵗ r_t], summed until termination.

    With `average_reward`, nothing ends and J is the reward per step in the long run.

    Make one with the functions of `pgjax.envs`. Its tables are float64 NumPy arrays.

    Attributes:
        outcomes: Those of positive probability. A terminal state has none, and each one that
            enters a terminal state is marked as terminated.
        start: The start distribution, [S].
        terminal: A mask of the terminal states, [S].
    """

    num_states: int
    num_actions: int
    outcomes: Outcomes
    start: np.ndarray
    terminal: np.ndarray
    discount: float
    horizon: int | None
    average_reward: bool = False

    def __post_init__(self) -> None:
        # Checked here so that `dataclasses.replace(mdp, discount=...)` is checked too.
        discount = np.asarray(self.discount)
        if discount.ndim or discount.dtype.kind not in "iuf" or not 0 <= discount <= 1:
            raise ValueError(f"discount must be a number in [0, 1], not {self.discount!r}.")
        object.__setattr__(self, "discount", float(discount))
        if self.horizon is not None:
            object.__setattr__(self, "horizon", as_count("horizon", self.horizon))
        if self.average_reward:
            for name, given in (
                ("a discount", self.discount != 1),
                ("a horizon", self.horizon is not None),
                ("termination", self.terminal.any() or self.outcomes.terminated.any()),
            ):
                if given:
                    raise ValueError(
                        f"average_reward=True cannot go with {name}: its J is the plain mean "
                        "of the rewards along a run that never ends."
                    )

    def __repr__(self) -> str:
        if self.average_reward:
            return f"MDP({self.num_states} states, {self.num_actions} actions, average reward)"
        return (
            f"MDP({self.num_states} states, {self.terminal.sum()} of them terminal, "
            f"{self.num_actions} actions, discount={self.discount}, horizon={self.horizon})"
        )


def require_mdp(mdp: Any) -> MDP:
    if not isinstance(mdp, MDP):
        raise TypeError(
            f"Expected a pgjax MDP, but got {type(mdp).__name__}. "
            "Make one with pgjax.envs.from_gymnasium or pgjax.envs.from_arrays."
        )
    return mdp


def build_mdp(
    outcomes: Outcomes,
    shape: tuple[int, int],
    start: Any,
    *,
    discount: float,
    horizon: int | None,
    terminal: np.ndarray | None = None,
    average_reward: bool = False,
) -> MDP:
    """Checks and renormalises raw outcomes, whose [S, A] is `shape`, and finds terminal states."""
    num_states, num_actions = shape
    if not (num_states and num_actions):
        raise ValueError(f"An MDP needs a state and an action, but [S, A] is {list(shape)}.")
    terminal = np.zeros(num_states, bool) if terminal is None else terminal
    outcomes = outcomes.where((outcomes.probs != 0) & ~terminal[outcomes.pairs // num_actions])
    _check_outcomes(outcomes, shape)
    outcomes = _renormalised(outcomes, shape, terminal)

    states, next_states = outcomes.pairs // num_actions, outcomes.next_states.astype(np.int64)
    active = (next_states != states) | (outcomes.rewards != 0) | average_reward
    terminal = np.bincount(states[active], minlength=num_states) == 0
    outcomes = outcomes._replace(
        next_states=next_states, terminated=outcomes.terminated | terminal[next_states]
    ).where(~terminal[states])
    start = _start_distribution(start, num_states)
    return MDP(*shape, outcomes, start, terminal, discount, horizon, average_reward)


def as_numbers(name: str, values: Any) -> np.ndarray:
    """Returns a float64 copy of an array or of nested lists."""
    try:
        return np.asarray(values).astype(np.float64, casting="same_kind")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of real numbers: {error}") from None


def are_states(values: np.ndarray, num_states: int) -> np.ndarray:
    return (values >= 0) & (values < num_states) & (values == np.floor(values))


def sums_to_one(total: Any, terms: Any) -> np.ndarray:
    """Whether a sum of so many terms is 1 within float32 rounding."""
    return np.abs(total - 1) <= np.finfo(np.float32).eps * (8 + 4 * np.sqrt(terms))


def _place(pair: int, num_actions: int) -> str:
    return f"state {pair // num_actions}, action {pair % num_actions}"


def _check_outcomes(outcomes: Outcomes, shape: tuple[int, int]) -> None:
    pairs, next_states, probs, rewards, _ = outcomes
    last = shape[0] - 1
    for name, values, valid, rule in (
        ("probability", probs, np.isfinite(probs) & (probs > 0), "finite and not negative"),
        ("next state", next_states, are_states(next_states, shape[0]), f"one of 0 to {last}"),
        ("reward", rewards, np.isfinite(rewards), "finite"),
    ):
        if not valid.all():
            i = valid.argmin()
            raise ValueError(
                f"A {name} of {_place(pairs[i], shape[1])} is {values[i]:.10g}; it must be {rule}."
            )


def _renormalised(outcomes: Outcomes, shape: tuple[int, int], terminal: np.ndarray) -> Outcomes:
    size = shape[0] * shape[1]
    totals = np.bincount(outcomes.pairs, outcomes.probs, size)
    valid = sums_to_one(totals, np.bincount(outcomes.pairs, minlength=size))
    valid |= np.repeat(terminal, shape[1])
    if not valid.all():
        pair = int(valid.argmin())
        hint = "" if totals[pair] else " If the state ends the episode, mark it as terminal."
        raise ValueError(
            f"The probabilities of {_place(pair, shape[1])} sum to {totals[pair]:.8g}, not 1.{hint}"
        )
    return outcomes._replace(probs=outcomes.probs / totals[outcomes.pairs])


def _start_distribution(start: Any, num_states: int) -> np.ndarray:
    start = as_numbers("start", start)
    if start.ndim == 0:
        if not are_states(start, num_states):
            raise ValueError(f"start is {start:.10g}, but the states are 0 to {num_states - 1}.")
        return (np.arange(num_states) == start).astype(np.float64)
    if start.shape != (num_states,):
        raise ValueError(
            f"start must be one state or {num_states} probabilities, but has shape {start.shape}."
        )
    valid = start >= 0
    if not valid.all():
        state = valid.argmin()
        raise ValueError(f"start gives state {state} the probability {start[state]:g}.")
    if not sums_to_one(start.sum(), np.count_nonzero(start)):
        raise ValueError(f"The probabilities in start sum to {start.sum():.8g}, not 1.")
    return start / start.sum()
