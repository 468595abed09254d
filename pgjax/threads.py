"""The threads that share out work among a CPU's cores, and that keep Ctrl-C within reach."""

import atexit
import collections
import concurrent.futures
import functools
import os
import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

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
    (result,) = in_order([task], 1)
    return result


def in_order(tasks: Iterable[Callable[[], T]], workers: int) -> Iterator[T]:
    """Yields the results of tasks, of which so many run at a time.

    Nothing can stop a compiled loop, so it runs on a thread that can be left behind. On the
    caller's it would outlast Ctrl-C, or hold up all later work. A pool's would block the exit.
    """
    idle = _idle_crews(workers, os.getpid())
    crew = idle.pop() if idle else _Crew(workers)
    pending: collections.deque[Future[T]] = collections.deque()
    try:
        for task in tasks:
            pending.append(crew.submit(task))
            if len(pending) > workers:
                yield _result(pending.popleft())
        yield from map(_result, pending)
    except BaseException:
        crew.dismiss()
        raise
    idle.append(crew)  # A new thread costs up to a millisecond, in memory that is still cold.


@functools.cache
def _idle_crews(workers: int, process: int) -> list["_Crew"]:
    return []


class _Crew:
    def __init__(self, workers: int) -> None:
        self._waiting: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._threads = [threading.Thread(target=self._work, daemon=True) for _ in range(workers)]
        for thread in self._threads:
            thread.start()

    def submit(self, task: Callable[[], T]) -> Future[T]:
        self._waiting.put((task, future := Future[T]()))
        return future

    def dismiss(self) -> None:
        for thread in self._threads:
            self._waiting.put(None)
            # One that returned from XLA while Python was shutting down would abort the process.
            atexit.register(thread.join, 0.5)

    def _work(self) -> None:
        for task, future in iter(self._waiting.get, None):
            try:
                future.set_result(task())
            except BaseException as error:
                future.set_exception(error)
            del task, future  # They hold a verb's arrays.


def _result(future: Future[T]) -> T:
    while not concurrent.futures.wait([future], 0.1).done:  # Windows sees no signal in a wait.
        pass
    return future.result()
