"""A background thread for jobs that would block the executor."""

import threading
import traceback
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from rclpy.node import Node

WORKER_THREAD_NAME = "worker"
_JOIN_TIMEOUT = 1.0  # seconds


class Worker:
    """Runs jobs one at a time. A new job replaces a queued job of the same name, which bounds the queue."""

    def __init__(self, node: Node) -> None:
        self._logger = node.get_logger()
        self._jobs: dict[str, tuple[Callable[[], Any], Callable[[Any], None]]] = {}
        self._callbacks: deque[Callable[[], None]] = deque()
        self._condition = threading.Condition()
        self._is_stopping = False
        self._guard_condition = node.create_guard_condition(self._run_callbacks)
        self._thread = threading.Thread(target=self._run_jobs, name=WORKER_THREAD_NAME, daemon=True)
        self._thread.start()

    def submit_job(
        self, name: str, function: Callable[[], Any], on_done: Callable[[Any], None] = lambda _: None
    ) -> None:
        """Queue a job.

        Args:
            name: Identifies the queued job that this one replaces.
            function: Runs on the worker thread.
            on_done: Runs on the executor thread, with the result of `function` or the exception that it raised.
        """
        with self._condition:
            self._jobs[name] = function, on_done
            self._condition.notify()

    def post_callback(self, callback: Callable[[], None]) -> None:
        """Schedule `callback` on the executor thread. Thread-safe."""
        with self._condition:
            if not self._is_stopping:
                self._callbacks.append(callback)
                self._guard_condition.trigger()

    def stop(self) -> None:
        """Discard queued jobs and callbacks, and wait briefly for a running job."""
        with self._condition:
            self._is_stopping = True
            self._callbacks.clear()
            self._condition.notify()
        self._thread.join(_JOIN_TIMEOUT)

    def _run_callbacks(self) -> None:
        while self._callbacks:
            self._callbacks.popleft()()

    def _run_jobs(self) -> None:
        while self._run_next_job():
            pass

    def _run_next_job(self) -> bool:
        """Wait for a job and run it, keeping no reference to its data. Return False once the worker is stopping."""
        with self._condition:
            self._condition.wait_for(lambda: self._jobs or self._is_stopping)
            if self._is_stopping:
                return False
            function, on_done = self._jobs.pop(next(iter(self._jobs)))
        try:
            self.post_callback(partial(on_done, function()))
        except Exception as error:  # a failed job must not terminate the node
            self._logger.error(traceback.format_exc())
            self.post_callback(partial(on_done, error))
        return True
