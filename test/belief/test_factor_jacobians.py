import gtsam
import numpy as np
import pytest

from cbsp_ros.belief.factor_jacobians import compute_bearing_range_jacobians, compute_relative_pose_jacobians

TRANSLATION_FIRST = np.array([3, 4, 5, 0, 1, 2])


def convert_to_rows(pose):
    quaternion = pose.rotation().toQuaternion()
    return np.array([[*pose.translation(), quaternion.x(), quaternion.y(), quaternion.z(), quaternion.w()]])


def linearize_factor(factor, source, target):
    values = gtsam.Values()
    values.insert(0, source)
    values.insert(1, target)
    return factor.linearize(values).jacobian()[0]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("has_residual", [False, True])
def test_relative_pose_jacobian_matches_gtsam(has_residual, seed):
    source, target, measured = map(gtsam.Pose3.Expmap, np.random.default_rng(seed).normal(size=(3, 6)))
    if not has_residual:
        measured = source.between(target)
    factor = gtsam.BetweenFactorPose3(0, 1, measured, gtsam.noiseModel.Unit.Create(6))
    expected = linearize_factor(factor, source, target)[TRANSLATION_FIRST]
    [actual] = compute_relative_pose_jacobians(
        convert_to_rows(source), convert_to_rows(target), convert_to_rows(measured) if has_residual else None
    )
    np.testing.assert_allclose(actual, expected[:, np.r_[TRANSLATION_FIRST, 6 + TRANSLATION_FIRST]], atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_bearing_range_jacobian_matches_gtsam(seed):
    rng = np.random.default_rng(seed)
    pose = gtsam.Pose3.Expmap(rng.normal(size=6))
    point = rng.normal(size=3)
    factor = gtsam.BearingRangeFactor3D(0, 1, pose.bearing(point), pose.range(point), gtsam.noiseModel.Unit.Create(3))
    expected = linearize_factor(factor, pose, point)[:, np.r_[TRANSLATION_FIRST, 6:9]]
    offsets = (point - pose.translation())[None]
    [actual] = compute_bearing_range_jacobians(pose.rotation().matrix()[None], offsets, "unit3")
    np.testing.assert_allclose(actual, expected, atol=1e-9)


@pytest.mark.parametrize("basis", ["planar", "azimuth_elevation", "unit3"])
def test_bearing_range_jacobian_is_nan_at_zero_range(basis):
    assert np.isnan(compute_bearing_range_jacobians(np.eye(3)[None], np.zeros((1, 3)), basis)).all()
