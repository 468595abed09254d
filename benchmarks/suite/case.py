"""What a case of the suite is, and how one is checked and timed."""

import functools
import importlib
import math
import statistics
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from benchmarks.timing import peak_memory, timed
from pgjax.vectors import flatten

_ANSWERS = 8  # From which a side that gives no standard error gets one.


class Answer(NamedTuple):
    mean: Any
    stderr: Any = None  # None if it is unknown, and 0 if nothing is random.


def gradient(estimate: Any) -> Answer:
    return Answer(estimate.grad, estimate.grad_stderr)


def certain(result: Any) -> Answer:
    return Answer(result, 0.0)


class Side(NamedTuple):
    call: Callable[[jax.Array], Any]  # Of a key.
    read: Callable[[Any], Answer] = Answer


class Peer(NamedTuple):
    name: str
    make: Callable[[], Side]
    target: float | None = None  # For its time over pgjax's.
    needs: str | None = None  # A module.


class Contest(NamedTuple):
    ours: Side
    exact: Any = None  # Without it, pgjax and its peers are checked against each other.
    peers: Sequence[Peer] = ()
    rtol: float = 1e-5
    steps: float | None = None  # Of an environment, in one call.
    limit: Callable[[], float] | None = None  # Seconds for the part that no method can avoid.
    most_seconds: float = math.inf


class Case(NamedTuple):
    name: str
    make: Callable[[], Contest]
    quick: bool = False
    needs: str | None = None


def installed(module: str | None) -> bool:
    try:
        return module is None or bool(importlib.import_module(module))
    except ImportError:
        return False


def measure(case: Case, runs: int) -> dict[str, Any]:
    """Run it in a fresh process. Memory is that process's peak, once each side has run."""
    if not installed(case.needs):
        return {"name": case.name, "skipped": [case.needs], "sides": [], "verdict": "skipped"}
    contest = case.make()
    ready = [peer for peer in contest.peers if installed(peer.needs)]
    sides, rows, answers = [], list[dict[str, Any]](), []
    for name, make, target, _ in (Peer("pgjax", lambda: contest.ours), *ready):
        sides.append(side := make())
        first, result = timed(side.call, jax.random.key(0))
        answers.append(_answer(side, result))
        rows.append({"name": name, "first_s": first, "peak_MiB": peak_memory(), "target": target})

    reference = answers[0] if contest.exact is None else Answer(flatten(contest.exact), 0.0)
    right = all(_agree(answer, reference, contest.rtol) for answer in answers)
    if right:
        for row, seconds, answer in zip(rows, _in_turns(sides, runs), answers, strict=True):
            row |= {"warm_s": seconds, "compile_s": max(row["first_s"] - seconds, 0)}
            row |= {"ratio": seconds / rows[0]["warm_s"], "stderr": answer.stderr}
    met = right and rows[0]["warm_s"] <= contest.most_seconds
    met = met and all(row["ratio"] >= (row["target"] or 0) for row in rows)
    return {
        "name": case.name,
        "sides": rows,
        "skipped": [f"{peer.name} ({peer.needs})" for peer in contest.peers if peer not in ready],
        "steps": contest.steps,
        "limit_s": contest.limit and contest.limit(),
        "verdict": "met" if met else "missed" if right else "WRONG",
    }


def _answer(side: Side, result: Any) -> Answer:
    """A flat mean, and the norm of its standard error."""
    mean, stderr = side.read(result)
    if stderr is not None:
        return Answer(flatten(mean), float(np.linalg.norm(flatten(stderr))))
    means = [flatten(side.read(side.call(jax.random.key(i))).mean) for i in range(_ANSWERS)]
    return Answer(flatten(mean), math.sqrt(np.var(means, 0, ddof=1).sum()))


def _agree(a: Answer, b: Answer, rtol: float) -> bool:
    allowed = 5 * math.hypot(a.stderr, b.stderr) + rtol * np.linalg.norm(b.mean)
    return bool(np.linalg.norm(a.mean - b.mean) <= allowed)


def _in_turns(sides: list[Side], runs: int) -> list[float]:
    """Medians of warm calls. Sides take turns, so that all meet the same load."""
    times: list[list[float]] = [[] for _ in sides]
    for key in map(jax.random.key, range(runs)):
        for side, seconds in zip(sides, times, strict=True):
            if sum(seconds) < 20:
                # A single short call would time the core's waking.
                calls = min(math.ceil(0.02 / seconds[-1]), 200) if seconds else 1
                repeated = functools.partial(_repeated, side.call, key, calls)
                seconds.append(timed(repeated, pause=0.15)[0] / calls)
    return [statistics.median(seconds) for seconds in times]


def _repeated(call: Callable[[jax.Array], Any], key: jax.Array, calls: int) -> None:
    for _ in range(calls):
        jax.block_until_ready(call(key))
