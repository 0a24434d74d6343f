"""Replay a recorded graph through iSAM2 a few poses at a time, with example candidate actions."""

from collections import defaultdict
from collections.abc import Iterable

import gtsam
import numpy as np

from cbsp_ros.belief.belief import get_pose_keys
from cbsp_ros.errors import InvalidInput, UnconstrainedVariable, format_key
from cbsp_ros.estimation.guarded_isam import GuardedIsam
from cbsp_ros.estimation.mapper import Pose
from cbsp_ros.exchange.geometry import SPATIAL_TANGENT, extract_poses
from cbsp_ros.exchange.odometry import compute_odometry_sigmas
from cbsp_ros.scoring.action import Action

CLOSURE_COUNT = 10
REVISIT_COUNT = 20
CLOSURE_STRIDE = 5
"""Closures are proposed to every so many old poses."""
MIN_POSE_AGE = 20
"""Poses that must follow a pose before it is a target."""
REVISIT_STEP_COUNT = 12
"""Poses in a revisit's path."""
TRAVEL_COST = 0.02
"""Nats per metre."""
POSITION_SIGMA = 0.05
"""Metres of noise after one metre."""
HEADING_SIGMA = 0.005
"""Radians of noise after one metre."""
RELINEARIZE_THRESHOLD = 0.1


