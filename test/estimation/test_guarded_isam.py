import gtsam
import numpy as np
import pytest

from cbsp_ros.errors import InvalidInput, UnconstrainedVariable, UnknownKey
from cbsp_ros.estimation.guarded_isam import GuardedIsam

NOISE = gtsam.noiseModel.Diagonal.Sigmas(np.array([0.1, 0.1, 0.01]))
STEP = gtsam.Pose2(1, 0, 0)
OFFSET_POSE = gtsam.Pose2(2.3, 0.7, 0.4)


def create_values(entries):
    values = gtsam.Values()
    for key, value in entries.items():
        values.insert(key, value)
    return values


def create_between(first_key, second_key, relative_pose=STEP):
    return gtsam.BetweenFactorPose2(first_key, second_key, relative_pose, NOISE)


def create_range(key):
    return gtsam.RangeFactorPose2(2, key, 1.0, gtsam.noiseModel.Unit.Create(1))


def build_chain(pose_count, prior_noise=NOISE):
    factors = [gtsam.PriorFactorPose2(0, gtsam.Pose2(), prior_noise)]
    factors += [create_between(i, i + 1) for i in range(pose_count - 1)]
    smoother = GuardedIsam()
    smoother.update(factors, create_values({i: gtsam.Pose2(i, 0, 0) for i in range(pose_count)}))
    return smoother


def assert_chain_extends(smoother):
    smoother.update([create_between(2, 3)], create_values({3: gtsam.Pose2(3.1, 0, 0)}))
    assert smoother.values.atPose2(3).equals(gtsam.Pose2(3, 0, 0), 1e-6)


INVALID_UPDATES = {
    "unknown key": ([create_between(2, 9)], {}, UnknownKey, "9"),
    "second value": ([create_between(1, 2)], {2: STEP}, InvalidInput, "already has a value"),
    "value without a factor": ([], {3: STEP}, UnconstrainedVariable, "3"),
    "too few rows": ([create_range(3)], {3: OFFSET_POSE}, UnconstrainedVariable, "3"),
    "dependent rows": ([create_range(3)] * 4, {3: OFFSET_POSE}, UnconstrainedVariable, "3"),
    "unanchored loop": (
        [create_between(7, 8), create_between(8, 9), create_between(7, 9, gtsam.Pose2(2, 0, 0))],
        {7: OFFSET_POSE, 8: OFFSET_POSE * STEP, 9: OFFSET_POSE * STEP * STEP},
        UnconstrainedVariable,
        "[789]",
    ),
    "nan measurement": ([create_between(0, 2, gtsam.Pose2(np.nan, 0, 0))], {}, InvalidInput, "not finite"),
    "nan value": ([create_between(2, 3)], {3: gtsam.Pose2(np.nan, 0, 0)}, InvalidInput, "not finite"),
    "wrong type": ([create_between(2, 3)], {3: gtsam.Pose3()}, InvalidInput, "factor on 2, 3"),
}


@pytest.mark.parametrize("case", INVALID_UPDATES)
def test_invalid_update_raises_and_changes_nothing(case):
    factors, values, error_type, expected_text = INVALID_UPDATES[case]
    smoother = build_chain(3)
    with pytest.raises(error_type, match=expected_text):
        smoother.update(factors, create_values(values))
    assert (smoother.graph.size(), smoother.values.size()) == (3, 3)
    assert_chain_extends(smoother)


def test_update_that_fails_inside_isam2_is_rolled_back():
    call_count = 0

    def compute_error_once(_factor, _values, jacobians):
        nonlocal call_count
        call_count += 1
        if call_count > 1:
            raise ValueError("the sensor driver failed")
        jacobians[0] = np.eye(3)
        return np.zeros(3)

    smoother = build_chain(3)
    with pytest.raises(InvalidInput, match="undone"):
        smoother.update([gtsam.CustomFactor(NOISE, [1], compute_error_once)])
    assert_chain_extends(smoother)


@pytest.mark.parametrize("prior_sigma", [0.0, 0.1, 1e4])
def test_long_straight_chain_is_accepted_with_any_prior(prior_sigma):
    smoother = build_chain(1000, gtsam.noiseModel.Diagonal.Sigmas(np.full(3, prior_sigma)))
    assert smoother.values.atPose2(999).equals(gtsam.Pose2(999, 0, 0), 1e-6)


def test_incremental_updates_reach_batch_optimum():
    smoother = build_chain(20)
    smoother.update([create_between(0, 19, gtsam.Pose2(18.5, 0.5, 0.02))])
    smoother.update()
    expected = gtsam.LevenbergMarquardtOptimizer(smoother.graph, smoother.values).optimize()
    assert smoother.values.equals(expected, 1e-2)
    assert smoother.values.atPose2(19).y() > 0.4
