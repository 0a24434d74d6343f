"""Time every feature through every interface, against baselines. Each ratio comes from one run on one machine."""

import argparse
import os
import platform
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import geometric_mean
from timeit import timeit
from typing import NamedTuple

import gtsam
import numpy as np
import recipes
from workloads import Workload

from cbsp_ros import Action, Belief, rank, select
from cbsp_ros.scoring.warm_up import warm_up_kernels

DEFAULT_GRAPHS = ["city:500", "w10000.graph", "victoria_park.txt", "sphere2500.txt"]
SCRIPTS = {
    "large": ["large_problems.py"],
    "precision": ["precision.py"],
    "features": ["many_paths.py", "adapters.py", "drawing.py", "large_field.py"],
}
GRAPH_SECTIONS = ["headline", "library", "ros", "command-line"]
SECTIONS = [*GRAPH_SECTIONS, "scale", "large", "precision", "compile", "features"]
MAX_RELATIVE_DIFFERENCE = 1e-4


class ScaleResult(NamedTuple):
    seconds: float
    baseline_seconds: float
    peak_megabytes: float
    added_megabytes: float
    operation_count: float
    entry_count: float


def time_interleaved(*calls: Callable, repeat_count: int = 9) -> list[float]:
    """Return the median seconds of each call. Interleaving exposes all of them to the same machine load."""
    samples = [[timeit(call, "gc.enable()", number=1) for call in calls] for _ in range(repeat_count)]
    return np.median(samples, axis=0).tolist()


def time_call(call: Callable, repeat_count: int = 5) -> float:
    return time_interleaved(call, repeat_count=repeat_count)[0]


def print_row(graph: str, task: str, seconds: float, baseline_seconds: float | None = None, baseline: str = "") -> None:
    if baseline_seconds is None:
        comparison = ""
    elif baseline_seconds > 2 * seconds:
        comparison = f"{baseline_seconds / seconds:7.1f}x faster than {baseline}"
    else:
        comparison = f"{seconds / baseline_seconds:7.2f}x the time of {baseline}"
    print(f"{graph:16s}{task:34s}{seconds * 1e3:9.1f} ms {comparison}", flush=True)


def compare_with_baseline(
    workload: Workload, task: str, call: Callable, baseline: recipes.Baseline, baseline_name: str
) -> float:
    """Print the time of `call` and any disagreement with the baseline's results, and return the speed-up."""
    results = np.asarray(call())[: len(baseline.results)]
    difference = np.abs(results / baseline.results - 1).max()
    if not difference < MAX_RELATIVE_DIFFERENCE:
        baseline_name += f", whose results differ by {difference:.0e}"
    seconds = time_call(call)
    print_row(workload.name, task, seconds, baseline.seconds, baseline_name)
    return baseline.seconds / seconds


def compute_traces(workload: Workload) -> list[float]:
    marginals = Belief.from_graph(workload.graph, workload.values).marginals()
    return [marginals[key].trace() for key in workload.values.keys()]  # noqa: SIM118


def compute_scores(workload: Workload, actions: list[Action], **options: object) -> np.ndarray:
    return rank(Belief.from_graph(workload.graph, workload.values), actions, **options).scores


def create_tasks(workload: Workload) -> dict[str, list[Action]]:
    return {"1000 closures": workload.create_closures(1000), "200 paths": workload.create_paths(200)}


def benchmark_headline(workloads: list[Workload]) -> None:
    """Compare marginals, closures and paths with the fastest baseline. Both sides start from the GTSAM graph."""
    speedups = []
    for workload in workloads:
        baseline = recipes.time_marginals(workload)
        call = partial(compute_traces, workload)
        speedups.append(compare_with_baseline(workload, "all marginals", call, baseline, "GTSAM"))
        for task, actions in create_tasks(workload).items():
            baseline = recipes.time_determinant_lemma(workload, actions)
            call = partial(compute_scores, workload, actions)
            speedups.append(compare_with_baseline(workload, task, call, baseline, "the best recipe"))
    print(
        f"speed-up over {len(speedups)} tasks: geometric mean {geometric_mean(speedups):.1f}x, "
        f"minimum {min(speedups):.1f}x",
        flush=True,
    )


