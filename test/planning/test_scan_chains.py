import numpy as np
import pytest
from drives import build_mapper, build_room_grid

from cbsp_ros.config import Config
from cbsp_ros.exchange.geometry import from_planar
from cbsp_ros.planning.frames import RobotFrames
from cbsp_ros.planning.planner import plan
from cbsp_ros.planning.routes import Route, resample_path
from cbsp_ros.planning.scan_chains import compute_scan_barycenters, link_scan_chains

LOOP = [(0, 0), (20, 0), (20, 10), (10, 10)]


def link_path(old_corners, new_corners, spacing, chain_length, path_count=1):
    """Return the links of a path as (source position, target position, is a loop closure)."""
    old_points = resample_path(np.array(old_corners, float), spacing)
    new_points = np.tile(resample_path(np.array([old_corners[-1], *new_corners], float), spacing)[1:], (path_count, 1))
    edges = np.arange(len(old_points) - 1)[:, None] + np.arange(2)
    offsets = np.arange(path_count + 1) * len(new_points) // path_count
    config = Config(closure_range=3.0, closure_chain_length=chain_length)
    sources, targets, is_loop = link_scan_chains(old_points, edges, new_points, offsets, config)
    return new_points[sources], np.concatenate([old_points, new_points])[targets], is_loop


def test_straight_corridor_has_no_chain_of_ten_at_stock_spacing():
    sources, _, _ = link_path(LOOP, [(10, 0), (4, 0)], 0.92, 10)
    assert not len(sources)


def test_short_chain_closes_once_and_then_links_every_node():
    sources, targets, is_loop = link_path(LOOP, [(10, 0), (4, 0)], 0.5, 4)
    assert sources[0] == pytest.approx([10, 1])
    assert targets[0] == pytest.approx([10, 0])
    assert is_loop.tolist() == [True] + [False] * 14


def test_reversing_links_to_running_scans_without_loop_closure():
    sources, targets, is_loop = link_path([(0, 0), (20, 0)], [(5, 0)], 1.0, 10)
    assert sources[:, 0].tolist() == [19, 18, 17, 16, 15]
    assert targets == pytest.approx(sources)
    assert not is_loop.any()


def test_paths_do_not_share_links():
    single = link_path([(0, 0), (1, 0)], [*LOOP[1:], (10, -3)], 0.5, 4)
    double = link_path([(0, 0), (1, 0)], [*LOOP[1:], (10, -3)], 0.5, 4, path_count=2)
    assert single[2].sum() == 1
    for single_column, double_column in zip(single, double):
        assert np.array_equal(np.concatenate([single_column] * 2), double_column)


def test_barycenter_lies_between_sensor_and_room_center():
    poses = from_planar([[6.5, 3.0, 0.0], [2.0, 3.0, 1.0]])
    center, side = compute_scan_barycenters(poses, build_room_grid(), Config(sensor_range=20.0))
    assert center == pytest.approx([6.5, 3.0], abs=0.05)
    assert 2.5 < side[0] < 4.25


def test_path_shorter_than_pose_spacing_gains_nothing():
    estimate = build_mapper([(0, 0), (10, 0), (10, 10), (5, 10), (5, 0.5)]).estimate()
    config = Config(slam_profile="slam_toolbox", closure_chain_length=4)
    routes = [Route(f"{x}", np.array([[5, 0.5, 0], [x, 0.5, 0]])) for x in (5.8, 6.0)]
    short_gain, long_gain = plan(estimate, config, None, routes, generators=()).decision.gains
    assert short_gain == 0 < long_gain
    frames = RobotFrames(from_planar([5.5, 0.5, 0]))
    assert plan(estimate, config, None, routes, generators=(), frames=frames).decision.gains[1] > 0


def test_profile_fills_only_omitted_settings():
    config = Config(slam_profile="slam_toolbox", closure_range=Config.closure_range)
    assert (config.closure_range, config.closure_chain_length) == (Config.closure_range, 10)
    assert Config(**vars(config)) == config
