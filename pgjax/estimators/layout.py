"""The static sizes of a rollout, chosen for the backend."""

import math
from typing import Any, NamedTuple

import jax

LANE_MULTIPLE = 8
_TILE_STEPS = 20  # It divides the usual time limits.
_TAPE_STEPS = 260


class Layout(NamedTuple):
    episodes: int  # The most in a group. A larger batch runs one group after another.
    lanes: int  # Episodes in a tile.
    steps: int  # Steps in a tile.
    tiles: int  # Tiles on the tape.
    groups: int
    fits: bool  # Whether the horizon ensures that the tape holds all of a group's steps.
    sequential: bool  # Whether `vmap` becomes a loop.


def make_layout(episodes: int, horizon: int | None) -> Layout:
    # A CPU is fastest on tiles that stay in its cache, an accelerator on all episodes at once.
    cpu = jax.default_backend() == "cpu"
    group = even_share(episodes, 4096 if cpu else 2**16)
    lanes = even_share(group, 256) if cpu else group
    lanes = math.ceil(lanes / LANE_MULTIPLE) * LANE_MULTIPLE
    steps = min(horizon or _TILE_STEPS, _TILE_STEPS)
    rounds = 1 if steps == horizon else _TAPE_STEPS // steps
    return Layout(
        episodes=group,
        lanes=lanes,
        steps=steps,
        tiles=math.ceil(group / lanes) * rounds,
        groups=math.ceil(episodes / group),
        fits=horizon is not None and horizon <= rounds * steps,
        sequential=cpu,
    )


def even_share(total: Any, most: int) -> Any:
    """The size of the largest part when `total` is split evenly into parts of at most `most`."""
    parts = (total + most - 1) // most
    return (total + parts - 1) // parts