def benchmark_library(workload: Workload) -> None:
    """Time the other objectives, methods and selection, from the GTSAM graph to the result."""
    focus = workload.sample_focus(100)
    variants = {
        f"focus of {len(focus)}": {"focus": focus},
        "final_pose": {"objective": "final_pose"},
        "conservative": {"method": "conservative"},
    }
    tasks = create_tasks(workload)
    for task, actions in tasks.items():
        calls = [partial(compute_scores, workload, actions, **options) for options in ({}, *variants.values())]
        default_seconds, *variant_seconds = time_interleaved(*calls)
        for variant, seconds in zip(variants, variant_seconds):
            print_row(workload.name, f"{task}, {variant}", seconds, default_seconds, "the default")

    paths = tasks["200 paths"]
    call = partial(compute_scores, workload, paths, objective="joint")
    baseline = recipes.time_reelimination(workload, paths)
    compare_with_baseline(workload, "200 paths, joint", call, baseline, "re-elimination")

    closures = workload.create_closures(5000)
    seconds = time_call(lambda: select(Belief.from_graph(workload.graph, workload.values), closures, 100), 3)
    baseline = recipes.time_determinant_lemma(workload, closures)
    print_row(workload.name, "select 100 of 5000 closures", seconds, baseline.seconds, "the best recipe's one ranking")


def benchmark_ros(workloads: list[Workload]) -> None:
    """Time from publishing an estimate, or sending a request, to receiving the decision."""
    import interfaces

    from cbsp_ros.exchange.candidates import linearize_candidates
    from cbsp_ros.exchange.estimate import Estimate
    from cbsp_ros.exchange.messages import encode_candidates
    from cbsp_ros.ros.common.messages import fill_message
    from cbsp_ros.srv import ScoreCandidates

    def call_service(estimate: Estimate, values: gtsam.Values, actions: list[Action]) -> None:
        candidates = encode_candidates(linearize_candidates(estimate, values, actions), estimate)
        response = planner.request_scores(fill_message(ScoreCandidates.Request(), {"candidates": candidates}))
        assert response.selected.action_id

    with interfaces.start_remote_planner() as planner:
        for workload in workloads:
            graph = workload.graph
            values = workload.values
            for task, actions in create_tasks(workload).items():
                planner.request_decision(graph, values, actions=actions)
                times = time_interleaved(
                    partial(planner.request_decision, graph, values), partial(compute_scores, workload, actions)
                )
                print_row(workload.name, f"{task}, topic", *times, "the library")

                decision = planner.last_decision
                estimate = Estimate.from_graph(
                    graph, values, stream_id=decision.stream_id, revision=decision.estimate_revision
                )
                times = time_interleaved(
                    partial(call_service, estimate, values, actions),
                    partial(rank, Belief.from_graph(graph, values), actions),
                )
                print_row(workload.name, f"{task}, service", *times, "the library on an existing belief")
    print_row("", "node ready, kernels cached", interfaces.measure_startup_time(is_cold=False))
    print_row("", "node ready, kernels compiled", interfaces.measure_startup_time(is_cold=True))


def benchmark_command_line(workloads: list[Workload]) -> None:
    """Time whole processes."""
    from interfaces import run_command

    print_row("", "cbsp --help", time_call(partial(run_command, "--help")))
    for workload in workloads:
        if workload.path is None:
            continue
        for arguments in (["plan"], ["plan", "--select", "10"], ["inspect"]):
            seconds = time_call(partial(run_command, *arguments, workload.path), 3)
            print_row(workload.name, " ".join(["cbsp", *arguments]), seconds)
    with tempfile.TemporaryDirectory() as directory:
        path = str(Path(directory, "field.npy"))
        for site_count in (100, 3000):
            positions = np.random.default_rng(0).random(site_count)
            np.save(path, np.exp(-10 * np.abs(positions[:, None] - positions)))
            seconds = time_call(partial(run_command, "place", path, "-k", "10"), 3)
            print_row(f"{site_count} sites", "cbsp place -k 10", seconds)
    print_row("", "cbsp simulate", time_call(partial(run_command, "simulate"), 3))


