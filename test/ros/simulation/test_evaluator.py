"""The metrics of a simulated run."""

import gtsam
import numpy as np
import pytest

pytest.importorskip("rclpy")

from cbsp_ros.msg import Trajectory
from cbsp_ros.ros.simulation.evaluator import RunRecord


def test_heading_error_of_first_pose_affects_only_unaligned_error():
    distances = np.arange(5.0)
    poses = np.column_stack([distances, np.zeros((5, 2))])
    poses[0, 2] = 0.2
    record = RunRecord(trajectory=Trajectory(times=list(range(5)), poses=poses.ravel().tolist()))
    for time, distance in enumerate(distances):
        record.ground_truth.add_pose(time, gtsam.Pose2(3, distance, np.pi / 2))
        record.odometry.add_pose(time, gtsam.Pose2(1.1 * distance, 0, 0))

    metrics = record.compute_metrics()

    rms_distance = np.sqrt(np.mean(distances**2))
    assert metrics["map_error_m"] == pytest.approx(0, abs=1e-12)
    assert metrics["ate_m"] == pytest.approx(2 * np.sin(0.1) * rms_distance)
    assert metrics["odometry_ate_m"] == pytest.approx(0.1 * rms_distance)
    assert 0 < metrics["odometry_map_error_m"] < metrics["odometry_ate_m"]
