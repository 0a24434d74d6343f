import itertools
import math

import gtsam
import numpy as np
import pytest

from cbsp_ros.exchange.geometry import IDENTITY_POSE, compute_rotation_matrices
from cbsp_ros.exchange.transform_buffer import TransformBuffer


def test_lookup_between_any_two_frames_of_random_tree_matches_gtsam():
    rng = np.random.default_rng(0)
    buffer = TransformBuffer()
    root_T_frames = [gtsam.Pose3()]
    for child in range(1, 8):
        parent = rng.integers(child)
        pose = gtsam.Pose3.Expmap(rng.normal(size=6))
        root_T_frames.append(root_T_frames[parent].compose(pose))
        buffer.add_transform(
            f"/{parent}", str(child), [*pose.translation(), *pose.rotation().toQuaternion().coeffs()], 1, 0
        )
    for target, source in itertools.product(range(8), repeat=2):
        pose = buffer.lookup_transform(str(target), str(source)).pose
        expected = root_T_frames[target].between(root_T_frames[source])
        np.testing.assert_allclose(pose[:3], expected.translation(), atol=1e-9)
        np.testing.assert_allclose(compute_rotation_matrices(pose), expected.rotation().matrix(), atol=1e-9)


@pytest.mark.parametrize(("stamps", "is_stale"), [((5, 5), True), ((5, 6), False), ((5, 1), False), ((0, 0), False)])
def test_only_repeated_stamp_makes_transform_stale(stamps, is_stale):
    buffer = TransformBuffer()
    buffer.add_transform("odom", "base", IDENTITY_POSE, 0, math.inf)
    for now, stamp in zip((0.0, 10.0), stamps):
        buffer.add_transform("map", "odom", IDENTITY_POSE, stamp, now)
    assert ("'map' to 'odom'" in buffer.lookup_transform("map", "base").check_age(3, 11.0)) == is_stale
    assert not buffer.lookup_transform("map", "base").check_age(0, 1e9)
    assert not buffer.lookup_transform("odom", "base").check_age(3, 1e9)


def test_invalid_transforms_and_cycles_connect_nothing():
    buffer = TransformBuffer()
    buffer.add_transform("map", "a", [math.nan, 0, 0, 0, 0, 0, 1], 1, 0)
    buffer.add_transform("map", "b", [0.0] * 7, 1, 0)
    buffer.add_transform("c", "d", IDENTITY_POSE, 1, 0)
    buffer.add_transform("d", "c", IDENTITY_POSE, 1, 0)
    assert [buffer.lookup_transform("map", frame) for frame in "abc"] == [None] * 3
