from itertools import pairwise

import gtsam
import numpy as np
import pytest

from cbsp_ros.cli.simulate import create_settings
from cbsp_ros.config import Config
from cbsp_ros.estimation.mapper import Mapper
from cbsp_ros.exchange.odometry import compute_odometry_sigmas
from cbsp_ros.formats.maps import read_map
from cbsp_ros.planning.learning import SlamLearner, compute_closure_probability
from cbsp_ros.planning.planner import plan
from cbsp_ros.planning.routes import Route, resample_path
from cbsp_ros.sim.episode import run_episode

SQUARE = [(0, 0), (12, 0), (12, 12), (0, 12), (0, 0)]


def drive(corners, spacing=0.5, closes_at=lambda position: True, spatial=False):
    """Return a mapper whose poses close to the nearest old pose within 2 m, wherever `closes_at` is true."""
    points = resample_path(np.array(corners, float), spacing)
    segments = np.diff(points, axis=0)
    poses = [gtsam.Pose2(x, y, np.arctan2(dy, dx)) for (x, y), (dx, dy) in zip(points, [segments[0], *segments])]
    lift = gtsam.Pose3 if spatial else lambda pose: pose
    axes = [2, 2, 2, 0, 0, 0] if spatial else [0, 1, 2]
    mapper = Mapper(lift(poses[0]))
    for index, (before, after) in enumerate(pairwise(poses), start=1):
        step = before.between(after)
        sigmas = compute_odometry_sigmas(np.linalg.norm(step.translation()), abs(step.theta()), 0.01, 0.004, 0.03)
        mapper.move(lift(step), sigmas[axes])
        distances = np.linalg.norm(points[: max(index - 19, 0)] - points[index], axis=1)
        if distances.min(initial=9) <= 2 and closes_at(points[index]):
            target = int(distances.argmin())
            mapper.close_loop(target, lift(poses[target].between(after)), np.array([0.2, 0.2, 0.07])[axes])
    mapper.update()
    return mapper


def learn(mapper, **settings):
    learner = SlamLearner()
    learner.update(mapper.estimate(), Config(**settings))
    return learner


@pytest.mark.parametrize("spatial", [False, True])
def test_learner_recovers_spacing_and_noise(spatial):
    config = learn(drive([*SQUARE, (10, 0)], 0.95, spatial=spatial)).apply(Config())
    assert config.pose_spacing == pytest.approx(0.95)
    odometry_sigmas = config.odometry_sigma, config.odometry_heading_sigma, config.odometry_turn_sigma
    assert odometry_sigmas == pytest.approx((0.01, 0.004, 0.03), rel=0.01)
    assert (config.closure_sigma, config.closure_heading_sigma) == pytest.approx((0.2, 0.07))


def test_configured_values_stay_without_evidence():
    assert learn(drive([(0, 0), (1, 0)])).apply(Config()) == Config()
    config = learn(drive([(0, 0), (30, 0)])).apply(Config())
    assert (config.closure_probability, config.closure_sigma) == (Config.closure_probability, Config.closure_sigma)
    assert config.odometry_turn_sigma == pytest.approx(Config.odometry_turn_sigma)


@pytest.mark.parametrize("chain_length", [0, 4])
def test_closure_probability_follows_the_graph(chain_length):
    crossings = [(0, 0), (40, 0), *((40 - 8 * (i // 2 + 1), 8 * (-1) ** ((i + 1) // 2)) for i in range(10))]
    always, half, never = (
        learn(drive(crossings, closes_at=closes_at), closure_chain_length=chain_length).get_values()
        for closes_at in (lambda _: True, lambda position: position[0] > 20, lambda _: False)
    )
    assert always["closure_probability"] > 0.85
    assert 0.4 < half["closure_probability"] < 0.7
    assert never["closure_probability"] < 0.1
    assert always["failed_closure_positions"] == 0 < half["failed_closure_positions"]


def test_position_that_failed_to_close_has_no_gain():
    estimate = drive([*SQUARE, (6, 0), (6, -8)], closes_at=lambda _: False).estimate()
    learner = SlamLearner()
    learner.update(estimate, Config())
    failed = Route("failed", np.array([[6, -8, 0], [3, 0, 0]]))
    untried = Route("untried", np.array([[6, -8, 0], [16, -8, 0], [16, 8, 0], [12, 8, 0]]))
    positions = learner.failed_closure_positions
    before = plan(estimate, Config(), None, [failed, untried], generators=()).decision.gains
    after = plan(estimate, Config(), None, [failed, untried], generators=(), failed_closure_positions=positions)
    assert before.min() > 0
    assert after.decision.gains == pytest.approx([0, before[1]])


def test_late_closure_turns_failure_into_success():
    mapper = drive([*SQUARE, (0, -8)], closes_at=lambda _: False)
    learner = learn(mapper)
    assert len(learner.failed_closure_positions)
    for index in (93, 96, 99):
        mapper.close_loop(0, mapper.pose_at(0).between(mapper.pose_at(index)), [0.1] * 3, index)
    mapper.update()
    learner.update(mapper.estimate(), Config())
    values = learner.get_values()
    assert values["closure_successes"] == values["closure_trials"] > 0
    assert not len(learner.failed_closure_positions)


def test_incremental_updates_count_each_trial_once():
    learner = SlamLearner()
    for end in (2, 2, 5, 9, 12):
        learner.update(drive([*SQUARE, (end, 0)]).estimate(), Config())
    assert learner.get_values() == pytest.approx(learn(drive([*SQUARE, (12, 0)])).get_values(), rel=0.15)


def test_new_stream_resets_learner():
    learner = learn(drive([*SQUARE, (10, 0)], closes_at=lambda _: False))
    learner.update(Mapper().estimate(stream_id=1), Config())
    assert learner.apply(Config()) == Config()
    assert not len(learner.failed_closure_positions)


def test_learn_slam_model_false_keeps_configuration():
    learner = learn(drive([*SQUARE, (10, 0)], closes_at=lambda _: False), learn_slam_model=False)
    assert learner.get_values() == SlamLearner().get_values()


@pytest.mark.parametrize("prior_mean", [0.0, 0.3, 1.0])
def test_closure_probability_starts_at_prior_and_converges_to_success_rate(prior_mean):
    assert compute_closure_probability(prior_mean, 0, 0) == pytest.approx(prior_mean)
    assert compute_closure_probability(prior_mean, 120, 200) == pytest.approx(0.6, abs=0.02)
    assert compute_closure_probability(prior_mean, 0, 12) <= prior_mean / 5


@pytest.mark.parametrize(("fault", "max_ratio"), [("closure_probability=0", 1.4), ("pose_spacing=0.95", 2.0)])
def test_wrong_slam_model_adds_little_distance(shared_directory, fault, max_ratio):
    grid = read_map(shared_directory / "data/maps/depot.yaml")
    settings = ["odometry_sigma=0.01", "odometry_heading_sigma=0.004", "odometry_turn_sigma=0.004", "map_tolerance=0.2"]
    distances = {}
    for policy in ("frontier", "cbsp"):
        config, robot_settings = create_settings(policy, settings, [fault])
        world = run_episode(grid, policy, 0, config, robot_settings=robot_settings).world
        assert world.coverage >= 0.95
        distances[policy] = world.distance
    assert distances["cbsp"] <= max_ratio * distances["frontier"]
