"""Predict the map error at the end of a tour, on the graph's marginal over some anchor poses.

An anchor's error is a planar twist ξ = (x, y, yaw) in the map frame, and every pose moves rigidly with its nearest
anchor. A tour that passes anchor i and then anchor j closes a loop at each, and so measures ξ_j - ξ_i with the noise of
the odometry in between. The squared map error is tr(M Σ), where M holds the poses' second moments.
"""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from scipy.spatial import KDTree

from cbsp_ros.config import Config
from cbsp_ros.config.settings import split_names
from cbsp_ros.exchange.geometry import compute_adjoints, normalize_poses
from cbsp_ros.exchange.odometry import compute_odometry_sigmas
from cbsp_ros.linalg.arrays import BoolArray, FloatArray, FloatMatrix, IntArray
from cbsp_ros.linalg.jit import kernel, subroutine
from cbsp_ros.planning.map_error import WEIGHT_CELL_SIZE, MapError, label_cells
from cbsp_ros.planning.scene import Scene

MAX_ANCHORS = 96
"""The maximum number of anchors, besides the robot's pose and the pose nearest home."""
MIN_ANCHOR_SPACING = 2.0
"""Metres along the side of the smallest tile that has one anchor."""
CLOSURE_ATTEMPTS = 3
"""The number of revisits that a tour is assumed to make of a loop that matters."""
VISITED_FRACTION = 0.5
"""The fraction of the unseen area at a frontier that the robot's future poses will occupy."""
MAX_RETRACE_FACTOR = 2.0
"""The limit of `_compute_retrace_factor`, whose formula holds only for the first pass along old poses."""
PASSING_FRACTION = 0.8
"""The fraction of `closure_range` within which a tour must pass an anchor to close a loop there."""
_TILE_GROWTH = 1.1
_LENGTH_TOLERANCE = 0.01  # the relative error of the path lengths


