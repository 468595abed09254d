"""A finite Markov decision process, and the one gate through which every table enters."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from pgjax.arguments import MAX_COUNT, as_count
from pgjax.memory import TooLarge, require_memory


class Outcomes(NamedTuple):
    """What actions can lead to, as flat arrays sorted by pair: a wide row pads no other."""

    pairs: np.ndarray  # state * num_actions + action
    next_states: np.ndarray
    probs: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray

    def where(self, keep: np.ndarray) -> "Outcomes":
        return self if keep.all() else Outcomes(*(column[keep] for column in self))


class _Tables(NamedTuple):
    """The fields of an MDP that must agree with each other."""

    shape: tuple[int, int]
    outcomes: Outcomes
    terminal: np.ndarray
    feasible: np.ndarray | None
    average_reward: bool  # With it, a state that is never left is not terminal.


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class MDP:
    """A finite problem with the objective J = E[Σ_{t < horizon} γᵗ r_t], summed until termination.

    With `average_reward`, nothing ends and J is the reward per step in the long run.

    Make one with the functions of `pgjax.envs`. Its tables are read-only NumPy arrays, with
    probabilities and rewards in float64. `dataclasses.replace` makes a variant, whose new fields
    are read and checked as those functions would.

    Attributes:
        outcomes: Those of positive probability. A terminal state has none, and each one that
            enters a terminal state is marked as terminated.
        start: The start distribution, [S].
        terminal: A mask of the terminal states, [S].
        feasible: A mask [S, A] of the actions that may be taken, or None if all may. A policy is
            renormalised over them.
    """

    num_states: int
    num_actions: int
    outcomes: Outcomes
    start: np.ndarray
    terminal: np.ndarray
    discount: float
    horizon: int | None
    average_reward: bool = False
    feasible: np.ndarray | None = None
    # `dataclasses.replace` hands this on, so tables that it leaves alone are not checked again.
    _checked: _Tables | None = None

    def __post_init__(self) -> None:
        shape = as_count("num_states", self.num_states), as_count("num_actions", self.num_actions)
        average_reward = bool(self.average_reward)
        tables = _Tables(shape, self.outcomes, self.terminal, self.feasible, average_reward)
        if self._checked is None:
            tables = _checked_tables(tables)
        else:
            tables = _variant(tables, self._checked)
        fields = {
            "num_states": shape[0],
            "num_actions": shape[1],
            "outcomes": tables.outcomes,
            "start": _start_distribution(self.start, shape[0]),
            "terminal": tables.terminal,
            "discount": as_discount(self.discount),
            "horizon": None if self.horizon is None else as_count("horizon", self.horizon),
            "average_reward": average_reward,
            "feasible": tables.feasible,
            "_checked": tables,
        }
        for name, value in fields.items():
            object.__setattr__(self, name, value)
        for table in (*self.outcomes, self.start, self.terminal, self.feasible):
            if table is not None:
                table.flags.writeable = False  # What is worked out from them is kept.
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


def as_discount(given: Any) -> float:
    discount = np.asarray(given)
    if discount.ndim or discount.dtype.kind not in "iuf" or not 0 <= discount <= 1:
        raise ValueError(f"discount must be a number in [0, 1], not {given!r}.")
    return float(discount)


def require_mdp(mdp: Any) -> MDP:
    if not isinstance(mdp, MDP):
        raise TypeError(
            f"Expected a pgjax MDP, but got {type(mdp).__name__}. "
            "Make one with pgjax.envs.from_gymnasium or pgjax.envs.from_arrays."
        )
    return mdp


def require_room(num_states: int, num_actions: int, num_outcomes: int) -> None:
    """Refuses a problem that could not be built and solved, from its counts alone."""
    what = (
        f"A problem of {num_states:,} states, {num_actions:,} actions and {num_outcomes:,} outcomes"
    )
    require_memory(what, 64 * num_outcomes + 100 * num_states * (num_actions + 2))
    if max(num_states * num_actions, num_outcomes) > MAX_COUNT:
        raise TooLarge(f"{what} is past the limit of {MAX_COUNT:,} outcomes, or states × actions.")


def pair_numbers(counts: Any, num_pairs: int) -> np.ndarray:
    """The `pairs` of outcomes, given how many each pair has."""
    return np.repeat(np.arange(num_pairs, dtype=np.int32), counts)


def build_mdp(
    outcomes: Outcomes,
    shape: tuple[int, int],
    start: Any,
    *,
    discount: float,
    horizon: int | None,
    terminal: Any = None,
    average_reward: bool = False,
    feasible: np.ndarray | None = None,
) -> MDP:
    """Makes an MDP of raw outcomes, which it checks, copies and renormalises."""
    if not all(shape):
        raise ValueError(f"An MDP needs a state and an action, but [S, A] is {list(shape)}.")
    return MDP(*shape, outcomes, start, terminal, discount, horizon, average_reward, feasible)


def terminal_mask(terminal: Any, num_states: int) -> np.ndarray:
    mask = np.zeros(num_states, bool)
    if terminal is None:
        return mask
    given = np.atleast_1d(list(terminal) if isinstance(terminal, set | frozenset) else terminal)
    if given.dtype == bool:
        if given.shape != mask.shape:
            raise ValueError(f"The mask terminal has shape {given.shape}, not {mask.shape}.")
        return given.copy()
    states = as_numbers("terminal", given)
    if states.ndim > 1:
        raise ValueError(f"terminal must be a flat list of states, but has shape {states.shape}.")
    if num_states > 1 and states.shape == mask.shape and np.isin(states, (0, 1)).all():
        raise ValueError(
            "terminal holds a 0 or a 1 for each state, so it could be a mask or a list of states. "
            "Pass a boolean mask, or list each terminal state once."
        )
    if len(wrong := states[~are_states(states, num_states)]):
        raise ValueError(f"terminal has {wrong[0]:.10g}, but the states are 0 to {num_states - 1}.")
    mask[states.astype(int)] = True
    return mask


def as_real(name: str, values: Any) -> np.ndarray:
    """Returns an array or nested lists as an array of real numbers, with no needless copy."""
    try:
        array = np.asarray(values)
        if array.dtype.kind in "biuf":
            return array
        return array.astype(np.float64, casting="same_kind")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of real numbers: {error}") from None


def as_numbers(name: str, values: Any) -> np.ndarray:
    """Like `as_real`, but always in float64."""
    array = as_real(name, values)
    require_memory(f"{name}, of shape {list(array.shape)},", 8 * array.size)
    return array.astype(np.float64, copy=False)


def are_states(values: np.ndarray, num_states: int) -> np.ndarray:
    whole = values == np.floor(values) if values.dtype.kind == "f" else True
    return (values >= 0) & (values < num_states) & whole


def sums_to_one(total: Any, terms: Any) -> np.ndarray:
    """Whether a sum of so many terms is 1 within float32 rounding."""
    return np.abs(total - 1) <= np.finfo(np.float32).eps * (8 + 4 * np.sqrt(terms))


def _place(pair: int, num_actions: int) -> str:
    return f"state {pair // num_actions}, action {pair % num_actions}"


def _variant(new: _Tables, old: _Tables) -> _Tables:
    """Checks what has changed. It is refused if it needs outcomes that the MDP does not hold."""
    if new.outcomes is not old.outcomes:
        return _checked_tables(new)
    remedy = "Make a new one with pgjax.envs.from_arrays or pgjax.envs.from_outcomes."
    if new.shape != old.shape:
        raise ValueError(
            f"num_states and num_actions cannot become {list(new.shape)}: the MDP's outcomes are "
            f"those of {list(old.shape)}. {remedy}"
        )
    if new.terminal is old.terminal and new.feasible is old.feasible:
        return _checked_tables(new) if old.average_reward and not new.average_reward else new
    if (lacking := _used(_with_masks(new)) & ~_used(old)).any():
        pair = int(lacking.argmax())
        was = "terminal" if old.terminal[pair // old.shape[1]] else "infeasible"
        raise ValueError(
            f"The MDP holds no outcomes for {_place(pair, old.shape[1])}, which was {was} and "
            f"must stay so. {remedy}"
        )
    return _checked_tables(new)


def _with_masks(tables: _Tables) -> _Tables:
    """Reads `terminal` and `feasible`."""
    shape, feasible = tables.shape, tables.feasible
    terminal = terminal_mask(tables.terminal, shape[0])
    if feasible is not None:
        feasible = as_real("feasible", feasible)
        if feasible.shape != shape or not np.isin(feasible, (0, 1)).all():
            raise ValueError(f"feasible must be None or a boolean mask of shape {list(shape)}.")
        if (idle := ~feasible.any(1) & ~terminal).any():
            raise ValueError(
                f"State {idle.argmax()} has no feasible action. Allow one, or mark it as terminal."
            )
        feasible = None if feasible.all() else feasible.astype(bool)
    return tables._replace(terminal=terminal, feasible=feasible)


def _used(tables: _Tables) -> np.ndarray:
    """A mask [S, A] of the pairs that need outcomes."""
    used = np.ones(tables.shape, bool) if tables.feasible is None else tables.feasible.copy()
    used[tables.terminal] = False
    return used


def _checked_tables(given: _Tables) -> _Tables:
    """Checks, copies and renormalises them, and finds the terminal states."""
    shape, _, _, feasible, average_reward = tables = _with_masks(given)
    outcomes, used = _sorted_columns(given.outcomes, shape), _used(tables)
    outcomes = outcomes.where((outcomes.probs != 0) & used.ravel()[outcomes.pairs])
    _check_outcomes(outcomes, shape)
    probs = _renormalised(outcomes, used)

    pairs, next_states = outcomes.pairs.astype(np.int32), outcomes.next_states.astype(np.int32)
    states = pairs // shape[1]
    terminal = np.ones(shape[0], bool)
    terminal[states[(next_states != states) | (outcomes.rewards != 0) | average_reward]] = False
    rewards, ends = outcomes.rewards.astype(np.float64), outcomes.terminated | terminal[next_states]
    outcomes = Outcomes(pairs, next_states, probs, rewards, ends).where(~terminal[states])
    return _Tables(shape, outcomes, terminal, feasible, average_reward)


def _sorted_columns(given: Any, shape: tuple[int, int]) -> Outcomes:
    if not isinstance(given, Outcomes):
        raise TypeError(
            f"outcomes must be like `mdp.outcomes`, not {type(given).__name__}. Change a column "
            "with `mdp.outcomes._replace(rewards=...)`."
        )
    columns = {name: as_real(f"outcomes.{name}", x) for name, x in given._asdict().items()}
    shapes = {name: column.shape for name, column in columns.items()}
    pairs, flags, count = columns["pairs"], columns["terminated"], shape[0] * shape[1]
    if len(set(shapes.values())) > 1 or pairs.ndim != 1:
        raise ValueError(f"The columns of outcomes must be flat and of one length, not {shapes}.")
    if flags.dtype != bool and not np.isin(flags, (0, 1)).all():
        raise ValueError("outcomes.terminated must be true or false.")
    outcomes = Outcomes(**columns | {"terminated": flags.astype(bool, copy=False)})
    if (pairs[1:] < pairs[:-1]).any():
        order = np.argsort(pairs, kind="stable")
        outcomes = Outcomes(*(column[order] for column in outcomes))
    if pairs.dtype.kind not in "iu" or (
        len(pairs) and not are_states(outcomes.pairs[[0, -1]], count).all()
    ):
        raise ValueError(f"outcomes.pairs must be integers from 0 to S × A − 1 = {count - 1}.")
    return outcomes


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


def _renormalised(outcomes: Outcomes, used: np.ndarray) -> np.ndarray:
    """The probabilities, which must sum to 1 for each pair in the mask `used`."""
    shape, pairs = used.shape, outcomes.pairs.astype(np.intp)
    totals = np.bincount(pairs, outcomes.probs, used.size)
    valid = sums_to_one(totals, np.bincount(pairs, minlength=used.size)) | ~used.ravel()
    if not valid.all():
        pair = int(valid.argmin())
        hint = "" if totals[pair] else " If the state ends the episode, mark it as terminal."
        raise ValueError(
            f"The probabilities of {_place(pair, shape[1])} sum to {totals[pair]:.8g}, not 1.{hint}"
        )
    divisors = totals.astype(np.float64)[pairs]
    return np.divide(outcomes.probs, divisors, out=divisors)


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
