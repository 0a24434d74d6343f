import sys
import threading

import pytest
from graphs import RandomGraph
from threadpoolctl import threadpool_info, threadpool_limits

from cbsp_ros import Belief, rank
from cbsp_ros.linalg.threads import Task, limit_blas_threads, map_parallel


def test_map_parallel_keeps_order_inside_tasks():
    tasks = [Task(lambda n=n: map_parallel(lambda item: item * n, range(20))).start() for n in range(10)]
    for n, task in reversed(list(enumerate(tasks))):
        assert task.get_result() == [item * n for item in range(20)]


def test_task_runs_once_with_many_waiting_threads():
    runs = []
    task = Task(lambda: runs.append(sum(range(300_000)))).start()
    threads = [threading.Thread(target=task.get_result) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(runs) == 1


def test_map_parallel_propagates_exception():
    with pytest.raises(ZeroDivisionError):
        map_parallel(lambda item: 1 / item, [2, 1, 0])


def test_overlapping_blas_limits_restore_thread_count():
    def get_thread_counts():
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        first = limit_blas_threads()
        second = limit_blas_threads()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        counts_while_limited = get_thread_counts()
        second.__exit__(None, None, None)
        assert 1 in counts_while_limited
        assert get_thread_counts() == {2}


def test_library_calls_do_not_set_switch_interval(monkeypatch):
    intervals = []
    monkeypatch.setattr(sys, "setswitchinterval", intervals.append)
    problem = RandomGraph()
    rank(Belief.from_graph(problem.graph, problem.values), problem.create_actions())
    assert not intervals
