"""The mean draws that classic mistakes would give, alone and together."""

import enum
from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from pgjax.exact.mistakes import over_few_steps, without_discount
from pgjax.exact.solution import Solution
from pgjax.vectors import flatten

Cause: TypeAlias = Literal["sign-flipped", "missing-discount", "averaged-over-steps", "scaled"]

SMALL_FACTOR = 0.45
"""Below any (N − 1) / N."""

_MISSING: tuple[Cause, ...] = ("missing-discount",)
_AVERAGED: tuple[Cause, ...] = ("averaged-over-steps",)
_SCALED: tuple[Cause, ...] = ("scaled",)


class Rank(enum.IntEnum):
    """Where several suspects fit, the lowest rank is named: it was least likely to fit by luck."""

    SHARP = 0
    COMPOUND = 1
    ANY_FACTOR = 2
    LOOSE = 3


class Suspect(NamedTuple):
    """Some mistakes, and the mean that they give. The opposite mean adds a flipped sign."""

    causes: tuple[Cause, ...]
    mean: np.ndarray
    rank: Rank
    any_factor: bool = False  # Whether every multiple of `mean` fits as well.
    factor: float = 1  # The part of `mean` that stands for "scaled".


def suspects(exact: np.ndarray, solution: Solution | None, up_to_scale: bool) -> list[Suspect]:
    """Without a Solution, only a sign and a factor can be named."""
    found = [
        Suspect((), exact, Rank.SHARP),
        Suspect(_SCALED, exact, Rank.ANY_FACTOR, any_factor=True),
    ]
    if solution is not None:
        found += [*_large_batches(exact, solution), *_small_batches(exact, solution)]
    if up_to_scale:  # Only a direction counts, and that of a mean over many steps is right.
        found = [
            Suspect(tuple(c for c in x.causes if c != "scaled"), x.mean, x.rank, any_factor=True)
            for x in found
            if x.any_factor
        ]
    return [suspect for suspect in found if suspect.mean.any()]


def _large_batches(exact: np.ndarray, solution: Solution) -> Iterator[Suspect]:
    for grad, length, guessed in without_discount(solution):
        if not length:  # Every episode starts at its end.
            return
        if not guessed:
            yield Suspect(_AVERAGED, exact / length, Rank.SHARP)
        if solution.mdp.discount == 1:
            return
        mean = flatten(grad)
        yield Suspect(_MISSING + _AVERAGED, mean / length, Rank.SHARP)
        if guessed:
            yield Suspect(_MISSING, mean, Rank.LOOSE, any_factor=True)
            continue
        yield Suspect(_MISSING, mean, Rank.SHARP)
        yield Suspect(_MISSING + _SCALED, mean, Rank.ANY_FACTOR, any_factor=True)
        # The usual loss makes both mistakes, often with a baseline that holds its own sample.
        for n in (2, 4, 8, 16):
            causes, factor = _MISSING + _AVERAGED + _SCALED, (n - 1) / n
            yield Suspect(causes, mean / length * factor, Rank.COMPOUND, factor=factor)
        if horizon := solution.mdp.horizon:  # Its mean may be over the padding too.
            yield Suspect(_MISSING + _SCALED, mean / horizon, Rank.COMPOUND, factor=1 / horizon)


def _small_batches(exact: np.ndarray, solution: Solution) -> Iterator[Suspect]:
    """The smallest batches give means so varied that one could match any factor by luck.

    A mean over each episode's own steps is common, though, so it outranks a factor that is too
    small to come from a baseline.
    """
    for grad, episodes, discounted in over_few_steps(solution):
        mean = flatten(grad)
        common = episodes == 1 and np.linalg.norm(mean) < SMALL_FACTOR * np.linalg.norm(exact)
        rank = Rank.SHARP if episodes >= 8 else Rank.COMPOUND if common else Rank.LOOSE
        yield Suspect(_AVERAGED if discounted else _MISSING + _AVERAGED, mean, rank)
