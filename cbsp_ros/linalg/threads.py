"""A thread pool in which waiting threads also run tasks, and the limit on BLAS threads."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, partial

from threadpoolctl import ThreadpoolController

_MAX_CORE_COUNT = 4
_AVAILABLE_CORE_COUNT = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_HANDOFF_TIMEOUT = 1e-3  # seconds

CORE_COUNT = min(_MAX_CORE_COUNT, _AVAILABLE_CORE_COUNT)
"""The number of cores that one call uses."""


class _Pool:
    """Has one thread fewer than `CORE_COUNT`, since the thread that waits for a task also runs tasks."""

    def __init__(self) -> None:
        self.executor = ThreadPoolExecutor(CORE_COUNT - 1, "cbsp") if CORE_COUNT > 1 else None
        self.condition = threading.Condition()
        self.stealable_tasks: list[Task] = []


@cache
def _get_pool(process_id: int) -> _Pool:
    """Return the pool of one process. A forked process does not inherit its parent's threads."""
    return _Pool()


class Task[Result]:
    """A function that runs once: on a pool thread after `start`, or else on the first thread that needs its result.

    Attributes:
        is_started: Whether `start` or `get_result` has been called.
    """

    def __init__(self, function: Callable[[], Result]) -> None:
        self._pool = _get_pool(os.getpid())
        self._function: Callable[[], Result] | None = function  # None once a thread has claimed it
        self._future: Future[Result] = Future()
        self.is_started = False

    def start(self, is_stealable: bool = False) -> "Task[Result]":
        """Submit the task to the pool, and return it.

        Args:
            is_stealable: Whether a thread that waits for another task may run this one. A stealable task must not
                wait for any task.
        """
        if not self.is_started and self._pool.executor:
            with self._pool.condition:
                if is_stealable:
                    self._pool.stealable_tasks.append(self)
                self._pool.condition.notify_all()
            self._pool.executor.submit(self._run_once)
        self.is_started = True
        return self

    def get_result(self) -> Result:
        """Return the function's result or raise its exception. Runs stealable tasks while it waits."""
        self.is_started = True
        pool = self._pool
        task = self
        while not self._future.done():
            task._run_once()
            with pool.condition:
                pool.condition.wait_for(lambda: self._future.done() or pool.stealable_tasks)
                task = pool.stealable_tasks[0] if pool.stealable_tasks else self
        return self._future.result()

    def get_result_from_pool(self) -> Result:
        """Like `get_result`, but first wait up to `_HANDOFF_TIMEOUT` for a pool thread to claim a started task."""
        if self.is_started and self._pool.executor:
            with self._pool.condition:
                self._pool.condition.wait_for(lambda: self._function is None, _HANDOFF_TIMEOUT)
        return self.get_result()

    def _run_once(self) -> None:
        with self._pool.condition:
            function = self._function
            if function is None:
                return
            self._function = None
            if self in self._pool.stealable_tasks:
                self._pool.stealable_tasks.remove(self)
        try:
            self._future.set_result(function())
        except BaseException as error:
            self._future.set_exception(error)
        with self._pool.condition:
            self._pool.condition.notify_all()


def map_parallel[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Return `function(item)` for each item, computed on all idle cores. `function` must not wait for a `Task`."""
    tasks = [Task(partial(function, item)).start(is_stealable=True) for item in items[1:]]
    return [function(item) for item in items[:1]] + [task.get_result() for task in tasks]


@cache
def _find_blas_libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


_blas_lock = threading.Lock()
_blas_limit = ExitStack()
_blas_user_count = 0


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, around many small calls to it.

    The limit is process-wide, so the first thread to enter sets it and the last one to leave restores it.
    """
    global _blas_user_count
    with _blas_lock:
        if _blas_user_count == 0:
            _blas_limit.enter_context(_find_blas_libraries().limit(limits=1))
        _blas_user_count += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_user_count -= 1
            if _blas_user_count == 0:
                _blas_limit.close()