def benchmark_compilation() -> None:
    """Time `cbsp compile` from an empty cache, and then from the full one."""
    with tempfile.TemporaryDirectory() as directory:
        environment = os.environ | {"NUMBA_CACHE_DIR": directory}
        command = [sys.executable, "-m", "cbsp_ros", "compile"]
        for state in ("empty", "full"):
            call = partial(subprocess.run, command, env=environment, check=True, capture_output=True)
            print_row("", f"cbsp compile, {state} cache", time_call(call, 1))


def get_peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def measure_city(pose_count: int) -> ScaleResult:
    """Time one ranking on a generated graph. Run it in a new process, so that the peak memory is its own."""
    warm_up_kernels()
    workload = Workload(f"city:{pose_count}")
    actions = workload.create_closures(1000)
    initial_megabytes = get_peak_megabytes()
    seconds = time_call(partial(compute_scores, workload, actions), 3)
    peak_megabytes = get_peak_megabytes()
    tree = Belief.from_graph(workload.graph, workload.values).factor.tree
    pivot_counts = np.diff(tree.state_offsets).astype(float)
    separator_sizes = np.diff(tree.front_offsets) - pivot_counts
    operation_counts = pivot_counts**3 / 3 + pivot_counts * separator_sizes * (pivot_counts + separator_sizes)
    return ScaleResult(
        seconds=seconds,
        baseline_seconds=time_call(lambda: recipes.eliminate_graph(workload.graph.linearize(workload.values)), 3),
        peak_megabytes=peak_megabytes,
        added_megabytes=peak_megabytes - initial_megabytes,
        operation_count=operation_counts.sum(),
        entry_count=tree.panel_offsets[-1],
    )


def benchmark_scale() -> None:
    """Measure how time and memory grow with ten times as many poses."""
    results = []
    for pose_count in (10_000, 100_000):
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            result = pool.submit(measure_city, pose_count).result()
        results.append(result)
        memory = f"peak {result.peak_megabytes:.0f} MB, {result.added_megabytes:.0f} MB of it for ranking"
        baseline = f"GTSAM's factorisation alone; {memory}"
        print_row(f"city:{pose_count}", "1000 closures", result.seconds, result.baseline_seconds, baseline)
    growth = ScaleResult(*np.divide(results[1], results[0]))
    print(f"growth: time {growth.seconds:.1f}x for {growth.operation_count:.1f}x the operations")
    print(f"growth: memory {growth.added_megabytes:.1f}x for {growth.entry_count:.1f}x the entries of R")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "graphs", nargs="*", default=DEFAULT_GRAPHS, help="graph files, names of GTSAM's data files, or city:POSE_COUNT"
    )
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS, help="the sections to run")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    sections = set(arguments.only)
    print(platform.platform(), "Python", platform.python_version(), flush=True)
    if "scale" in sections:
        benchmark_scale()  # first, since child processes inherit this process's peak memory
    warm_up_kernels()
    workloads = []
    if sections.intersection(GRAPH_SECTIONS):
        workloads = [Workload(source, arguments.seed) for source in arguments.graphs]
    if "headline" in sections:
        benchmark_headline(workloads)
    if "library" in sections:
        for workload in workloads:
            benchmark_library(workload)
    if "ros" in sections:
        benchmark_ros(workloads)
    if "command-line" in sections:
        benchmark_command_line(workloads)
    if "compile" in sections:
        benchmark_compilation()
    for section, scripts in SCRIPTS.items():
        for script in scripts if section in sections else ():
            subprocess.run([sys.executable, Path(__file__).with_name(script)], check=True)


if __name__ == "__main__":
    main()
