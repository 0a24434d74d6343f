from itertools import pairwise

import gtsam
import numpy as np

from cbsp_ros.config import Config
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.planning.closures import find_missing_closures


def build_round_trip_estimate(step_count, step_length, closures=()):
    """Return a trajectory along x and back, with a lateral offset of 0.5 m."""
    positions = [(step_length * i, 0) for i in range(step_count)]
    positions += [(x, 0.5) for x, _ in reversed(positions)]
    values = gtsam.Values()
    for key, position in enumerate(positions):
        values.insert(key, gtsam.Pose2(*position, 0))
    graph = gtsam.NonlinearFactorGraph()
    for first, second in [*pairwise(range(len(positions))), *closures]:
        relative_pose = values.atPose2(first).between(values.atPose2(second))
        graph.add(gtsam.BetweenFactorPose2(first, second, relative_pose, gtsam.noiseModel.Unit.Create(3)))
    return Estimate.from_graph(graph, values)


def test_pairs_are_within_radius_old_enough_and_share_no_factor():
    index_pairs, _ = find_missing_closures(build_round_trip_estimate(20, 1, closures=[(37, 2)]), Config(), radius=0.6)
    assert index_pairs.tolist() == [[old, 39 - old] for old in range(10) if old != 2]


def test_densely_spaced_poses_are_paired_with_earlier_pass():
    index_pairs, _ = find_missing_closures(build_round_trip_estimate(2000, 0.005), Config())
    assert (index_pairs[index_pairs[:, 1] == 3999, 0] < 100).any()


def test_default_radius_grows_with_step_length():
    index_pairs, radius = find_missing_closures(build_round_trip_estimate(20, 10), Config())
    assert np.isclose(radius, 20)
    assert len(index_pairs)
