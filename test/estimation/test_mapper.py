import math

import gtsam
import numpy as np
import pytest

from cbsp_ros.errors import CbspError
from cbsp_ros.estimation.mapper import Mapper, make_landmark_key

SIGMAS = [0.1, 0.1, 0.05]


def test_closure_corrects_drift_around_square():
    mapper = Mapper()
    for _ in range(4):
        mapper.move(gtsam.Pose2(2, 0, math.pi / 2 + 0.05), SIGMAS)
    assert np.linalg.norm(mapper.pose.translation()) > 0.2
    mapper.close_loop(0, gtsam.Pose2(), np.eye(3) * 1e-6)
    mapper.update()
    mapper.update()
    assert mapper.pose.equals(gtsam.Pose2(), 0.01)


def test_two_detections_of_landmark_are_averaged():
    mapper = Mapper(gtsam.Pose2(1, 0, math.pi / 2))
    mapper.observe_landmark(7, 0.0, 2.0, [0.01, 0.1])
    mapper.observe_landmark(7, 0.0, 2.2, [0.01, 0.1])
    mapper.update()
    assert mapper.smoother.values.atPoint2(make_landmark_key(7)) == pytest.approx([1, 2.1])


def test_spatial_landmark_position_uses_elevation():
    mapper = Mapper(gtsam.Pose3())
    mapper.move(gtsam.Pose3(gtsam.Rot3(), [1, 0, 0]), [0.1] * 6)
    mapper.observe_landmark(0, math.pi / 2, math.sqrt(2), [0.01, 0.01, 0.1], elevation=math.pi / 4)
    mapper.update()
    assert mapper.smoother.values.atPoint3(make_landmark_key(0)) == pytest.approx([1, 1, 1])


@pytest.mark.parametrize(
    "add_measurement",
    [
        lambda mapper: mapper.move(gtsam.Pose2(math.nan, 0, 0), SIGMAS),
        lambda mapper: mapper.move(gtsam.Pose3(), SIGMAS),
        lambda mapper: mapper.move(gtsam.Pose2(), np.zeros((3, 3))),
        lambda mapper: mapper.close_loop(5, gtsam.Pose2(), SIGMAS),
        lambda mapper: mapper.close_loop(-1, gtsam.Pose2(), SIGMAS),
        lambda mapper: mapper.close_loop(1, gtsam.Pose2(), SIGMAS),
        lambda mapper: mapper.observe_landmark(0, 0.0, 0.0, [0.1, 0.1]),
        lambda mapper: mapper.observe_landmark(0, 0.0, 1.0, [0.1, 0.0]),
    ],
)
def test_invalid_measurement_preserves_pending_ones(add_measurement):
    mapper = Mapper()
    mapper.move(gtsam.Pose2(1, 0, 0), SIGMAS)
    with pytest.raises(CbspError):
        add_measurement(mapper)
    mapper.update()
    assert (mapper.pose_count, mapper.smoother.graph.size()) == (2, 2)
    assert mapper.pose.equals(gtsam.Pose2(1, 0, 0), 1e-9)
