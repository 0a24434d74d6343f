"""Paths on the roadmap of existing poses, for planning without an occupancy grid."""

import math
from copy import copy
from typing import Self

import numpy as np
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from cbsp_ros.config import Config
from cbsp_ros.linalg.arrays import FloatArray, IntArray

MAX_OVERLAP_EDGES = 6
"""The number of poses to which one is connected because the robot's footprints there overlap."""
_MIN_EDGE_LENGTH = 1e-9  # SciPy reads a length of 0 as no edge


class RoadmapRouter:
    """The shortest paths from one pose along odometry edges, and between poses whose footprints overlap.

    Args:
        positions: (pose_count, 3) in metres.
        odometry_edges: (edge_count, 2) rows of `positions`.
        start_row: The robot's row of `positions`.
        config: Gives `robot_radius` and `goal_tolerance`.

    Attributes:
        failure_reason: The rejection of a goal for which `find_path` returns None.
    """

    def __init__(self, positions: FloatArray, odometry_edges: IntArray, start_row: int, config: Config) -> None:
        self._positions = positions
        self._goal_tolerance = config.goal_tolerance
        # A k-d tree cannot split equal points, such as a stationary robot's, so it holds only the first of them.
        order = np.lexsort(positions.T)
        is_first = np.r_[True, np.diff(positions[order], axis=0).any(axis=1)]
        self._tree_rows = order[is_first]
        self._tree = KDTree(positions[self._tree_rows])
        duplicate_edges = np.column_stack([order, self._tree_rows[np.cumsum(is_first) - 1]])[~is_first]
        self.failure_reason = (
            f"there is no map, and no roadmap pose within goal_tolerance ({config.goal_tolerance:g} m) is reachable"
        )

        pose_count = len(positions)
        distances, neighbors = self._tree.query(
            self._tree.data, MAX_OVERLAP_EDGES + 1, distance_upper_bound=2 * config.robot_radius
        )
        is_found = np.isfinite(distances)
        overlap_edges = self._tree_rows[np.column_stack([np.nonzero(is_found)[0], neighbors[is_found]])]
        edges = np.concatenate([odometry_edges, overlap_edges, duplicate_edges]).astype(np.int64)
        sources, targets = np.divmod(np.unique(edges[:, 0] * pose_count + edges[:, 1]), pose_count)
        edge_lengths = np.linalg.norm(positions[sources] - positions[targets], axis=1) + _MIN_EDGE_LENGTH
        graph = csr_matrix((edge_lengths, (sources, targets)), shape=(pose_count, pose_count))
        self._graph = graph
        self._search_paths(start_row)

    def start_from(self, point: FloatArray) -> Self:
        """Return a router on the same roadmap whose paths start at the pose nearest `point`."""
        router = copy(self)
        router._search_paths(int(self._find_nearest_rows(point[None])[1][0]))
        return router

    def compute_distances(self, points: FloatArray) -> FloatArray:
        """Return the metres of path to the pose nearest each of `points` (n, 3); infinite if there is no path."""
        distances, nearest_rows = self._find_nearest_rows(points)
        return np.where(distances <= self._goal_tolerance, self._path_lengths[nearest_rows], math.inf)

    def compute_distances_to_nearest(self, points: FloatArray, targets: FloatArray) -> FloatArray:
        """Return the metres of path from the pose nearest each of `points` (n, 3 or more) to the nearest target's."""
        target_rows = self._find_nearest_rows(targets[:, :3])[1]
        lengths = dijkstra(self._graph, directed=False, indices=target_rows, min_only=True)
        return lengths[self._find_nearest_rows(points[:, :3])[1]]

    def find_path(self, point: FloatArray) -> FloatArray | None:
        """Return the positions (k, 3) of the poses on the path to the one nearest `point`.

        Returns None if that pose is unreachable, or farther from `point` than `goal_tolerance`.
        """
        if not math.isfinite(self.compute_distances(point[None])[0]):
            return None
        reversed_rows = [int(self._find_nearest_rows(point[None])[1][0])]
        while (predecessor := self._predecessors[reversed_rows[-1]]) >= 0:
            reversed_rows.append(predecessor)
        return self._positions[reversed_rows[::-1]]

    def has_collision(self, corners: FloatArray) -> bool:
        """Return False: without a grid, no obstacle is known."""
        return False

    def _search_paths(self, start_row: int) -> None:
        self._path_lengths, predecessors = dijkstra(self._graph, False, start_row, return_predecessors=True)
        self._predecessors = predecessors.tolist()

    def _find_nearest_rows(self, points: FloatArray) -> tuple[FloatArray, IntArray]:
        distances, indices = self._tree.query(points)
        return distances, self._tree_rows[indices]