def select_anchor_rows(scene: Scene) -> IntArray:
    """Return rows of `scene.base_poses`: the robot's, the one nearest home, and the most central one of each tile."""
    positions = scene.base_poses[:, :3]
    tile_size = MIN_ANCHOR_SPACING
    samples = positions[:: 1 + len(positions) // (5 * MAX_ANCHORS), :2]
    while len(np.unique(samples // tile_size @ (1, 1j))) > MAX_ANCHORS:
        tile_size *= _TILE_GROWTH
    tiles = label_cells(positions[:, :2], tile_size)
    centers = np.column_stack([np.bincount(tiles, axis) for axis in positions.T]) / np.bincount(tiles)[:, None]
    is_unreachable = np.isinf(scene.router.compute_distances(positions))
    order = np.lexsort((np.linalg.norm(positions - centers[tiles], axis=1), is_unreachable))
    rows = order[np.unique(tiles[order], return_index=True)[1]]
    home_row = np.linalg.norm(positions - scene.home_pose[:3], axis=1).argmin()
    return np.array(list(dict.fromkeys([scene.current_row, int(home_row), *rows[~is_unreachable[rows]].tolist()])))


class TourErrorModel:
    """Evaluates tours from the robot's pose. A tour is given by its stops' path lengths to the anchors.

    Args:
        scene: The planning inputs.
        map_error: Gives the weights, and whether the map is aligned.
        anchor_rows: From `select_anchor_rows`.
        frontiers: (n, 3) x, y and unseen area of each frontier. The poses that will be added there count too.
    """

    def __init__(self, scene: Scene, map_error: MapError, anchor_rows: IntArray, frontiers: FloatArray) -> None:
        config = self._config = scene.config
        positions = scene.base_poses[:, :2]
        center = positions.mean(axis=0)
        self._positions = positions[anchor_rows] - center
        self._covariance = _compute_twist_covariance(scene, map_error, anchor_rows, center)

        points = np.concatenate([positions, frontiers[:, :2]]) - center
        weights = np.concatenate([map_error.weights, VISITED_FRACTION * frontiers[:, 2] / WEIGHT_CELL_SIZE**2])
        tree = KDTree(self._positions)
        anchor_indices = tree.query(points)[1]
        self._moments = _compute_moments(
            len(anchor_rows), anchor_indices, points, weights / weights.sum(), map_error.is_aligned
        )
        self._sensitivity = self._covariance @ self._moments @ self._covariance
        self._initial_square = max(float(np.vdot(self._moments, self._covariance)), np.finfo(float).tiny)

        self._is_adjacent: BoolArray = np.zeros((len(anchor_rows), len(anchor_rows)), bool)
        self._is_adjacent[*anchor_indices[scene.pose_edges].T] = True
        self._is_adjacent |= self._is_adjacent.T
        spacing = np.median(np.nan_to_num(tree.query(self._positions, [2])[0], posinf=0))
        self._passing_radius = float(max(PASSING_FRACTION * config.closure_range, spacing / 2))

        # An anchor closes a loop only once the tour is long enough for it to be old, and never where that has failed.
        self._min_arc_lengths = (config.closure_min_age - scene.pose_ages[anchor_rows]) * config.pose_spacing
        self._min_arc_lengths[scene.has_failed_closure(scene.base_poses[anchor_rows, :3])] = np.inf
        self._probability = config.closure_probability if "closures" in split_names(config.sensors) else 0.0
        if "landmarks" in split_names(config.sensors) and len(scene.estimate.landmark_indices):
            self._probability = max(self._probability, config.landmark_probability)

    def compute_ratio(self, anchor_distances: FloatArray, leg_lengths: FloatArray) -> float:
        """Return the squared map error after a tour, over that without any further closure.

        Args:
            anchor_distances: (stop_count, anchor_count) metres from each stop to each anchor; the robot is first.
            leg_lengths: (stop_count - 1,) metres between consecutive stops.
        """
        states, gain_matrix = self._compute_update(anchor_distances, leg_lengths)
        reduction = np.vdot(self._sensitivity[states][:, states], gain_matrix) / self._initial_square
        return float(1 - (1 - (1 - self._probability) ** CLOSURE_ATTEMPTS) * np.clip(reduction, 0, 1))

    def estimate_detour_gains(
        self, anchor_distances: FloatArray, leg_lengths: FloatArray, pair_distances: FloatArray
    ) -> FloatArray:
        """Return roughly how much a detour to each anchor, on each leg and after the last, lowers the squared error.

        It adds up the exact gains of single measurements, so it serves only to choose the detours to evaluate.

        Args:
            anchor_distances: As for `compute_ratio`.
            leg_lengths: As for `compute_ratio`.
            pair_distances: (anchor_count, anchor_count) metres between the anchors.

        Returns:
            Square metres, of shape (stop_count, anchor_count).
        """
        states, gain_matrix = self._compute_update(anchor_distances, leg_lengths)
        rows = self._covariance[states]
        covariance = self._covariance - rows.T @ gain_matrix @ rows
        first, second = np.triu_indices(len(pair_distances), 1)
        gains = np.zeros(pair_distances.shape)
        noise = self._compute_noise(first, second, pair_distances[first, second])
        gains[first, second] = _compute_pair_gains(
            covariance, covariance @ self._moments @ covariance, first, second, noise
        )
        return _sum_detour_gains(
            anchor_distances, leg_lengths, pair_distances, gains + gains.T, self._min_arc_lengths, self._passing_radius
        )

    def _compute_update(self, anchor_distances: FloatArray, leg_lengths: FloatArray) -> tuple[IntArray, FloatArray]:
        """Return the states J that a tour measures with the information H, and G = (I + H Σ_JJ)⁻¹ H.

        The posterior covariance is Σ - Σ_J G Σ_Jᵀ.
        """
        anchors, arc_lengths = _find_passed_anchors(
            anchor_distances, leg_lengths, self._min_arc_lengths, self._passing_radius, 0
        )
        blocks = self._probability * np.linalg.inv(self._compute_noise(anchors[:-1], anchors[1:], np.diff(arc_lengths)))
        measured, indices = np.unique(anchors, return_inverse=True)
        states = (3 * measured[:, None] + np.arange(3)).ravel()
        incidence = np.diff(np.eye(len(measured))[indices], axis=0)
        weighted_rows = incidence[:, None, :, None] * blocks[:, :, None, :]  # W B, with B = incidence ⊗ I
        information = (incidence.T @ weighted_rows.reshape(len(blocks), 3 * len(states))).reshape(len(states), -1)
        system = np.eye(len(states)) + information @ self._covariance[states][:, states]
        return states, np.linalg.solve(system, information)

    def _compute_noise(self, first: IntArray, second: IntArray, lengths: FloatArray) -> FloatArray:
        """Return the covariances (n, 3, 3) of the twists between pairs of anchors, measured over `lengths` metres."""
        config = self._config
        lengths = np.maximum(lengths, np.linalg.norm(self._positions[first] - self._positions[second], axis=1))
        sigmas = compute_odometry_sigmas(lengths, 0, config.odometry_sigma, config.odometry_heading_sigma, 0)
        position_variances = sigmas[:, 0] ** 2 + config.closure_sigma**2 / config.closures_per_pose
        heading_variances = sigmas[:, 2] ** 2 + config.closure_heading_sigma**2 / config.closures_per_pose

        # Heading noise rotates about a point that is uniformly distributed between the two anchors.
        rotations = np.column_stack([self._positions[:, 1], -self._positions[:, 0], np.ones(len(self._positions))])
        means = (rotations[first] + rotations[second]) / 2
        spans = rotations[first] - rotations[second]
        moments = means[:, :, None] * means[:, None] + spans[:, :, None] * spans[:, None] / 12
        covariances = heading_variances[:, None, None] * moments
        covariances += position_variances[:, None, None] * np.diag([1.0, 1.0, 0.0])
        factors = np.where(self._is_adjacent[first, second], _compute_retrace_factor(config), 1.0)
        return np.asarray(covariances / factors[:, None, None])


def _compute_retrace_factor(config: Config) -> float:
    """Return the heading information of driving along old poses, relative to that of its odometry.

    A new pose that matches n old ones at the spacing s also ties those to each other, by n (n² - 1) s / 12 σ² a metre.
    """
    count = 1 if config.closure_chain_length else config.closures_per_pose
    noise_ratio = config.odometry_heading_sigma / config.closure_heading_sigma
    return min(1 + count * (count**2 - 1) / 12 * config.pose_spacing * noise_ratio**2, MAX_RETRACE_FACTOR)


def _compute_twist_covariance(scene: Scene, map_error: MapError, rows: IntArray, center: FloatArray) -> FloatArray:
    """Return the joint covariance of the planar twists, about `center`, of some of the scene's poses."""
    estimate = scene.estimate
    belief = map_error.belief
    variables = estimate.pose_indices[rows]
    poses = normalize_poses(estimate.values[variables])
    poses[:, :2] -= center
    tangent_axes: Sequence[int] = (0, 1, 5) if estimate.is_planar else (3, 4, 5, 0, 1, 2)
    jacobians = compute_adjoints(poses)[:, [0, 1, 5]][:, :, tangent_axes]
    dim = len(tangent_axes)
    blocks = belief.joint_marginal(estimate.keys[variables].tolist()).reshape(len(rows), dim, len(rows), dim)
    twists = jacobians[:, None] @ blocks.transpose(0, 2, 1, 3) @ jacobians.transpose(0, 2, 1)
    return np.asarray(twists.transpose(0, 2, 1, 3).reshape(3 * len(rows), -1))


def _compute_moments(
    anchor_count: int, anchor_indices: IntArray, points: FloatArray, weights: FloatArray, is_aligned: bool
) -> FloatArray:
    """Return M, for which ξᵀMξ is the weighted mean squared displacement of `points`, each with its anchor."""
    motions = np.zeros((len(points), 2, 3))
    motions[:, :, :2] = np.eye(2)
    motions[:, :, 2] = points[:, ::-1] * (-1, 1)
    membership = anchor_indices == np.arange(anchor_count)[:, None]
    blocks = ((membership * weights) @ (motions.transpose(0, 2, 1) @ motions).reshape(-1, 9)).reshape(-1, 3, 3)
    moments = np.zeros((anchor_count, 3, anchor_count, 3))
    moments[np.arange(anchor_count), :, np.arange(anchor_count)] = blocks
    stacked = blocks.reshape(-1, 3)
    rigid = stacked @ np.linalg.pinv(blocks.sum(axis=0), hermitian=True) @ stacked.T
    return np.asarray(moments.reshape(rigid.shape) - is_aligned * rigid)


@kernel
def _compute_pair_gains(
    covariance: FloatMatrix,
    sensitivity: FloatMatrix,
    first: IntArray,
    second: IntArray,
    noise: Annotated[FloatArray, 3],
) -> FloatArray:
    """Return tr((B Σ Bᵀ + `noise`)⁻¹ B S Bᵀ) for the difference B of each pair of anchors."""
    gains = np.empty(len(first))
    innovation = np.empty((3, 3))
    for pair in range(len(first)):
        i = 3 * first[pair]
        j = 3 * second[pair]
        for row in range(3):
            for column in range(3):
                innovation[row, column] = _get_difference(covariance, i, j, row, column) + noise[pair, row, column]
        trace = 0.0
        determinant = 0.0  # times 3
        for row in range(3):
            for column in range(3):
                cofactor = innovation[row - 2, column - 2] * innovation[row - 1, column - 1]
                cofactor -= innovation[row - 2, column - 1] * innovation[row - 1, column - 2]
                trace += cofactor * _get_difference(sensitivity, i, j, row, column)
                determinant += cofactor * innovation[row, column]
        gains[pair] = 3 * trace / determinant if determinant > 0 else 0.0
    return gains


@subroutine
def _get_difference(matrix: FloatArray, i: int, j: int, row: int, column: int) -> float:
    """Return an entry of B `matrix` Bᵀ, for the difference B of the blocks at the offsets `i` and `j`."""
    diagonal = matrix[i + row, i + column] + matrix[j + row, j + column]
    return float(diagonal - matrix[i + row, j + column] - matrix[j + row, i + column])


@kernel
def _find_passed_anchors(
    anchor_distances: FloatMatrix, leg_lengths: FloatArray, min_arc_lengths: FloatArray, radius: float, start: int
) -> tuple[IntArray, FloatArray]:
    """Return the anchor `start`, then each that a tour passes, and the metres along the tour at which it does."""
    anchor_count = anchor_distances.shape[1]
    anchors = np.full(len(leg_lengths) * anchor_count + 1, start)
    arc_lengths = np.zeros(len(anchors))
    count = 1
    leg_start = 0.0
    for leg in range(len(leg_lengths)):
        length = leg_lengths[leg]
        first_index = count
        for anchor in range(anchor_count):
            before = anchor_distances[leg, anchor]
            after = anchor_distances[leg + 1, anchor]
            detour = before + after - length
            # The squared distance from a straight leg is about 2 detour before after / (before + after).
            is_beside = 2 * (detour - _LENGTH_TOLERANCE * length) * before * after <= radius**2 * (before + after)
            is_passed = before > radius and (after <= radius or is_beside)  # the previous leg has passed a nearer one
            arc_length = leg_start + min(max(before - detour / 2, 0.0), length)
            if is_passed and arc_length >= min_arc_lengths[anchor]:
                index = count  # insertion sort by arc length
                while index > first_index and arc_lengths[index - 1] > arc_length:
                    anchors[index] = anchors[index - 1]
                    arc_lengths[index] = arc_lengths[index - 1]
                    index -= 1
                anchors[index] = anchor
                arc_lengths[index] = arc_length
                count += 1
        leg_start += length
    return anchors[:count], arc_lengths[:count]


@kernel
def _sum_detour_gains(
    anchor_distances: FloatMatrix,
    leg_lengths: FloatArray,
    pair_distances: FloatMatrix,
    pair_gains: FloatMatrix,
    min_arc_lengths: FloatArray,
    radius: float,
) -> FloatArray:
    """Return the sum of `pair_gains` along each leg through each anchor, minus that along the leg itself."""
    stop_count, anchor_count = anchor_distances.shape
    gains = np.zeros((stop_count, anchor_count))
    rows = np.empty((3, anchor_count))
    lengths = np.empty(2)
    remaining_arc_lengths = min_arc_lengths.copy()
    start = 0
    for stop in range(stop_count):
        has_leg = stop + 1 < stop_count
        direct, _ = _find_passed_anchors(
            anchor_distances[stop : stop + 2], leg_lengths[stop : stop + 1], remaining_arc_lengths, radius, start
        )
        direct_gain = 0.0
        for index in range(1, len(direct)):
            direct_gain += pair_gains[direct[index - 1], direct[index]]
        for anchor in range(anchor_count):
            for other in range(anchor_count):
                rows[0, other] = anchor_distances[stop, other]
                rows[1, other] = pair_distances[anchor, other]
                rows[2, other] = anchor_distances[stop + has_leg, other]
            lengths[0] = rows[0, anchor]
            lengths[1] = rows[2, anchor]
            passed, _ = _find_passed_anchors(rows, lengths[: 1 + has_leg], remaining_arc_lengths, radius, start)
            gains[stop, anchor] = -direct_gain
            for index in range(1, len(passed)):
                gains[stop, anchor] += pair_gains[passed[index - 1], passed[index]]
        start = direct[-1]
        for anchor in range(anchor_count if has_leg else 0):
            remaining_arc_lengths[anchor] -= leg_lengths[stop]
    return gains
