import math

import pytest
from gtsam import Pose2

from cbsp_ros.estimation.trajectory import TimedTrajectory, get_xy_yaw


def test_interpolation_follows_arc_across_yaw_wraparound():
    trajectory = TimedTrajectory()
    trajectory.add_pose(0, Pose2(1, 0, math.pi / 2))
    trajectory.add_pose(10, Pose2(0, 1, -math.pi))
    expected = (math.sqrt(0.5), math.sqrt(0.5), 0.75 * math.pi)
    assert get_xy_yaw(trajectory.interpolate_pose(5)) == pytest.approx(expected)
