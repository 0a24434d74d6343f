import gtsam
import numpy as np
import pytest

from cbsp_ros.config import Config
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.exchange.geometry import from_planar
from cbsp_ros.exchange.odometry import compute_odometry_sigmas
from cbsp_ros.exchange.specs import ActionSpec, linearize_specs
from cbsp_ros.planning.grid import Grid
from cbsp_ros.planning.planner import plan
from cbsp_ros.planning.routes import Route


@pytest.mark.parametrize(
    ("distance", "angle", "expected"),
    [(1, 0, [0.05, 0.05, 0.02]), (4, 0, [0.1, 0.1, 0.04]), (0, 1, [0, 0, 0.03]), (4, 1, [0.1, 0.1, 0.05])],
)
def test_variances_grow_with_distance_and_turning_affects_only_heading(distance, angle, expected):
    np.testing.assert_allclose(compute_odometry_sigmas(distance, angle, 0.05, 0.02, 0.03), expected)


def test_spatial_sigmas_have_one_row_per_step_with_translation_first():
    sigmas = compute_odometry_sigmas([1, 4], [0, 1], 0.05, 0.02, 0.03, is_planar=False)
    np.testing.assert_allclose(sigmas, [[0.05] * 3 + [0.02] * 3, [0.1] * 3 + [0.05] * 3])


@pytest.mark.parametrize("goal_pose", [[1.0, 0, 0], [0, 1.0, np.pi / 2], [0, 0, 2.0]], ids=["drive", "both", "turn"])
def test_supplied_and_generated_paths_have_same_odometry_factors(goal_pose):
    graph = gtsam.NonlinearFactorGraph()
    graph.addPriorPose2(0, gtsam.Pose2(), gtsam.noiseModel.Unit.Create(3))
    values = gtsam.Values()
    values.insert(0, gtsam.Pose2())
    estimate = Estimate.from_graph(graph, values)
    free_grid = Grid(np.zeros((60, 60), np.int8), 0.1, (-3.0, -3.0, 0.0))
    route = Route("route", from_planar([[0, 0, 0], goal_pose]))
    generated = plan(estimate, Config(), free_grid, [route], generators=[], sensors=[]).decision.candidates
    supplied = linearize_specs(estimate, [ActionSpec("route", path=generated.path(0))])
    assert generated.jacobian.entries.size
    np.testing.assert_allclose(supplied.jacobian.entries, generated.jacobian.entries, atol=1e-9)
