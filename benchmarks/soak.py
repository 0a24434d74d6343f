"""Run the planner for a long time at a constant rate, and report its memory use and latency."""

import argparse
from pathlib import Path
from time import perf_counter

import gtsam
import numpy as np
from interfaces import start_remote_planner
from workloads import Workload


def read_resident_megabytes(process_id: int) -> float:
    lines = Path(f"/proc/{process_id}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmRSS")) / 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graph", nargs="?", default="city:3000")
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--rate", type=float, default=5, help="estimates per second")
    arguments = parser.parse_args()

    workload = Workload(arguments.graph)
    graph = workload.graph
    closure_factors = [action.factors.at(0) for action in workload.create_closures(500)]
    graph.add(closure_factors[0])
    actions = workload.create_closures(180) + workload.create_paths(200)[180:]
    latencies = []
    megabytes = []
    with start_remote_planner() as planner:
        planner.request_decision(graph, workload.values, actions=actions)
        start_time = perf_counter()
        for index in range(int(arguments.minutes * 60 * arguments.rate)):
            planner.spin_until(lambda due_time=start_time + index / arguments.rate: perf_counter() >= due_time)
            # The graph keeps its size, but its sparsity pattern changes.
            graph.replace(graph.size() - 1, closure_factors[index % len(closure_factors)])
            publish_time = perf_counter()
            planner.request_decision(graph, gtsam.Values(workload.values))
            latencies.append(perf_counter() - publish_time)
            megabytes.append(read_resident_megabytes(planner.process.pid))

    median, tail = np.percentile(latencies, [50, 99]) * 1e3
    steady_state = megabytes[len(megabytes) // 30 :]
    print(f"{len(latencies)} decisions")
    print(f"latency: median {median:.1f} ms, 99th percentile {tail:.1f} ms = {tail / median:.2f}x")
    print(f"memory after the first thirtieth: {steady_state[0]:.0f} MB, at the end {steady_state[-1]:.0f} MB")
    print(f"maximum over minimum: {max(steady_state) / min(steady_state) - 1:+.1%}")


if __name__ == "__main__":
    main()
