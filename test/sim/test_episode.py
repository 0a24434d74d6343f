import numpy as np
import pytest

from cbsp_ros.config import Config
from cbsp_ros.errors import InvalidInput
from cbsp_ros.planning.grid import Grid
from cbsp_ros.sim.episode import run_episode
from cbsp_ros.sim.floor_plans import generate_world
from cbsp_ros.sim.policies import get_default_config
from cbsp_ros.sim.settings import RobotSettings

SMALL_WORLD = generate_world(7, size=16)


@pytest.mark.parametrize("policy", ["cbsp", "frontier", "tour", "laplacian", "tour-laplacian"])
def test_policy_covers_small_building_and_terminates(policy):
    summary = run_episode(SMALL_WORLD, policy, seed=1, records_predictions=False).compute_summary()
    assert summary["ended"] == "done"
    assert summary["coverage"] > 0.97


@pytest.mark.parametrize("policy", ["cbsp", "frontier", "tour-laplacian"])
def test_policy_ends_at_home_within_budget(policy):
    config = get_default_config(policy, distance_budget=40, return_home=True)
    episode = run_episode(SMALL_WORLD, policy, 2, config, records_predictions=False)
    assert episode.ended == "budget spent"
    assert 25 < episode.world.distance <= 40
    assert np.linalg.norm(episode.world.pose[:2] - episode.world.trajectory[0, :2]) < 1


def test_mission_ends_just_under_its_target():
    summary = run_episode(
        SMALL_WORLD, config=Config(target_map_error=0.08), records_predictions=False
    ).compute_summary()
    assert summary["ended"] == "done"
    assert 0.06 < summary["expected_map_error_m"] <= 0.08


def test_target_is_given_up_when_closures_never_happen():
    settings = RobotSettings(closure_probability=0)
    episode = run_episode(SMALL_WORLD, config=Config(target_map_error=0.08), robot_settings=settings)
    assert episode.ended == "target unreachable"
    assert episode.world.coverage > 0.97
    assert episode.world.distance < 150


def test_random_policy_selects_frontiers_and_revisits():
    episode = run_episode(SMALL_WORLD, "random", max_distance=60)
    assert {action.kind for action in episode.actions} == {"frontier", "revisit"}


def test_seed_determines_episode():
    first, repeated, other = (
        run_episode(SMALL_WORLD, "cbsp", seed, max_distance=25).compute_summary() for seed in (3, 3, 4)
    )
    assert first == repeated != other
    assert first["ended"] == "distance limit"


def test_errors_are_consistent_with_covariances():
    summaries = [run_episode(SMALL_WORLD, "frontier", seed, max_distance=25).compute_summary() for seed in range(30)]
    for name in ("ate_m", "map_error_m"):
        squared_ratios = [(summary[name] / summary[f"expected_{name}"]) ** 2 for summary in summaries]
        assert np.mean(squared_ratios) == pytest.approx(1, abs=0.4)


def test_planner_has_lower_expected_error_than_nearest_frontier_in_open_hall():
    hall = Grid(np.zeros((140, 200), np.int8), 0.1, (3.0, -2.0, 0.7))
    planner_error, frontier_error = (
        np.mean(
            [
                run_episode(hall, policy, seed, records_predictions=False).compute_summary()["expected_ate_m"]
                for seed in range(4)
            ]
        )
        for policy in ("cbsp", "frontier")
    )
    assert planner_error < 0.7 * frontier_error


def test_policy_map_contains_only_cells_in_lidar_range():
    frames = []
    run_episode(SMALL_WORLD, "frontier", max_distance=1, on_decision=frames.append)
    grid = frames[0].grid
    known_positions = grid.to_map(np.argwhere(grid.cells >= 0)[:, ::-1] + 0.5)
    assert np.linalg.norm(known_positions - frames[0].poses[0, :2], axis=1).max() < 4.1


def test_run_episode_rejects_unknown_policy():
    with pytest.raises(InvalidInput, match="frontier"):
        run_episode(SMALL_WORLD, "greedy")
