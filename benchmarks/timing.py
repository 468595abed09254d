"""Clocks, and a line that says what they ran on."""

import concurrent.futures
import multiprocessing
import os
import platform
import resource
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import jax


def timed(function: Callable[..., Any], *args: Any, pause: float = 0.05) -> tuple[float, Any]:
    """Returns the seconds that a call takes to finish, and its result."""
    time.sleep(pause)  # After a run, XLA frees buffers in the background, and BLAS threads spin.
    began = time.perf_counter()
    result = jax.block_until_ready(function(*args))
    return time.perf_counter() - began, result


def fresh_processes() -> concurrent.futures.Executor:
    """Runs one task at a time, each in a process where nothing has been compiled."""
    spawn = multiprocessing.get_context("spawn")
    return concurrent.futures.ProcessPoolExecutor(1, spawn, max_tasks_per_child=1)


def machine() -> str:
    return (
        f"{jax.devices()[0].device_kind}, {os.cpu_count()} cores, {platform.machine()}, "
        f"Python {platform.python_version()}, JAX {jax.__version__}"
    )


def ms(seconds: float) -> str:
    return f"{seconds * 1e3:,.{2 if seconds < 0.01 else 0}f} ms"


def first_and_warm(function: Callable[[], Any], runs: int = 5) -> tuple[float, float]:
    """The seconds of a first call, and the median of `runs` later ones."""
    return timed(function)[0], statistics.median(timed(function)[0] for _ in range(runs))


def peak_memory() -> float:
    """In MiB, so far: that of an accelerator, or else of the whole process."""
    if stats := jax.local_devices()[0].memory_stats():
        return stats["peak_bytes_in_use"] / 2**20
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**20 if sys.platform == "darwin" else 2**10)
