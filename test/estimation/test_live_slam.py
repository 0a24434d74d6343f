import math
from itertools import pairwise

import gtsam
import numpy as np
import pytest
from gtsam import Pose2

from cbsp_ros.errors import InvalidInput
from cbsp_ros.estimation.live_slam import LandmarkDetections, LiveSlam, LiveSlamSettings, LoopClosure

PERIOD = 100_000_000
POLES = np.array([(0.0, -1.5), (5.5, 4.0), (0.0, 9.5), (-5.5, 4.0), (0.0, 4.0)])
DETECTION_SIGMAS = (0.01, 0.03)


def generate_circle(step_count=380, yaw_drift=0.001):
    """Yield the time, true pose and odometry on a circle of radius 4 m, with 360 steps for one lap."""
    motion = Pose2.Expmap(np.array([4, 0, 1]) * math.tau / 360)
    true_pose = Pose2()
    odometry = Pose2()
    for step in range(1, step_count + 1):
        true_pose = true_pose.compose(motion)
        odometry = odometry.compose(motion).compose(Pose2(0, 0, yaw_drift))
        yield step * PERIOD, true_pose, odometry


def detect_poles(time, pose, with_ids=False):
    ids = [i for i, pole in enumerate(POLES) if pose.range(pole) < 4.5]
    bearings = np.array([pose.bearing(POLES[i]).theta() for i in ids])
    ranges = np.array([pose.range(POLES[i]) for i in ids])
    return LandmarkDetections(time, bearings, ranges, DETECTION_SIGMAS, tuple(ids) if with_ids else ())


@pytest.fixture
def slam():
    return LiveSlam(0, Pose2(), LiveSlamSettings())


@pytest.mark.parametrize("with_ids", [True, False])
def test_landmarks_correct_drift_with_or_without_ids(slam, with_ids):
    for time, true_pose, odometry in generate_circle():
        slam.add_odometry(time, odometry)
        slam.add_detections(detect_poles(time, true_pose, with_ids))
    assert len(slam.mapper.get_landmarks()) == len(POLES)
    assert odometry.range(true_pose.translation()) > 1
    assert slam.map_T_odom.compose(odometry).range(true_pose.translation()) < 0.1


def test_late_closure_between_poses_is_transferred_to_nearest_poses(slam):
    true_poses = {}
    for time, true_pose, odometry in generate_circle():
        true_poses[time] = true_pose
        slam.add_odometry(time, odometry)
    source_time = 3 * PERIOD
    target_time = 365 * PERIOD
    assert not {source_time, target_time} & set(slam.pose_times)
    source_T_target = true_poses[source_time].between(true_poses[target_time])
    assert slam.add_closure(LoopClosure(source_time, target_time, source_T_target, np.full(3, 0.01)))
    assert slam.map_T_odom.compose(odometry).range(true_pose.translation()) < 0.1


def test_transferred_closure_has_covariance_of_equivalent_chain(slam):
    for time, _, odometry in generate_circle(100, yaw_drift=0):
        slam.add_odometry(time, odometry)
    old_time = slam.pose_times[2]
    new_time = slam.pose_times[8]
    times = [old_time, old_time + 3 * PERIOD, new_time - 2 * PERIOD, new_time]
    poses = [slam.odometry.interpolate_pose(time) for time in times]
    closure_sigmas = np.array([0.002, 0.03, 0.01])
    slam.add_closure(LoopClosure(times[1], times[2], poses[1].between(poses[2]), closure_sigmas))

    chain = gtsam.NonlinearFactorGraph()
    chain.addPriorPose2(0, poses[0], gtsam.noiseModel.Isotropic.Sigma(3, 1e-7))
    values = gtsam.Values()
    for key, pose in enumerate(poses):
        values.insert(key, pose)
    for key, (before, after) in enumerate(pairwise(poses)):
        motion = before.between(after)
        distance = before.range(after.translation())
        odometry_sigmas = np.sqrt([0.05**2 * distance] * 2 + [0.02**2 * (distance + abs(motion.theta()))])
        noise = gtsam.noiseModel.Diagonal.Sigmas(closure_sigmas if key == 1 else odometry_sigmas)
        chain.add(gtsam.BetweenFactorPose2(key, key + 1, motion, noise))
    expected = gtsam.Marginals(chain, values).marginalCovariance(3)
    graph = slam.mapper.smoother.graph
    assert graph.at(graph.size() - 1).noiseModel().covariance() == pytest.approx(expected, abs=2e-5)


def test_poses_use_detection_stamps_until_detector_timeout(slam):
    for time, true_pose, odometry in generate_circle(100):
        slam.add_odometry(time, odometry)
        if time < 50 * PERIOD:
            slam.add_detections(detect_poles(time - PERIOD // 2, true_pose))
    assert {time % PERIOD for time in slam.pose_times[1:] if time < 50 * PERIOD} == {PERIOD // 2}
    assert {time % PERIOD for time in slam.pose_times if time > 70 * PERIOD} == {0}


def test_detections_delayed_by_seconds_are_used(slam):
    steps = list(generate_circle())
    delayed_steps = [steps[0]] * 50 + steps
    for (time, _, odometry), (detection_time, true_pose, _) in zip(steps, delayed_steps):
        slam.add_odometry(time, odometry)
        slam.add_detections(detect_poles(detection_time, true_pose))
    assert len(slam.mapper.get_landmarks()) == len(POLES)


def test_stationary_robot_adds_no_factors_or_samples(slam):
    change_count = 0
    for time in range(PERIOD, 100 * PERIOD, PERIOD):
        change_count += slam.add_odometry(time, Pose2())
        change_count += slam.add_detections(detect_poles(time, Pose2()))
    assert change_count == 1
    assert len(slam.odometry.times) == 2


def test_ambiguous_detection_is_ignored(slam):
    slam.add_detections(LandmarkDetections(0, np.zeros(1), np.array([3.0]), DETECTION_SIGMAS))
    slam.add_odometry(PERIOD, Pose2(1, 0, 0))
    slam.add_detections(LandmarkDetections(PERIOD, np.zeros(1), np.array([3.5]), DETECTION_SIGMAS))
    landmarks = slam.mapper.get_landmarks()
    assert list(landmarks) == [0]
    assert landmarks[0] == pytest.approx([3, 0])


@pytest.mark.parametrize(
    "add_input",
    [
        lambda slam: slam.add_odometry(9 * PERIOD, Pose2(math.nan, 0, 0)),
        lambda slam: slam.add_detections(LandmarkDetections(PERIOD, np.zeros(2), np.ones(1), (0.1, 0.1))),
        lambda slam: slam.add_detections(LandmarkDetections(PERIOD, np.zeros(1), np.ones(1), (0.0, 0.1))),
        lambda slam: slam.add_detections(LandmarkDetections(PERIOD, np.zeros(1), -np.ones(1), (0.1, 0.1))),
        lambda slam: slam.add_detections(LandmarkDetections(PERIOD, np.zeros(1), np.ones(1), (0.1, 0.1), (1 << 60,))),
        lambda slam: slam.add_closure(LoopClosure(-PERIOD, PERIOD, Pose2(), np.ones(3))),
        lambda slam: slam.add_closure(LoopClosure(0, PERIOD, Pose2(), np.zeros(3))),
    ],
)
def test_invalid_input_raises_and_changes_nothing(slam, add_input):
    slam.add_odometry(PERIOD, Pose2(1, 0, 0))
    with pytest.raises(InvalidInput):
        add_input(slam)
    assert slam.pose_times == [0, PERIOD]
    assert slam.mapper.smoother.graph.size() == 2
