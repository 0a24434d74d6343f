"""A pose graph built incrementally from odometry, loop closures and landmark detections."""

import math
from typing import Any

import gtsam
import numpy as np
from numpy.typing import ArrayLike

from cbsp_ros.errors import CbspError, InvalidInput, UnknownKey
from cbsp_ros.estimation.guarded_isam import GuardedIsam
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.linalg.arrays import FloatArray

START_PRIOR_SIGMA = 1e-4
"""Metres and radians of noise in the prior on the first pose."""
SYMBOL_INDEX_BITS = 56
"""Bits of a GTSAM key below its symbol's letter."""

type Pose = gtsam.Pose2 | gtsam.Pose3


def make_pose_key(index: int) -> int:
    """Return the key of the mapper's pose `index`: x0, x1, ..."""
    return ord("x") << SYMBOL_INDEX_BITS | index


def make_landmark_key(landmark_id: int) -> int:
    """Return the key of a landmark: l0, l1, ..."""
    return ord("l") << SYMBOL_INDEX_BITS | landmark_id


class Mapper:
    """Collects measurements, and passes them to a guarded iSAM2 at each `update`.

    Poses are indexed from 0, which is `start`; its type makes the graph planar or spatial. A `noise` argument is a
    vector of standard deviations or a covariance matrix, in GTSAM's tangent order: x y yaw, or rotation first for a
    Pose3. An invalid measurement raises a `CbspError` and changes nothing.

    Attributes:
        pose: The newest pose: the last update's estimate, composed with the odometry since.
        pose_count: The number of poses, including those added since the last update.
        planar: Whether the poses are Pose2.
        smoother: The solver, with the graph and the values.
    """

    def __init__(self, start: Pose | None = None) -> None:
        self.pose: Pose = gtsam.Pose2() if start is None else start
        self.pose_count = 1
        self.planar = isinstance(self.pose, gtsam.Pose2)
        self.smoother = GuardedIsam()
        self._pose_dim = 3 if self.planar else 6
        self._between_factor_type = gtsam.BetweenFactorPose2 if self.planar else gtsam.BetweenFactorPose3
        prior_factor_type = gtsam.PriorFactorPose2 if self.planar else gtsam.PriorFactorPose3
        prior_noise = gtsam.noiseModel.Isotropic.Sigma(self._pose_dim, START_PRIOR_SIGMA)
        self._pending_factors = [prior_factor_type(make_pose_key(0), self.pose, prior_noise)]
        self._pending_values = gtsam.Values()
        self._pending_values.insert(make_pose_key(0), self.pose)
        self._optimized_pose_count = 1
        self.update()

    @property
    def current_key(self) -> int:
        """The newest pose's key."""
        return make_pose_key(self.pose_count - 1)

    def move(self, previous_T_new: Pose, noise: ArrayLike) -> int:
        """Add a pose, reached from the newest one by the odometry increment `previous_T_new`, and return its index."""
        index = self.pose_count
        self._add_between_factor(index - 1, index, previous_T_new, noise)
        self.pose = self.pose.compose(previous_T_new)
        self._pending_values.insert(make_pose_key(index), self.pose)
        self.pose_count += 1
        return index

    def close_loop(self, old_index: int, old_T_new: Pose, noise: ArrayLike, new_index: int | None = None) -> None:
        """Add a measurement of pose `new_index`, by default the newest, in the frame of pose `old_index`."""
        new_index = self.pose_count - 1 if new_index is None else new_index
        for index in (old_index, new_index):
            if index < 0:
                raise InvalidInput(f"a pose index must be at least 0, got {index}")
            if not index < self.pose_count:
                raise UnknownKey(make_pose_key(index))
        if old_index == new_index:
            raise InvalidInput(f"old_index and new_index must differ, got {old_index} for both")
        self._add_between_factor(int(old_index), int(new_index), old_T_new, noise)

    def observe_landmark(
        self, landmark_id: int, bearing: float, distance: float, noise: ArrayLike, elevation: float = 0.0
    ) -> None:
        """Add a detection from the newest pose.

        Args:
            landmark_id: From 0 to 2^56 - 1.
            bearing: Radians from the robot's x axis, counter-clockwise.
            distance: The range in metres.
            noise: Over bearing and range; in a spatial graph, over two bearing angles and range.
            elevation: Radians above the robot's xy plane, in a spatial graph.
        """
        if not 0 <= landmark_id < 1 << SYMBOL_INDEX_BITS:
            raise InvalidInput(f"landmark_id must be from 0 to 2^56 - 1, got {landmark_id}")
        if not (math.isfinite(bearing + elevation + distance) and distance > 0):
            raise InvalidInput(
                f"landmark {landmark_id} needs finite angles and a finite distance above 0, "
                f"got bearing {bearing}, elevation {elevation} and distance {distance}"
            )
        key = make_landmark_key(int(landmark_id))
        model = _create_noise_model(noise, 2 if self.planar else 3)
        direction = np.array([math.cos(bearing), math.sin(bearing)])
        if self.planar:
            factor = gtsam.BearingRangeFactor2D(self.current_key, key, gtsam.Rot2(bearing), distance, model)
        else:
            direction = np.append(direction * math.cos(elevation), math.sin(elevation))
            factor = gtsam.BearingRangeFactor3D(self.current_key, key, gtsam.Unit3(direction), distance, model)
        self._pending_factors.append(factor)
        if not (self.smoother.values.exists(key) or self._pending_values.exists(key)):
            self._pending_values.insert(key, self.pose.transformFrom(distance * direction))

    def update(self) -> None:
        """Optimise with everything added since the last update. If that raises, those additions are discarded."""
        factors = self._pending_factors
        values = self._pending_values
        self._pending_factors = []
        self._pending_values = gtsam.Values()
        try:
            self.smoother.update(factors, values)
        except CbspError:
            self.pose_count = self._optimized_pose_count
            if self.smoother.values.size():
                self.pose = self.pose_at(self.pose_count - 1)
            raise
        self._optimized_pose_count = self.pose_count
        self.pose = self.pose_at(self.pose_count - 1)

    def pose_at(self, index: int) -> Pose:
        """Return the estimate of pose `index` as of the last update."""
        values = self.smoother.values
        return values.atPose2(make_pose_key(index)) if self.planar else values.atPose3(make_pose_key(index))

    def estimate(self, **fields: Any) -> Estimate:
        """Return a snapshot as of the last update. `fields` are those of `Estimate`, such as `revision`."""
        return Estimate.from_graph(self.smoother.graph, self.smoother.values, **fields)

    def get_poses(self) -> FloatArray:
        """Return the poses as of the last update: (n, 3) x y yaw, or (n, 12) a row-major rotation and then x y z."""
        extract_poses = gtsam.utilities.extractPose2 if self.planar else gtsam.utilities.extractPose3
        return extract_poses(self.smoother.values)

    def get_landmarks(self) -> dict[int, FloatArray]:
        """Return the landmark positions as of the last update, by id."""
        values = self.smoother.values
        get_point = values.atPoint2 if self.planar else values.atPoint3
        landmark_keys = values.keys()[: -self._optimized_pose_count]  # "l" sorts before "x"
        return {key - make_landmark_key(0): get_point(key) for key in landmark_keys}

    def _add_between_factor(self, first_index: int, second_index: int, first_T_second: Pose, noise: ArrayLike) -> None:
        pose_type = type(self.pose)
        if not (isinstance(first_T_second, pose_type) and math.isfinite(first_T_second.matrix().sum())):
            description = " ".join(repr(first_T_second).split())
            raise InvalidInput(f"a relative pose must be a finite {pose_type.__name__}, got {description}")
        model = _create_noise_model(noise, self._pose_dim)
        self._pending_factors.append(
            self._between_factor_type(make_pose_key(first_index), make_pose_key(second_index), first_T_second, model)
        )


def _create_noise_model(noise: ArrayLike, dim: int) -> gtsam.noiseModel.Base:
    array = np.asarray(noise, dtype=float)
    if array.shape == (dim,) and all(0 < sigma < math.inf for sigma in array.tolist()):
        return gtsam.noiseModel.Diagonal.Sigmas(array)
    is_finite_square = array.shape == (dim, dim) and np.isfinite(array).all()
    if is_finite_square and np.allclose(array, array.T) and np.linalg.eigvalsh(array)[0] > 0:
        return gtsam.noiseModel.Gaussian.Covariance(array)
    raise InvalidInput(
        f"noise must be {dim} standard deviations above 0, or a positive definite {dim}x{dim} matrix, "
        f"got {array.tolist()}"
    )
