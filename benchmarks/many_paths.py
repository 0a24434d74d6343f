"""Time decisions on a 100 m floor: 200 paths on a graph of 10,000 poses, or with --missions tours on 5,000 poses."""

import argparse
from dataclasses import replace
from time import perf_counter, process_time

import gtsam
import numpy as np
from scipy.spatial import KDTree

from cbsp_ros.config import Config
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.planning.grid import UNKNOWN, Grid
from cbsp_ros.planning.map_error import MapError
from cbsp_ros.planning.planner import plan
from cbsp_ros.planning.routes import resample_path
from cbsp_ros.planning.routing.grid_router import GridRouter
from cbsp_ros.sim.floor_plans import generate_world

POSE_COUNT = 10_000
MISSION_POSE_COUNT = 5_000
PATH_COUNT = 200
REPEAT_COUNT = 5


def build_grid(is_complete: bool = False) -> Grid:
    """Return 100 m by 100 m of rooms in cells of 5 cm; unless `is_complete`, with one edge unexplored."""
    cells = generate_world(0, size=100).cells.repeat(2, axis=0).repeat(2, axis=1)
    if not is_complete:
        cells[:, -150:] = UNKNOWN
    return Grid(cells, 0.05)


def build_graph(grid: Grid, pose_count: int) -> tuple[gtsam.NonlinearFactorGraph, gtsam.Values]:
    """Return the graph of a trajectory between random goals 20 to 80 m apart, with closures to nearby old poses."""
    rng = np.random.default_rng(0)
    config = Config()
    goals = grid.to_map(np.argwhere(grid.free)[::997, ::-1])
    points = goals[len(goals) // 2][None]
    while len(points) <= pose_count:
        router = GridRouter(grid, np.append(points[-1], 0), config)
        goal = rng.choice(goals[np.abs(router.compute_distances(goals) - 50) < 30])
        corners = np.vstack([points[-1], router.find_path(goal)[:, :2]])
        points = np.concatenate([points, resample_path(corners, config.pose_spacing)[1:]])
    steps = np.diff(points, axis=0)[:pose_count]
    points = points[:pose_count]
    poses = [gtsam.Pose2(x, y, np.arctan2(dy, dx)) for (x, y), (dx, dy) in zip(points, steps)]

    edges = [(index - 1, index) for index in range(1, pose_count)]
    _, all_neighbors = KDTree(points).query(points, 32, distance_upper_bound=config.closure_range)
    for index, neighbors in enumerate(all_neighbors):
        old_indices = neighbors[neighbors <= index - config.closure_min_age][: config.closures_per_pose]
        edges += [(old_index, index) for old_index in old_indices.tolist()]

    noise = gtsam.noiseModel.Diagonal.Sigmas(np.array([0.05, 0.05, 0.02]))
    graph = gtsam.NonlinearFactorGraph()
    graph.add(gtsam.PriorFactorPose2(0, poses[0], noise))
    for first, second in edges:
        graph.add(gtsam.BetweenFactorPose2(first, second, poses[first].between(poses[second]), noise))
    values = gtsam.Values()
    for index, pose in enumerate(poses):
        values.insert(index, pose)
    return graph, values


def benchmark_plan(name: str, estimate: Estimate, config: Config, grid: Grid | None) -> None:
    """Print the median times of `plan`, after one warm-up call."""
    times = []
    for _ in range(REPEAT_COUNT + 1):
        estimate_copy = replace(estimate)  # copies have nothing cached
        grid_copy = grid and replace(grid)
        wall_start = perf_counter()
        cpu_start = process_time()
        result = plan(estimate_copy, config, grid_copy)
        times.append((perf_counter() - wall_start, process_time() - cpu_start))
    wall_seconds, cpu_seconds = np.median(times[1:], axis=0)
    scored_count = result.decision.rejections.count("")
    print(
        f"{name}: {scored_count} paths of {result.distances.mean():.0f} m on average, "
        f"{wall_seconds:.2f} s ({cpu_seconds:.2f} s of CPU)"
    )


def benchmark_missions(estimate: Estimate, grid: Grid) -> None:
    """Time a decision of each phase, and the errors after its candidates."""
    mapped_grid = build_grid(is_complete=True)
    target = Config(target_map_error=0.8 * MapError(estimate).current, return_home=True)
    benchmark_plan("exploring", estimate, Config(), grid)
    benchmark_plan("exploring with a target", estimate, target, grid)
    benchmark_plan("refining to a target", estimate, target, mapped_grid)
    benchmark_plan("spending a budget", estimate, Config(distance_budget=1000, return_home=True), mapped_grid)
    result = plan(estimate, target, grid)
    cpu_start = process_time()
    candidate_count = min(len(result.map_errors), len(result.robot_sigmas))
    print(f"errors after {candidate_count} candidates: {process_time() - cpu_start:.2f} s of CPU")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--missions", action="store_true")
    arguments = parser.parse_args()
    grid = build_grid()
    graph, values = build_graph(grid, MISSION_POSE_COUNT if arguments.missions else POSE_COUNT)
    estimate = Estimate.from_graph(graph, values)
    print(f"{values.size():,} poses, {graph.size():,} factors, {grid.cells.shape[0]} by {grid.cells.shape[1]} cells")
    if arguments.missions:
        benchmark_missions(estimate, grid)
        return
    config = Config(generators="frontier, revisit", max_revisits=PATH_COUNT - Config.max_frontiers)
    benchmark_plan("grid", estimate, config, grid)
    benchmark_plan("no grid", estimate, replace(config, max_revisits=PATH_COUNT), None)


if __name__ == "__main__":
    main()
