"""Run other `cbsp` commands as child processes."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

SHUTDOWN_TIMEOUT = 8
"""Seconds from SIGINT to SIGKILL."""


@contextmanager
def run_commands(
    commands: Sequence[Sequence[str]], environment: Mapping[str, str] | None = None
) -> Iterator[list[subprocess.Popen]]:
    """Start one process for each command, and terminate them all on exit.

    Args:
        commands: The arguments of each `cbsp` command.
        environment: Variables to add to this process's environment.

    Yields:
        The processes, in the order of `commands`.
    """
    child_environment = {**os.environ, **(environment or {})}
    processes: list[subprocess.Popen] = []
    try:
        for command in commands:
            processes.append(subprocess.Popen([sys.executable, "-m", "cbsp_ros", *command], env=child_environment))
        yield processes
    finally:
        for process in processes:
            process.send_signal(signal.SIGINT)
        for process in processes:
            try:
                process.wait(SHUTDOWN_TIMEOUT)
            except subprocess.TimeoutExpired:
                process.kill()
