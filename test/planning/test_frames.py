import math

import gtsam
import numpy as np
import pytest
from drives import build_mapper, build_room_grid

from cbsp_ros.config import Config
from cbsp_ros.errors import InvalidInput
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.exchange.geometry import from_planar
from cbsp_ros.planning.frames import RobotFrames
from cbsp_ros.planning.generation import generate_candidates
from cbsp_ros.planning.planner import plan
from cbsp_ros.planning.routes import Goal, Route
from cbsp_ros.planning.scene import Scene
from cbsp_ros.planning.sensors import predict_landmarks, predict_odometry

BASE_T_OPTICAL = gtsam.Pose3(gtsam.Rot3.Quaternion(0.5, -0.5, 0.5, -0.5), [0.0, 0.0, 0.0])


def to_row(pose):
    return np.append(pose.translation(), pose.rotation().toQuaternion().coeffs())


def build_corridor_estimate(base_T_graph):
    """Return 40 poses along the x axis, of the frame `base_T_graph` on a base that faces forward."""
    graph = gtsam.NonlinearFactorGraph()
    values = gtsam.Values()
    poses = [gtsam.Pose3(gtsam.Rot3(), [0.5 * index, 0, 0]).compose(base_T_graph) for index in range(40)]
    noise = gtsam.noiseModel.Isotropic.Sigma(6, 0.02)
    graph.addPriorPose3(0, poses[0], noise)
    for index, pose in enumerate(poses):
        values.insert(index, pose)
        if index:
            graph.add(gtsam.BetweenFactorPose3(index - 1, index, poses[index - 1].between(pose), noise))
    return Estimate.from_graph(graph, values)


@pytest.mark.parametrize("has_grid", [False, True])
def test_paths_start_at_live_pose_far_from_key_frame(has_grid):
    mapper = build_mapper()
    frames = RobotFrames(from_planar([3.0, 1.2, 0.0]))
    goal = Goal("start", np.array([1.0, 1.0, 0.0]))
    result = plan(mapper.estimate(), Config(), build_room_grid() if has_grid else None, [goal], frames=frames)
    assert result.distances[-1] == pytest.approx(2.1, abs=0.3)
    assert result.goals[result.kinds.index("stay")] == pytest.approx(frames.map_T_base)


def test_first_step_has_noise_of_dense_odometry_chain_from_key_frame():
    estimate = build_mapper([(0, 0), (1, 0)]).estimate()
    scene = Scene(estimate, Config(), frames=RobotFrames(from_planar([21.0, 0.0, 0.0])))
    paths = generate_candidates(scene, [Route("ahead", np.array([[21.0, 0, 0], [22.0, 0, 0]]))], generators=())
    (whitener,) = predict_odometry(scene, paths).whiteners

    covariance = np.zeros((3, 3))
    for length in [0.001] * 20_000 + [1.0]:
        adjoint = gtsam.Pose2(-length, 0, 0).AdjointMap()
        covariance = adjoint @ covariance @ adjoint.T + np.diag([0.05**2, 0.05**2, 0.02**2]) * length
    assert np.linalg.inv(whitener.T @ whitener) == pytest.approx(covariance, rel=1e-3, abs=1e-9)


def test_z_forward_graph_gives_same_gains_and_base_goals():
    config = Config(field_of_view=1.0, focus="current", closure_probability=1.0)
    routes = [
        Route("same heading", np.array([[19.5, 0, 0], [19.5, 5, 0], [0, 5, 0], [0, 0, 0], [5, 0, 0]])),
        Route("opposite heading", np.array([[19.5, 0, 0], [0, 0, 0]])),
    ]
    expected = plan(build_corridor_estimate(gtsam.Pose3()), config, proposals=routes)
    frames = RobotFrames(base_T_graph=to_row(BASE_T_OPTICAL))
    result = plan(build_corridor_estimate(BASE_T_OPTICAL), config, proposals=routes, frames=frames)
    assert expected.decision.gains[-2] > 0.1
    assert result.decision.gains == pytest.approx(expected.decision.gains, abs=1e-8)
    assert result.goals[:, :3] == pytest.approx(expected.goals[:, :3])
    assert np.abs(result.goals[:, 3:]) == pytest.approx(np.abs(expected.goals[:, 3:]))


@pytest.mark.parametrize(("yaw", "expected_targets"), [(0.0, []), (math.pi / 2, [0]), (-math.pi / 2, [])])
def test_field_of_view_follows_sensor_mounting(yaw, expected_targets):
    estimate = build_mapper([(0, 0), (1, 0)], landmarks=[(0.8, 2.9)]).estimate()
    scene = Scene(estimate, Config(field_of_view=1.0), frames=RobotFrames(base_T_sensor=from_planar([0.1, 0, yaw])))
    paths = generate_candidates(scene, [Route("ahead", np.array([[1.0, 0, 0], [2.0, 0, 0]]))], generators=())
    assert predict_landmarks(scene, paths).targets.tolist() == expected_targets


def test_mounted_landmark_gain_equals_gtsam():
    mapper = build_mapper([(0, 0), (1.5, 0)], landmarks=[(0.8, 2.9)])
    config = Config(focus_map=False, sensors="landmarks", landmark_probability=1.0)
    base_T_sensor = gtsam.Pose2(0.6, 0.3, 1.0)
    route = Route("ahead", np.array([[1.5, 0, 0], [2.0, 0, 0]]))
    frames = RobotFrames(base_T_sensor=from_planar([0.6, 0.3, 1.0]))
    gain = plan(mapper.estimate(), config, proposals=[route], generators=(), frames=frames).decision.gains[0]

    graph = gtsam.NonlinearFactorGraph(mapper.smoother.graph)
    values = gtsam.Values(mapper.smoother.values)
    keys = gtsam.KeyVector(values.keys())
    prior = gtsam.Marginals(graph, values).jointMarginalCovariance(keys).fullMatrix()
    base = gtsam.Pose2(2, 0, 0)
    sensor = base.compose(base_T_sensor)
    values.insert(0, base)
    values.insert(1, sensor)
    odometry_noise = gtsam.noiseModel.Diagonal.Sigmas(np.array([0.05, 0.05, 0.02]) * math.sqrt(0.5))
    graph.add(gtsam.BetweenFactorPose2(mapper.current_key, 0, mapper.pose.between(base), odometry_noise))
    graph.add(gtsam.BetweenFactorPose2(0, 1, base_T_sensor, gtsam.noiseModel.Isotropic.Sigma(3, 1e-5)))
    landmark = values.atPoint2(keys[0])
    landmark_noise = gtsam.noiseModel.Diagonal.Sigmas([0.02, 0.1])
    graph.add(gtsam.BearingRangeFactor2D(1, keys[0], sensor.bearing(landmark), sensor.range(landmark), landmark_noise))
    posterior = gtsam.Marginals(graph, values).jointMarginalCovariance(keys).fullMatrix()
    assert gain == pytest.approx((np.linalg.slogdet(prior)[1] - np.linalg.slogdet(posterior)[1]) / 2, rel=1e-4)


@pytest.mark.parametrize("name", ["map_T_base", "base_T_graph", "base_T_sensor"])
@pytest.mark.parametrize("value", [[0, 0, 0], [0] * 7, [math.nan, 0, 0, 0, 0, 0, 1]])
def test_frames_reject_invalid_transform(name, value):
    with pytest.raises(InvalidInput, match=name):
        RobotFrames(**{name: value})
