import math

import numpy as np
import pytest
from drives import build_mapper, build_room_grid

from cbsp_ros.config import Config
from cbsp_ros.exchange.measurements import MeasurementKind
from cbsp_ros.planning.generation import generate_candidates
from cbsp_ros.planning.routes import Route
from cbsp_ros.planning.scene import Scene
from cbsp_ros.planning.sensors import (
    predict_closures,
    predict_landmarks,
    predict_odometry,
    predict_position_fixes,
)


def run_sensor(sensor, points, mapper=None, grid=None, **settings):
    """Return one sensor's measurements along a route from the robot through `points`."""
    scene = Scene((mapper or build_mapper()).estimate(), Config(**settings), grid)
    route = Route("route", np.array([[*scene.robot_pose[:2], 0], *([x, y, 0] for x, y in points)]))
    paths = generate_candidates(scene, [route], generators=())
    assert paths.rejections == [""]
    return sensor(scene, paths)


def test_odometry_variance_grows_with_distance_and_turn_angle():
    table = run_sensor(predict_odometry, [(1, -5)])
    variances = (np.diagonal(table.whiteners, axis1=1, axis2=2) ** -2.0).sum(axis=0)
    assert variances == pytest.approx([9 * 0.05**2, 9 * 0.05**2, (9 + math.pi / 2) * 0.02**2])


def test_closure_requires_old_pose_in_range():
    assert run_sensor(predict_closures, [(1, 2.7)]).targets.tolist() == [0]
    assert not len(run_sensor(predict_closures, [(1, 3.1)]).targets)
    assert len(run_sensor(predict_closures, [(1, 3.1)], closure_min_age=1).targets) == 1


def test_recent_pose_becomes_closure_target_along_long_path():
    mapper = build_mapper([(0, 0), (1, 0)])
    assert not len(run_sensor(predict_closures, [(3, 0), (0, 0)], mapper).targets)
    assert 0 in run_sensor(predict_closures, [(7, 0), (0, 0)], mapper).targets


def test_looping_path_closes_on_its_own_waypoints():
    table = run_sensor(predict_closures, [(1, 20), (6, 20), (6, 15), (1, 15)])
    assert len(table.targets)
    assert table.targets.min() >= build_mapper().pose_count


def test_wall_occludes_closure_target():
    assert len(run_sensor(predict_closures, [(1, 2.9)], grid=build_room_grid()).targets) == 1
    assert not len(run_sensor(predict_closures, [(1, 2.9)], grid=build_room_grid(with_wall=True)).targets)


def test_closure_requires_similar_heading_with_narrow_field_of_view():
    assert not len(run_sensor(predict_closures, [(1, 1)], field_of_view=1.0).targets)
    assert len(run_sensor(predict_closures, [(1, 1), (3, 1)], field_of_view=1.0).targets)


def test_separate_revisits_are_separate_events():
    table = run_sensor(predict_closures, [(1, 1), (1, -9), (11, -9), (11, 0)])
    assert table.events.tolist() == sorted(table.events)
    assert len(set(table.events)) == 2 < len(table.events)
    assert (table.probabilities == 0.8).all()


def test_detections_of_one_landmark_are_one_event_with_their_mean_information():
    mapper = build_mapper(landmarks=[(0.0, 1.0)])
    certain, half, never = (
        run_sensor(predict_landmarks, [(1, 3)], mapper, landmark_probability=probability)
        for probability in (1.0, 0.5, 0.0)
    )
    assert np.diag(certain.whiteners[0]) == pytest.approx(math.sqrt(2) * np.array([1 / 0.02, 1 / 0.1, 0]))  # two poses
    assert certain.events.tolist() == [-1]
    assert half.probabilities == pytest.approx([0.75])
    assert 0.75 * half.whiteners**2 == pytest.approx(certain.whiteners**2 / 2)
    assert not len(never.targets)


@pytest.mark.parametrize("spatial", [False, True])
@pytest.mark.parametrize(
    ("settings", "expected_targets"),
    [
        ({}, [0, 1]),
        ({"landmark_range": 2.5}, [0]),
        ({"field_of_view": 1.2}, [0]),
        ({"grid": build_room_grid(with_wall=True)}, []),
    ],
)
def test_landmark_requires_range_field_of_view_and_line_of_sight(spatial, settings, expected_targets):
    mapper = build_mapper(spatial=spatial, landmarks=[(0.0, 0.5), (0.0, 3.0)])
    assert sorted(run_sensor(predict_landmarks, [(1, 3)], mapper, **settings).targets) == expected_targets


def test_position_fixes_sum_to_one_per_pose():
    table = run_sensor(predict_position_fixes, [(1, 14)], fix_sigma=2.0)
    assert set(table.kinds) == {MeasurementKind.POSITION}
    assert (table.whiteners[:, 0, 0] ** 2).sum() == pytest.approx(20 / 4)
