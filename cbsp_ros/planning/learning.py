"""Learn the SLAM system's pose spacing, noise and closure success from its graph."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree
from scipy.special import betaln

from cbsp_ros.config import Config
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.exchange.geometry import compute_rotation_angles, normalize_poses
from cbsp_ros.linalg.arrays import FloatArray, IntArray
from cbsp_ros.planning.frames import RobotFrames
from cbsp_ros.planning.grid import Grid
from cbsp_ros.planning.matching import match_poses
from cbsp_ros.planning.scene import Scene

RECENT_FACTOR_COUNT = 200
"""The number of newest odometry factors, and of newest closures, from which spacing and noise are estimated."""
MIN_FACTOR_COUNT = 3
MAX_PENDING_POSES = 500
"""The number of newest poses that one update examines for revisits."""
CLOSURE_DELAY_POSES = 3
"""Poses by which a closure may come earlier or later than predicted."""
RECENT_TRIAL_COUNT = 200
"""The number of newest trials from which `closure_probability` is estimated."""
PRIOR_TRIAL_COUNT = 4
"""The weight of the configured `closure_probability`, in trials."""
NO_CLOSURES_PRIOR = 0.05
"""The prior probability that the SLAM system never closes a loop."""
_MIN_PROBABILITY = 0.02  # keeps the likelihood of a failure or a success finite
_MIN_STEP_LENGTH = 0.05  # metres; a shorter step is a turn in place
_MIN_SIGMA = 1e-6
_TURN_PRIOR_WEIGHT = 0.1  # keeps `odometry_turn_sigma` determined on a straight trajectory


@dataclass
class _Trial:
    """About `closure_range` of trajectory on which the model predicted a loop closure.

    Attributes:
        key: A pose in its middle.
        first_key: The first pose at which a closure counts.
        last_key: The last such pose.
        min_age: The number of poses that a closure must span.
        is_marginal: Whether only one of several poses had a match, which says little about the position.
        has_succeeded: Whether the graph has had such a closure.
    """

    key: int
    first_key: int
    last_key: int
    min_age: float
    is_marginal: bool
    has_succeeded: bool = False


class SlamLearner:
    """Replaces the configured model of the SLAM system by what its graph shows. A new `stream_id` resets it.

    Attributes:
        failed_closure_positions: Where a predicted closure has not happened, of shape (n, 3), in the newest estimate.
    """

    _estimate: Estimate | None

    def __init__(self) -> None:
        self._reset(None)

    def update(
        self, estimate: Estimate, config: Config, grid: Grid | None = None, frames: RobotFrames | None = None
    ) -> None:
        """Learn from the newest `estimate`. The arguments are those of `plan`, with the user's `config`."""
        if estimate.stream_id != self._stream_id or not config.learn_slam_model:
            self._reset(estimate.stream_id)
        if estimate is self._estimate or not config.learn_slam_model:
            return
        self._estimate = estimate
        if estimate.current_index not in estimate.pose_indices:
            return
        scene = Scene(estimate, config, grid, frames=frames or RobotFrames())
        self._values |= _estimate_motion_model(scene)
        scene = replace(scene, config=self.apply(config))
        self._add_trials(scene)
        self._evaluate_trials(scene)
        if self._trials:
            outcomes = [trial.has_succeeded for trial in self._trials[-RECENT_TRIAL_COUNT:]]
            probability = compute_closure_probability(config.closure_probability, sum(outcomes), len(outcomes))
            self._values["closure_probability"] = probability

    def apply(self, config: Config) -> Config:
        """Return `config` with the values learned so far."""
        return replace(config, **self._values) if config.learn_slam_model else config  # type: ignore[arg-type]

    def get_values(self) -> dict[str, float]:
        """Return the parameters learned so far by name, and the counts of closure trials, successes and failures."""
        return self._values | {
            "closure_trials": len(self._trials),
            "closure_successes": sum(trial.has_succeeded for trial in self._trials),
            "failed_closure_positions": len(self.failed_closure_positions),
        }

    def _reset(self, stream_id: int | None) -> None:
        self._stream_id = stream_id
        self._estimate = None
        self._values: dict[str, float] = {}
        self._trials: list[_Trial] = []
        self._last_examined_key = 0
        self.failed_closure_positions: FloatArray = np.empty((0, 3))

    def _add_trials(self, scene: Scene) -> None:
        """Run the closure model on the poses driven since the last call, in windows of `closure_range`."""
        config = scene.config
        keys = scene.estimate.keys[scene.estimate.pose_indices]
        first_row = int(np.isfinite(scene.pose_ages).argmax())
        start_row = int(np.searchsorted(keys, np.uint64(self._last_examined_key)))
        start_row = max(start_row, first_row, scene.current_row - MAX_PENDING_POSES)
        window_length = math.ceil(config.closure_range / config.pose_spacing)
        pose_count = (scene.current_row - CLOSURE_DELAY_POSES - start_row) // window_length * window_length
        if pose_count <= 0:
            return
        times = np.arange(1, pose_count + 1)
        rows = start_row + times
        matches = match_poses(scene, start_row, scene.base_poses[rows], times.astype(float), np.zeros_like(rows))
        sources = matches.sources[matches.is_loop]
        target_rows = np.append(np.arange(len(keys)), rows)[matches.targets[matches.is_loop]]
        ages = np.abs(rows[sources] - target_rows)
        for window in np.unique(sources // window_length):
            is_in_window = sources // window_length == window
            source_rows = rows[sources[is_in_window]]
            trial = _Trial(
                key=int(keys[source_rows[len(source_rows) // 2]]),
                first_key=int(keys[max(source_rows[0] - CLOSURE_DELAY_POSES, first_row)]),
                last_key=int(keys[source_rows[-1] + CLOSURE_DELAY_POSES]),
                min_age=max(ages[is_in_window].min() / 2, 2),
                is_marginal=len(source_rows) == 1 < window_length and not config.closure_chain_length,
            )
            self._trials.append(trial)
        self._last_examined_key = int(keys[rows[-1]])

    def _evaluate_trials(self, scene: Scene) -> None:
        """Look for the closures of all failed trials, since some arrive late, and update the failed positions."""
        keys = scene.estimate.keys[scene.estimate.pose_indices]
        edges = scene.pose_edges
        is_own = np.isfinite(scene.pose_ages)[edges]
        later_rows = np.where(is_own, edges, -1).max(axis=1)
        ages = np.where(is_own.all(axis=1), np.abs(edges[:, 0] - edges[:, 1]), math.inf)
        max_ages = np.zeros(len(keys) + 1)  # the last entry takes the edges between other robots' poses
        np.maximum.at(max_ages, later_rows, ages)
        for trial in self._trials:
            if not trial.has_succeeded:
                start, end = np.searchsorted(keys, np.array([trial.first_key, trial.last_key + 1], np.uint64))
                trial.has_succeeded = bool(max_ages[start:end].max(initial=0) >= trial.min_age)

        trials = [trial for trial in self._trials if trial.has_succeeded or not trial.is_marginal]
        rows = np.searchsorted(keys, np.array([trial.key for trial in trials], np.uint64)).clip(max=len(keys) - 1)
        positions = scene.base_poses[rows, :3]
        has_succeeded = np.array([trial.has_succeeded for trial in trials], bool)
        successes = np.flatnonzero(has_succeeded)
        failures = np.flatnonzero(~has_succeeded)
        neighbors = KDTree(positions[successes]).query_ball_point(positions[failures], scene.config.closure_range)
        is_latest = [successes[nearby].max(initial=-1) < failure for failure, nearby in zip(failures, neighbors)]
        self.failed_closure_positions = positions[failures[np.array(is_latest, bool)]]


def compute_closure_probability(prior_mean: float, success_count: int, trial_count: int) -> float:
    """Return the posterior mean of a success rate.

    The prior is a beta distribution worth `PRIOR_TRIAL_COUNT` trials, mixed with a rate of exactly 0, so that the
    mean falls quickly if closures never happen. Without trials the result is `prior_mean`.
    """
    mean = (PRIOR_TRIAL_COUNT * prior_mean + success_count) / (PRIOR_TRIAL_COUNT + trial_count)
    if success_count:
        return mean
    alpha = PRIOR_TRIAL_COUNT * min(max(prior_mean, _MIN_PROBABILITY), 1 - _MIN_PROBABILITY)
    beta = PRIOR_TRIAL_COUNT - alpha
    likelihood = math.exp(betaln(alpha, beta + trial_count) - betaln(alpha, beta))
    return min(mean * likelihood / ((1 - NO_CLOSURES_PRIOR) * likelihood + NO_CLOSURES_PRIOR), 1.0)


def _estimate_motion_model(scene: Scene) -> dict[str, float]:
    """Return the spacing and noise parameters for which the robot's newest relative-pose factors suffice."""
    estimate = scene.estimate
    jacobian = estimate.jacobian
    dim = 3 if estimate.is_planar else 6
    factors = np.flatnonzero((jacobian.arities == 2) & (jacobian.row_counts == dim))
    edges = scene.pose_rows[jacobian.variable_indices[jacobian.block_offsets[factors, None] + np.arange(2)]]
    ages = scene.pose_ages[edges]
    order = np.flatnonzero((edges >= 0).all(axis=1) & np.isfinite(ages).any(axis=1))
    order = order[np.argsort(ages[order].min(axis=1), kind="stable")]
    is_odometry = (np.abs(edges[order, 0] - edges[order, 1]) == 1) & np.isfinite(ages[order]).all(axis=1)
    odometry = order[is_odometry][:RECENT_FACTOR_COUNT]
    values = _fit_odometry(scene, factors[odometry], normalize_poses(scene.base_poses[edges[odometry]]))

    variances = _compute_variances(estimate, factors[order[~is_odometry][:RECENT_FACTOR_COUNT]])
    variances = variances[(variances > 0).all(axis=1)]
    if len(variances) >= MIN_FACTOR_COUNT:
        sigmas = np.sqrt(np.median(variances, axis=0)).clip(_MIN_SIGMA).tolist()
        values |= dict(zip(("closure_sigma", "closure_heading_sigma"), sigmas))
    return values


def _fit_odometry(scene: Scene, factors: IntArray, poses: FloatArray) -> dict[str, float]:
    """Fit the model of `compute_odometry_sigmas` to `factors` (n,) between `poses` (n, 2, 7), by relative error."""
    distances = np.linalg.norm(poses[:, 1, :3] - poses[:, 0, :3], axis=1)
    angles = compute_rotation_angles(poses[:, 0, 3:], poses[:, 1, 3:])
    steps = np.sort(distances[distances > _MIN_STEP_LENGTH])
    if len(steps) < MIN_FACTOR_COUNT:
        return {}
    spacing = float(steps[np.searchsorted(steps.cumsum(), steps.sum() / 2)])  # the median by distance driven
    variances = _compute_variances(scene.estimate, factors)
    is_used = (distances >= spacing / 2) & (variances > 0).all(axis=1)
    if is_used.sum() < MIN_FACTOR_COUNT:
        return {"pose_spacing": spacing}
    position_variances, heading_variances = variances[is_used].T
    position_rate = np.median(position_variances / distances[is_used])

    # Solve (a distance + b angle) / variance = 1, and weakly b = the configured value.
    prior_weight = _TURN_PRIOR_WEIGHT / heading_variances.max()
    motions = np.column_stack([distances, angles])[is_used] / heading_variances[:, None]
    targets = np.append(np.ones(len(motions)), prior_weight * scene.config.odometry_turn_sigma**2)
    distance_rate, turn_rate = np.linalg.lstsq(np.vstack([motions, [0, prior_weight]]), targets, rcond=None)[0]
    if min(distance_rate, turn_rate) <= 0:
        distance_rate = 1 / np.median(motions[:, 0])
        turn_rate = 0.0
    return {
        "pose_spacing": spacing,
        "odometry_sigma": max(math.sqrt(position_rate), _MIN_SIGMA),
        "odometry_heading_sigma": max(math.sqrt(distance_rate), _MIN_SIGMA),
        "odometry_turn_sigma": math.sqrt(turn_rate),
    }


def _compute_variances(estimate: Estimate, factors: IntArray) -> FloatArray:
    """Return the position and heading variances (n, 2) of relative-pose `factors`, as medians over the axes.

    The block of a factor's target is its whitener. The source's adds a lever arm, so the smaller variance is taken.
    """
    dim = 3 if estimate.is_planar else 6
    jacobian = estimate.jacobian
    entries = jacobian.entries[jacobian.entry_offsets[factors, None] + np.arange(2 * dim * dim)]
    blocks = entries.reshape(-1, dim, 2, dim).transpose(0, 2, 1, 3)
    is_invertible = (np.linalg.slogdet(blocks)[0] != 0).all(axis=1)
    variances = np.zeros((len(factors), 2, dim))
    variances[is_invertible] = (np.linalg.inv(blocks[is_invertible]) ** 2).sum(axis=3)
    axis_groups = (slice(0, 2), slice(2, 3)) if estimate.is_planar else (slice(3, 6), slice(0, 3))
    return np.column_stack([np.median(variances[:, :, axes], axis=2).min(axis=1) for axes in axis_groups])
