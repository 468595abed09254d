"""The threads that share out work among a CPU's cores, and that keep Ctrl-C within reach."""

import collections
import concurrent.futures
import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def pool(purpose: str) -> ThreadPoolExecutor:
    """A task must not wait for another of the same `purpose`, which may be queued behind it."""
    return _pool(purpose, os.getpid())  # Threads do not survive a fork.


@functools.cache
def _pool(purpose: str, process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(cores(), thread_name_prefix=f"pgjax {purpose}")


def interruptibly(task: Callable[[], T]) -> T:
    """Returns `task()`, unless Ctrl-C comes first."""
    return _result(_begun(task))


def in_order(tasks: Iterable[Callable[[], T]], workers: int) -> Iterator[T]:
    """Yields the results of tasks, of which so many run at a time."""
    pending: collections.deque[Future[T]] = collections.deque()
    for task in tasks:
        if len(pending) == workers:
            yield _result(pending.popleft())
        pending.append(_begun(task))
    yield from map(_result, pending)


def _begun(task: Callable[[], T]) -> Future[T]:
    """Nothing can stop a compiled loop, so it gets a thread that can be left behind.

    On the caller's it would outlast Ctrl-C, or hold up all later work. A pool's would block exit.
    """
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(task())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="pgjax", daemon=True).start()
    return future


def _result(future: Future[T]) -> T:
    while not concurrent.futures.wait([future], 0.1).done:  # Windows sees no signal in a wait.
        pass
    return future.result()
