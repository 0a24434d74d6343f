"""The expected map error: the RMS position error of the poses after the best rigid alignment.

With weights W and the rigid modes G, orthonormal under W, its square is tr(WΣ) - tr(GᵀWΣWG) over the positions. Each
visited cell has the same weight, so that more poses in a well-known room do not lower it.
"""

import math
from functools import cached_property

import numpy as np

from cbsp_ros.belief.belief import Belief
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.exchange.geometry import compute_adjoints, invert_poses, normalize_poses
from cbsp_ros.exchange.outcomes import get_outcomes
from cbsp_ros.exchange.uncertainty import compute_major_axis_sigmas
from cbsp_ros.linalg.arrays import FloatArray, IntArray, concatenate_ranges
from cbsp_ros.linalg.block_jacobian import BlockJacobian
from cbsp_ros.scoring.batch import ActionBatch
from cbsp_ros.scoring.ranking import reduce_batch

WEIGHT_CELL_SIZE = 2.0
"""Metres along the side of a cell whose poses share one unit of weight."""
MAX_ANCHOR_VARIANCE = 1.0
"""Square metres or radians from which an anchor is strengthened, since the formula would cancel too many digits."""
_ANCHOR_WEIGHT = 1e3
_MODE_TOLERANCE = 1e-9  # relative singular value below which a rigid mode moves no pose


