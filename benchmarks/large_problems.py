"""Visual SLAM, a 3-D grid, long selections, teams and other large inputs, as ratios of CPU time from one run."""

import argparse
from collections.abc import Callable
from functools import partial
from itertools import product
from time import process_time

import gtsam
import numpy as np
from workloads import SPATIAL_SIGMAS, Workload

from cbsp_ros import Action, Belief, assign_actions, rank, select
from cbsp_ros.config import Config
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.formats.field.moments import estimate_moments
from cbsp_ros.planning.planner import plan
from cbsp_ros.scoring.ranking import build_batch, compute_joint_gain
from cbsp_ros.scoring.warm_up import warm_up_kernels

CAMERA_COUNT = 200
CAMERA_SPACING = 0.3  # metres
LANDMARK_COUNT = 20_000
GRID_SIZE = 21


def measure_cpu_seconds(call: Callable, repeat_count: int = 2) -> float:
    """Return the least CPU time of all threads over some calls."""
    samples = []
    for _ in range(repeat_count):
        start = process_time()
        call()
        samples.append(process_time() - start)
    return min(samples)


def print_ratio(name: str, call: Callable, baseline_name: str, baseline_call: Callable, repeat_count: int = 2) -> None:
    baseline_seconds = measure_cpu_seconds(baseline_call, repeat_count)
    seconds = measure_cpu_seconds(call, repeat_count)
    print(f"{name:48s}{seconds:7.2f} s {seconds / baseline_seconds:6.2f}x {baseline_name}", flush=True)


def benchmark_visual_slam(seed: int) -> None:
    """A camera moves sideways along a wall of landmarks, each seen from five of ten nearby poses."""
    rng = np.random.default_rng(seed)
    calibration = gtsam.Cal3_S2(500, 500, 0, 320, 240)
    pixel_noise = gtsam.noiseModel.Unit.Create(2)
    length = CAMERA_SPACING * (CAMERA_COUNT - 10)
    points = rng.uniform([0, -2, 5], [length, 2, 10], (LANDMARK_COUNT, 3))

    def create_projection(values: gtsam.Values, camera_key: int, point_index: int) -> gtsam.NonlinearFactor:
        pixel = gtsam.PinholeCameraCal3_S2(values.atPose3(camera_key), calibration).project(points[point_index])
        landmark_key = gtsam.symbol("l", point_index)
        return gtsam.GenericProjectionFactorCal3_S2(pixel, pixel_noise, camera_key, landmark_key, calibration)

    graph = gtsam.NonlinearFactorGraph()
    values = gtsam.Values()
    for key in range(CAMERA_COUNT):
        values.insert(key, gtsam.Pose3(gtsam.Rot3(), [CAMERA_SPACING * key, 0, 0]))
        if key < 2:  # the second prior fixes the scale
            graph.addPriorPose3(key, values.atPose3(key), gtsam.noiseModel.Isotropic.Sigma(6, 0.01))
    for index, point in enumerate(points):
        values.insert(gtsam.symbol("l", index), point)
        for offset in rng.permutation(10)[:5].tolist():
            graph.add(create_projection(values, int(point[0] / CAMERA_SPACING) + offset, index))
    actions = []
    for x in rng.uniform(5, length - 5, 20):
        view = gtsam.Values()
        view.insert(CAMERA_COUNT, gtsam.Pose3(gtsam.Rot3(), [x, 0.5, 0]))
        indices = rng.permutation(np.flatnonzero(abs(points[:, 0] - x) < 3))[:300].tolist()
        actions.append(Action(f"{x:.1f}", [create_projection(view, CAMERA_COUNT, index) for index in indices], view))
    print_ratio(
        "visual SLAM, 20 views of 300 landmarks",
        lambda: rank(Belief.from_graph(graph, values), actions),
        "GTSAM's linearisation and Cholesky",
        lambda: graph.linearize(values).eliminateMultifrontal(),
    )


