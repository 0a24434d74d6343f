import numpy as np
import pytest

from cbsp_ros.exchange.geometry import from_planar, to_planar
from cbsp_ros.execution.route_legs import (
    POSE_SPACING,
    compute_route_deviation,
    compute_skipped_length,
    split_route,
    trim_leg,
)


def create_route(*corners):
    return from_planar([(x, y, 1.0) for x, y in corners])


@pytest.mark.parametrize(
    ("corners", "expected_ends"),
    [
        ([(0, 0)], [(0, 0)]),
        ([(4, 0), (4, 3)], [(4, 3)]),
        ([(4, 0), (1, 0), (1, 3)], [(4, 0), (1, 3)]),
        ([(3, 0), (3, 3), (0, 3), (0, 0)], [(3, 3), (0, 0)]),
    ],
    ids=["turn in place", "corner", "out and back", "loop"],
)
def test_route_is_dense_and_split_where_it_returns_towards_itself(corners, expected_ends):
    legs = split_route(np.zeros(3), create_route(*corners))
    np.testing.assert_allclose([leg[-1, :2] for leg in legs], expected_ends, atol=2 * POSE_SPACING)
    poses = to_planar(np.concatenate(legs))
    assert np.linalg.norm(np.diff(poses[:, :2], axis=0), axis=1).max(initial=0) <= POSE_SPACING + 1e-9
    assert poses[0, :2].tolist() == [0, 0] and poses[-1, 2] == pytest.approx(1.0)


def test_trimmed_leg_starts_beside_robot():
    [leg] = split_route(np.zeros(3), create_route((4, 0)))
    assert trim_leg(leg, np.array([3.0, 0.2]))[0, :2] == pytest.approx([3, 0])


def test_deviation_ignores_progress_but_not_a_new_or_dropped_detour():
    route = create_route((0, 0), (2, 0), (2, 3), (2, 0), (5, 0))
    direct = create_route((0, 0), (5, 0))
    assert compute_route_deviation(route, create_route((2, 1), (2, 3), (2, 0), (5, 0))) == pytest.approx(0, abs=1e-9)
    assert min(compute_route_deviation(route, direct), compute_route_deviation(direct, route)) > 2


def test_dropped_detour_at_start_is_not_mistaken_for_progress():
    route = create_route((0, 0), (-4, 0), (2, 0))
    assert compute_skipped_length(route, create_route((-1, 0), (-4, 0), (2, 0))) == pytest.approx(0)
    assert compute_skipped_length(route, create_route((0, 0), (2, 0))) == pytest.approx(8)