class MapError:
    """The map error of an estimate's poses, now and after candidate actions.

    Attributes:
        weights: (pose_count,) the weight of each of `estimate.pose_indices`. Those of one cell sum to 1.
        is_aligned: False if the graph measures absolute positions, which fix its frame.
    """

    def __init__(self, estimate: Estimate) -> None:
        self._estimate = estimate
        self._poses = estimate.values[estimate.pose_indices]
        self.weights = compute_cell_weights(self._poses[:, :3])
        self._state_offsets = estimate.belief.state_offsets
        self._position_axes = np.arange(2) if estimate.is_planar else np.arange(3, 6)
        self._position_states = self._state_offsets[estimate.pose_indices, None] + self._position_axes
        self._anchor_indices = self._find_position_anchors()
        self.is_aligned = len(self._anchor_indices) <= 1

    @property
    def belief(self) -> Belief:
        """The estimate's belief, with a weak anchor strengthened. That does not change the aligned error."""
        return self._strengthened_belief or self._estimate.belief

    @cached_property
    def _strengthened_belief(self) -> Belief | None:
        belief = self._estimate.belief
        if len(self._anchor_indices) != 1:
            return None
        states = concatenate_ranges(self._state_offsets[self._anchor_indices], belief.dims[self._anchor_indices])
        if belief.variances()[states].max() <= MAX_ANCHOR_VARIANCE:
            return None
        prior = BlockJacobian.create_identity(belief.dims, self._anchor_indices)
        return belief.add_rows(prior.scale_rows(np.full(len(states), _ANCHOR_WEIGHT)))

    @cached_property
    def current(self) -> float:
        """The map error in metres."""
        belief = self.belief
        states = self._position_states.ravel()
        weighted_modes = np.zeros((belief.size, self._modes.shape[1]))
        weighted_modes[states] = self._root_weights[:, None] * self._modes
        total = self._root_weights**2 @ belief.variances()[states]
        rigid = np.sum(weighted_modes * belief.covariance_times(weighted_modes)) if weighted_modes.size else 0.0
        return math.sqrt(max(total - rigid, 0))

    @cached_property
    def robot_sigma(self) -> float:
        """The major-axis position σ of the robot's last key frame in metres, without alignment."""
        covariance = self._estimate.belief.joint_marginal([self._estimate.current_key])
        return float(compute_major_axis_sigmas(covariance[np.ix_(self._position_axes, self._position_axes)][None])[0])

    def compute_after(self, candidates: ActionBatch) -> FloatArray:
        """Return the map error of the existing poses after each candidate, in metres; NaN if it cannot be scored.

        Reduced rows B give Σ⁺ = Σ - X (I + B Σ Bᵀ)⁻¹ Xᵀ with X = Σ Bᵀ. The square is averaged over the outcomes.
        """
        belief = self.belief
        outcomes = get_outcomes(candidates)
        reduced, errors = reduce_batch(belief, outcomes.batch)
        reductions = np.zeros(len(outcomes.batch))
        for start, end in zip(outcomes.offsets[:-1], outcomes.offsets[1:], strict=True):
            rows = reduced.rows.take_factors(np.arange(start, end))
            if rows.row_counts.any():
                reductions[start:end] = self._compute_reductions(rows)
        reductions[list(errors)] = math.nan
        return np.sqrt(np.maximum(self.current**2 - outcomes.compute_expectation(reductions), 0))

    def _compute_reductions(self, rows: BlockJacobian) -> FloatArray:
        """Return the reduction of the squared error by each factor of `rows`, which share most of their variables."""
        belief = self.belief
        variables = np.unique(rows.variable_indices)
        states = concatenate_ranges(self._state_offsets[variables], belief.dims[variables])
        unit_columns = np.zeros((belief.size, len(states)))
        unit_columns[states, np.arange(len(states))] = 1
        columns = belief.covariance_times(unit_columns)
        weighted = self._root_weights[:, None] * columns[self._position_states.ravel()]
        weighted -= self._modes @ (self._modes.T @ weighted)
        sensitivity = weighted.T @ weighted
        covariance = columns[states]
        matrices = np.split(rows.multiply_vectors(unit_columns, self._state_offsets), rows.row_counts.cumsum()[:-1])
        return np.array(
            [np.linalg.solve(np.eye(len(b)) + b @ covariance @ b.T, b @ sensitivity @ b.T).trace() for b in matrices]
        )

    @cached_property
    def _root_weights(self) -> FloatArray:
        """√W, for each of the position states."""
        return np.repeat(np.sqrt(self.weights / self.weights.sum()), len(self._position_axes))

    @cached_property
    def _modes(self) -> FloatArray:
        """√W G, with orthonormal columns, in the poses' body frames; no columns if the map is not aligned."""
        if not self.is_aligned:
            return np.zeros((len(self._root_weights), 0))
        poses = normalize_poses(self._poses)
        poses[:, :3] -= poses[:, :3].mean(axis=0)
        motions = compute_adjoints(invert_poses(poses))[:, : len(self._position_axes)]
        motions = motions[:, :, [0, 1, 5]] if self._estimate.is_planar else motions
        basis, values, _ = np.linalg.svd(self._root_weights[:, None] * np.concatenate(motions), full_matrices=False)
        return np.asarray(basis[:, values > _MODE_TOLERANCE * values[0]])

    def _find_position_anchors(self) -> IntArray:
        """Return the poses and landmarks connected to the robot whose position a unary factor measures."""
        estimate = self._estimate
        jacobian = estimate.jacobian
        priors = jacobian.take_factors(np.flatnonzero(jacobian.arities == 1))
        squared_norms = priors.compute_squared_column_norms(self._state_offsets)
        poses = estimate.pose_indices[squared_norms[self._position_states].any(axis=1)]
        landmarks = np.intersect1d(estimate.landmark_indices, priors.variable_indices)
        return np.concatenate([poses, landmarks[estimate.robot_component_mask[landmarks]]])


def compute_cell_weights(positions: FloatArray) -> FloatArray:
    """Return for each of `positions` (n, 2 or 3) one over the number in its cell. Heights count from the lowest."""
    offsets = positions.copy()
    offsets[:, 2:] -= positions[:, 2:].min(axis=0)
    cell_indices = label_cells(offsets, WEIGHT_CELL_SIZE)
    return np.asarray(1 / np.bincount(cell_indices)[cell_indices])


def label_cells(positions: FloatArray, cell_size: float) -> IntArray:
    """Return for each of `positions` (n, dim) the index of its cell among the occupied cells of a regular grid."""
    labels = np.zeros(len(positions), np.int64)
    for coordinates in np.floor(positions / cell_size).T:
        _, ranks = np.unique(coordinates, return_inverse=True)
        _, labels = np.unique(labels * len(positions) + ranks, return_inverse=True)
    return labels