def benchmark_grid(seed: int) -> None:
    """Poses on a cubic grid, each measured from its six neighbours. The candidates join random pairs."""
    noise = gtsam.noiseModel.Diagonal.Sigmas(np.array(SPATIAL_SIGMAS))
    positions = list(product(range(GRID_SIZE), repeat=3))
    poses = [gtsam.Pose3(gtsam.Rot3(), position) for position in positions]

    def create_between(source: int, target: int) -> gtsam.NonlinearFactor:
        return gtsam.BetweenFactorPose3(source, target, poses[source].between(poses[target]), noise)

    graph = gtsam.NonlinearFactorGraph()
    values = gtsam.Values()
    graph.addPriorPose3(0, poses[0], noise)
    for key, position in enumerate(positions):
        values.insert(key, poses[key])
        for coordinate, stride in zip(position, (GRID_SIZE**2, GRID_SIZE, 1)):
            if coordinate:
                graph.add(create_between(key - stride, key))
    rng = np.random.default_rng(seed)
    actions = [Action(str(index), create_between(*rng.choice(len(poses), 2, replace=False))) for index in range(100)]
    print_ratio(
        f"3-D grid of {len(poses):,} poses, 100 closures",
        lambda: rank(Belief.from_graph(graph, values), actions),
        "GTSAM's linearisation and Cholesky with METIS",
        lambda: graph.linearize(values).eliminateMultifrontal(gtsam.Ordering.MetisNonlinearFactorGraph(graph)),
        repeat_count=1,
    )


def benchmark_selection(seed: int) -> None:
    workload = Workload("city:10000", seed)
    call = partial(select, Belief.from_graph(workload.graph, workload.values), workload.create_closures(5000))
    print_ratio("select 1,000 of 5,000 closures", partial(call, 1000), "selecting 100", partial(call, 100), 1)


def benchmark_stationary_robot(seed: int) -> None:
    def create_call(pose_count: int) -> Callable:
        noise = gtsam.noiseModel.Isotropic.Sigma(3, 0.01)
        graph = gtsam.NonlinearFactorGraph()
        values = gtsam.Values()
        graph.addPriorPose2(0, gtsam.Pose2(), noise)
        values.insert(0, gtsam.Pose2())
        for key in range(1, pose_count):
            values.insert(key, gtsam.Pose2())
            graph.add(gtsam.BetweenFactorPose2(key - 1, key, gtsam.Pose2(), noise))
        return lambda: plan(Estimate.from_graph(graph, values), Config())

    print_ratio("a plan for 30,000 poses at one position", create_call(30_000), "3,000 poses", create_call(3000))


def benchmark_gaps(seed: int) -> None:
    def create_call(site_count: int) -> Callable:
        rng = np.random.default_rng(seed)
        positions = rng.random((site_count, 2))
        covariance = np.exp(-4 * np.linalg.norm(positions[:, None] - positions, axis=2))
        readings = rng.normal(size=(500, site_count)) @ np.linalg.cholesky(covariance).T
        readings[rng.random(readings.shape) < 0.2] = np.nan
        return partial(estimate_moments, readings)

    print_ratio("500 readings of 1,000 sites with 20% gaps", create_call(1000), "100 sites", create_call(100), 1)


def benchmark_teams(seed: int) -> None:
    for source in ("city:500", "city:10000", "sphere2500.txt"):
        workload = Workload(source, seed)
        belief = Belief.from_graph(workload.graph, workload.values)
        paths = [workload.create_paths(200) for _ in range(10)]
        print_ratio(
            f"assign 10 robots with 200 paths each, {workload.name}",
            partial(assign_actions, belief, paths),
            "ranking them",
            partial(rank, belief, [path for robot_paths in paths for path in robot_paths]),
        )
    workload = Workload("city:500", seed)
    belief = Belief.from_graph(workload.graph, workload.values)
    for robot_count, action_count, case_count in ((3, 6, 20), (5, 5, 3)):
        fractions = []
        for _ in range(case_count):
            paths = [workload.create_paths(action_count) for _ in range(robot_count)]
            batch = build_batch(belief, [path for robot_paths in paths for path in robot_paths])
            optimum = max(
                compute_joint_gain(belief, batch.take_actions(action_count * np.arange(robot_count) + indices), None)
                for indices in product(range(action_count), repeat=robot_count)
            )
            fractions.append(assign_actions(belief, paths).gain / optimum)
        print(f"{robot_count} robots with {action_count} paths each: at least {min(fractions):.2%} of the optimum")


BENCHMARKS = {
    "visual": benchmark_visual_slam,
    "grid": benchmark_grid,
    "selection": benchmark_selection,
    "stationary": benchmark_stationary_robot,
    "gaps": benchmark_gaps,
    "teams": benchmark_teams,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warm_up_kernels()
    for name in arguments.only:
        BENCHMARKS[name](arguments.seed)


if __name__ == "__main__":
    main()
