"""The weighted spanning-tree proxy for information, a common baseline in active SLAM.

An edge's weight is the geometric mean of the eigenvalues of its information matrix. A graph's score is the logarithm
of its weighted number of spanning trees: the determinant of its Laplacian without the first pose's row and column.
"""

import gtsam
import numpy as np
from scipy.sparse import csc_matrix
from scipy.sparse.linalg import splu

from cbsp_ros.estimation.mapper import make_pose_key
from cbsp_ros.exchange.measurements import MeasurementTable
from cbsp_ros.linalg.arrays import FloatArray, IntArray
from cbsp_ros.planning.paths import Paths

POSE_DIM = 3


class SpanningTreeScorer:
    """Scores paths on the growing graph of one planar `Mapper` that has no landmarks."""

    def __init__(self) -> None:
        self._edges: list[tuple[int, int, float]] = []  # two pose indices and a weight

    def compute_gains(self, graph: gtsam.NonlinearFactorGraph, paths: Paths, table: MeasurementTable) -> FloatArray:
        """Return 3/2 of each path's increase in the log tree count, minus the increase from its odometry alone.

        This is the gain in nats if the three axes are independent. Without the subtraction, the longest path wins.

        Args:
            graph: The mapper's graph; it may only have grown since the last call.
            paths: The candidates.
            table: Their measurements, from `run_sensor_models`.
        """
        self._add_new_edges(graph)
        waypoint_count = len(paths.waypoints)
        pose_count = paths.first_variable_index
        weights = np.linalg.det(table.whiteners) ** (2 / POSE_DIM)
        if table.probabilities is not None:
            weights *= table.probabilities
        closure_rows = waypoint_count + np.flatnonzero(table.targets[waypoint_count:] >= 0)
        endpoints = np.concatenate([table.sources[closure_rows], table.targets[closure_rows]])
        is_existing = endpoints < pose_count

        # A path is a chain from the current pose, so two of its waypoints share the odometry up to the earlier one.
        pose_indices, columns = np.unique(np.where(is_existing, endpoints, pose_count - 1), return_inverse=True)
        existing_inverse = self._compute_inverse_block(pose_count, pose_indices)
        cumulative_resistances = np.append(0.0, (1 / weights[:waypoint_count]).cumsum())
        path_starts = paths.waypoint_offsets[paths.path_indices]
        waypoint_resistances = cumulative_resistances[1:] - cumulative_resistances[path_starts]
        chain_resistances = np.zeros(len(endpoints))
        chain_resistances[~is_existing] = waypoint_resistances[endpoints[~is_existing] - pose_count]

        gains = np.zeros(len(paths.ids))
        closure_paths = table.action_indices[closure_rows]
        for path_index in np.unique(closure_paths):
            closures = np.flatnonzero(closure_paths == path_index)
            ends = np.concatenate([closures, closures + len(closure_rows)])
            shared_resistances = np.minimum.outer(chain_resistances[ends], chain_resistances[ends])
            inverse = existing_inverse[np.ix_(columns[ends], columns[ends])] + shared_resistances
            root_weights = np.diag(np.sqrt(weights[closure_rows[closures]]))
            incidence = np.hstack([root_weights, -root_weights])
            _, log_determinant = np.linalg.slogdet(np.eye(len(closures)) + incidence @ inverse @ incidence.T)
            gains[path_index] = POSE_DIM / 2 * log_determinant
        return gains

    def _add_new_edges(self, graph: gtsam.NonlinearFactorGraph) -> None:
        for factor in map(graph.at, range(1 + len(self._edges), graph.size())):  # factor 0 is the prior
            first_key, second_key = factor.keys()
            weight = float(np.prod(factor.noiseModel().sigmas())) ** (-2 / POSE_DIM)
            self._edges.append((first_key - make_pose_key(0), second_key - make_pose_key(0), weight))

    def _compute_inverse_block(self, pose_count: int, pose_indices: IntArray) -> FloatArray:
        """Return the inverse Laplacian's block for `pose_indices`. Grounding pose 0 changes no effective resistance."""
        sources, targets, weights = np.array(self._edges).reshape(-1, 3).T
        rows = np.concatenate([sources, targets, sources, targets, [0]]).astype(int)
        columns = np.concatenate([sources, targets, targets, sources, [0]]).astype(int)
        entries = np.concatenate([weights, weights, -weights, -weights, [1.0]])
        laplacian = csc_matrix((entries, (rows, columns)), shape=(pose_count, pose_count))
        unit_columns = np.zeros((pose_count, len(pose_indices)), order="F")
        unit_columns[pose_indices, np.arange(len(pose_indices))] = 1
        return splu(laplacian, permc_spec="MMD_AT_PLUS_A").solve(unit_columns)[pose_indices]
