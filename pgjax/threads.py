"""The threads that share out work among a CPU's cores, and that keep Ctrl-C within reach."""

import atexit
import collections
import concurrent.futures
import functools
import os
import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

_NAME = "pgjax loop"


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
    (result,) = in_order([task], 1)
    return result


def in_order(tasks: Iterable[Callable[[], T]], workers: int) -> Iterator[T]:
    """Yields the results of tasks, of which so many run at a time.

    Nothing can stop a compiled loop, so it runs on a thread that can be left behind. On the
    caller's it would outlast Ctrl-C, or hold up all later work. A pool's would block the exit.
    """
    waiting: queue.SimpleQueue[tuple[Callable[[], T], Future[T]] | None] = queue.SimpleQueue()

    def work() -> None:
        for task, future in iter(waiting.get, None):
            try:
                future.set_result(task())
            except BaseException as error:
                future.set_exception(error)

    pending: collections.deque[Future[T]] = collections.deque()
    try:
        for number, task in enumerate(tasks):
            pending.append(Future())
            waiting.put((task, pending[-1]))
            if number < workers:
                threading.Thread(target=work, name=_NAME, daemon=True).start()
            if len(pending) > workers:
                yield _result(pending.popleft())
        yield from map(_result, pending)
    finally:
        for _ in range(workers):
            waiting.put(None)


def _result(future: Future[T]) -> T:
    while not concurrent.futures.wait([future], 0.1).done:  # Windows sees no signal in a wait.
        pass
    return future.result()


@atexit.register
def _let_short_tasks_end() -> None:
    """One that returned from XLA while Python was shutting down would abort the process."""
    deadline = time.monotonic() + 1
    for thread in threading.enumerate():
        if thread.name == _NAME:
            thread.join(max(deadline - time.monotonic(), 0))
