"""The static sizes of a rollout, chosen for the backend."""

import math
from typing import Any, NamedTuple

import jax

from pgjax.arguments import PyTree
from pgjax.backend import on_cpu

LANE_MULTIPLE = 8
_TILE_STEPS = 20  # It divides the usual time limits.
TAPE_STEPS = 260
_ENV_TILE_STEPS, _ENV_LANES = 10, 128
_ENV_TAPE_STEPS, _LONGEST_KEPT = 520, 1000


class Layout(NamedTuple):
    episodes: int  # The most in a group. A larger batch runs one group after another.
    lanes: int  # Episodes in a tile.
    steps: int  # Steps in a tile.
    tiles: int  # Tiles on the tape.
    groups: int
    fits: bool  # Whether the horizon ensures that the tape holds all of a group's steps.
    lockstep: bool  # Whether the tape is one tile, which suits an accelerator.
    # Whether each row goes straight to the tape and to plain sums, which is fastest for a table.
    by_rows: bool


def rough_horizon(horizon: int | None) -> int | None:
    """All that `table_layout` needs of a horizon, so that similar ones share a program."""
    if horizon is None or horizon > TAPE_STEPS:
        return None
    if horizon <= _TILE_STEPS:
        return horizon
    return TAPE_STEPS if on_cpu() else _rounded_up(horizon, _TILE_STEPS)


def table_layout(episodes: int, horizon: int | None, needs_digits: bool = False) -> Layout:
    """For an MDP, given its `rough_horizon`."""
    cpu = on_cpu()
    group = even_share(episodes, 4096 if cpu else 2**16)
    lanes = _rounded_up(even_share(group, 256) if cpu else group, LANE_MULTIPLE)
    longest = horizon or TAPE_STEPS
    steps = min(longest, _TILE_STEPS) if cpu else longest
    tiles = math.ceil(group / lanes) * (longest // steps)
    groups, by_rows = math.ceil(episodes / group), cpu and not needs_digits
    return Layout(group, lanes, steps, tiles, groups, bool(horizon), not cpu, by_rows)


def env_layout(episodes: int, horizon: int | None, position: PyTree, step: PyTree) -> Layout:
    """For an Env, given the shapes of one episode's position and step, which can be of any size."""
    cpu = on_cpu()
    room, steps = 2**25 if cpu else 2**30, min(horizon or _ENV_TILE_STEPS, _ENV_TILE_STEPS)
    most = min(1024 if cpu else 2**16, room // 4 // _bytes(position) or 1)
    capacity = room // (_bytes(step) + 8)  # Each step also gets a weight and a place.

    # Smaller groups cost less than running each episode twice, as long as they fill some lanes.
    depth = _rounded_up(horizon, steps) if horizon and horizon <= _LONGEST_KEPT else 0
    fits = depth > 0 and capacity // depth >= min(episodes, 32)
    group = even_share(episodes, min(most, capacity // depth) if fits else most)
    lanes = even_share(group, min(_ENV_LANES if cpu else group, capacity // steps or 1))
    lanes = _rounded_up(lanes, LANE_MULTIPLE)
    tiles = math.ceil(group / lanes) * ((depth if fits else _ENV_TAPE_STEPS) // steps)
    tiles = tiles if fits else min(tiles, capacity // (steps * lanes) or 1)
    return Layout(group, lanes, steps, tiles, math.ceil(episodes / group), fits, False, False)


def _bytes(shapes: PyTree) -> int:
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(shapes))


def _rounded_up(count: int, multiple: int) -> int:
    return math.ceil(count / multiple) * multiple


def even_share(total: Any, most: int) -> Any:
    """The size of the largest part when `total` is split evenly into parts of at most `most`."""
    parts = (total + most - 1) // most
    return (total + parts - 1) // parts