class GraphReplay:
    """Adds a graph's factors to a guarded iSAM2 in the order of their newest pose.

    Args:
        factors: The whole graph.
        initial_values: An approximate value for every variable. Only the relative poses between them are used.

    Attributes:
        smoother: The solver, with the part of the graph that has been added.
    """

    def __init__(self, factors: Iterable[gtsam.NonlinearFactor], initial_values: gtsam.Values) -> None:
        self.smoother = GuardedIsam(RELINEARIZE_THRESHOLD)
        self._initial_values = initial_values
        pose_keys = get_pose_keys(initial_values)
        if not pose_keys:
            raise InvalidInput("the graph has no poses to replay")
        self._is_planar = initial_values.dims()[pose_keys[0]] == 3
        self._pose_indices = {key: index for index, key in enumerate(pose_keys)}
        self._added_pose_count = 0
        self._pending_factors: list[gtsam.NonlinearFactor] = []
        self._factors_by_pose: dict[int, list[gtsam.NonlinearFactor]] = defaultdict(list)
        for factor in factors:
            keys = factor.keys()
            indices = [self._pose_indices[key] for key in keys if key in self._pose_indices]
            # A prior on a landmark is added last, because the landmark may not be observed earlier.
            self._factors_by_pose[max(indices, default=len(pose_keys) - 1)].append(factor)

    @property
    def is_finished(self) -> bool:
        """Whether every pose has been added."""
        return self._added_pose_count == len(self._pose_indices)

    def add_poses(self, pose_count: int) -> None:
        """Add the next `pose_count` poses and their factors, and more if those leave a variable unconstrained."""
        first_index = self._added_pose_count
        self._added_pose_count = min(first_index + pose_count, len(self._pose_indices))
        for index in range(first_index, self._added_pose_count):
            self._pending_factors += self._factors_by_pose.pop(index, [])
        try:
            self.smoother.update(self._pending_factors, self._initialize_new_variables())
            self._pending_factors = []
        except UnconstrainedVariable:
            if self.is_finished:
                raise
            self.add_poses(pose_count)

    def create_candidates(self) -> tuple[list[Action], list[float]]:
        """Return closures to the nearest old poses and straight paths back to others, and their costs in nats."""
        planar_keys, spatial_keys, poses = extract_poses(self.smoother.values)
        keys = planar_keys + spatial_keys
        old_count = max(len(keys) - MIN_POSE_AGE, len(keys) // 2)
        distances = np.linalg.norm(poses[:old_count, :3] - poses[-1, :3], axis=1)
        strided_indices = np.arange(0, old_count, CLOSURE_STRIDE)
        closure_indices = strided_indices[np.argsort(distances[strided_indices])[:CLOSURE_COUNT]]
        revisit_indices = np.unique(np.linspace(0, old_count - 1, min(REVISIT_COUNT, old_count)).astype(int)).tolist()
        actions = [self._create_closure(keys[i], keys[-1], distances[i]) for i in closure_indices]
        actions += [self._create_revisit(keys[i], keys[-1], distances[i]) for i in revisit_indices]
        costs = [0.0] * len(closure_indices) + (TRAVEL_COST * distances[revisit_indices]).tolist()
        return actions, costs

    def _initialize_new_variables(self) -> gtsam.Values:
        """Return the pending factors' new variables, transformed to continue from the newest estimated pose."""
        values = self.smoother.values
        initial_values = self._initial_values
        map_T_initial = gtsam.Pose2() if self._is_planar else gtsam.Pose3()
        if not values.empty():
            last_key = get_pose_keys(values)[-1]
            map_T_initial = self._get_pose(values, last_key).compose(self._get_pose(initial_values, last_key).inverse())
        get_point = initial_values.atPoint2 if self._is_planar else initial_values.atPoint3
        new_values = gtsam.Values()
        for key in set().union(*(factor.keys() for factor in self._pending_factors)):
            if values.exists(key):
                continue
            if key in self._pose_indices:
                new_values.insert(key, map_T_initial.compose(self._get_pose(initial_values, key)))
            else:
                new_values.insert(key, map_T_initial.transformFrom(get_point(key)))
        return new_values

    def _get_pose(self, values: gtsam.Values, key: int) -> Pose:
        return values.atPose2(key) if self._is_planar else values.atPose3(key)

    def _create_between_factor(
        self, first_key: int, second_key: int, first_T_second: Pose, distance: float
    ) -> gtsam.NonlinearFactor:
        """Return a relative pose with the noise of odometry over `distance` metres, and at least one metre."""
        sigmas = compute_odometry_sigmas(max(distance, 1.0), 0.0, POSITION_SIGMA, HEADING_SIGMA, 0.0, self._is_planar)
        noise = gtsam.noiseModel.Diagonal.Sigmas(sigmas if self._is_planar else sigmas[SPATIAL_TANGENT])
        factor_type = gtsam.BetweenFactorPose2 if self._is_planar else gtsam.BetweenFactorPose3
        return factor_type(first_key, second_key, first_T_second, noise)

    def _create_closure(self, old_key: int, current_key: int, distance: float) -> Action:
        """Return a closure whose sigmas grow linearly with `distance`, as those of scan matching do."""
        values = self.smoother.values
        old_T_current = self._get_pose(values, old_key).between(self._get_pose(values, current_key))
        factor = self._create_between_factor(old_key, current_key, old_T_current, distance**2)
        return Action(f"close loop to {format_key(old_key)}", factor)

    def _create_revisit(self, old_key: int, current_key: int, distance: float) -> Action:
        """Return a straight path to an old pose, with a closure at its end."""
        start = self._get_pose(self.smoother.values, current_key)
        goal = self._get_pose(self.smoother.values, old_key)
        step_length = distance / REVISIT_STEP_COUNT
        factors = []
        new_values = gtsam.Values()
        key = current_key
        pose = start
        for step in range(REVISIT_STEP_COUNT):
            offset = (goal.translation() - start.translation()) * (step + 1) / REVISIT_STEP_COUNT
            next_key = gtsam.symbol("~", step)
            next_pose = type(start)(goal.rotation(), start.translation() + offset)
            new_values.insert(next_key, next_pose)
            factors.append(self._create_between_factor(key, next_key, pose.between(next_pose), step_length))
            key = next_key
            pose = next_pose
        factors.append(self._create_between_factor(old_key, key, goal.between(pose), 1.0))
        return Action(f"revisit {format_key(old_key)}", factors, new_values)
