"""The threads that share out work among a CPU's cores."""

import functools
import os
from concurrent.futures import ThreadPoolExecutor


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def pool(purpose: str) -> ThreadPoolExecutor:
    """A task must not wait for another of the same `purpose`, which may be queued behind it."""
    return _pool(purpose, os.getpid())  # Threads do not survive a fork.


@functools.cache
def _pool(purpose: str, process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(cores(), thread_name_prefix=f"pgjax {purpose}")
