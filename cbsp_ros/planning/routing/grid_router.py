"""Collision-free paths from the robot on an occupancy grid."""

import math
from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np
from scipy.spatial import KDTree

from cbsp_ros.config import Config
from cbsp_ros.linalg.arrays import FloatArray, IntArray
from cbsp_ros.planning.grid import OCCUPIED_THRESHOLD, Grid
from cbsp_ros.planning.routes import resample_path
from cbsp_ros.planning.routing.grid_search import run_dijkstra, shortcut_path, trace_path
from cbsp_ros.planning.routing.lattice import INFLATION_DISTANCE
from cbsp_ros.planning.routing.ray_casting import has_line_of_sight
from cbsp_ros.planning.routing.traversability import DrivenGround, TraversabilityGrid

MIN_COLLISION_CHECK_SPACING = 0.05
"""Metres between the points at which a given route's clearance is checked, unless the cells are larger."""
ESCAPE_DISTANCE = 0.5
"""Metres beyond its radius that a robot too near an obstacle may drive to reach a traversable node."""
SHORTCUT_MARGIN = INFLATION_DISTANCE / 3
"""Metres beyond the robot's radius that a shortcut keeps from obstacles, where the nodes that it replaces do."""


class GridRouter:
    """The cheapest collision-free paths from `start`, a map position x y z, to all known free space.

    Attributes:
        traversability: The nodes that are searched, and their costs.
        lattice: Their geometry.
        path_lengths: Metres of path to each node, by flat index; infinite if no path can end there.
        start_error: Why no path leads anywhere from `start`, or "".
        failure_reason: The rejection of a goal for which `find_path` returns None.
    """

    def __init__(self, grid: Grid, start: FloatArray, config: Config, ground: DrivenGround | None = None) -> None:
        self._start = start
        self._goal_tolerance = config.goal_tolerance
        ground = ground or DrivenGround()
        self._search_paths(grid, config, ground)

        # The first map of a SLAM system can be too small for a move that adds a key frame. Then unknown space that no
        # obstacle hides from the key frames is driven, as far as that move needs.
        probe_range = config.min_goal_distance + 2 * self.lattice.spacing
        max_length = self.path_lengths.max(where=np.isfinite(self.path_lengths), initial=-1)
        if 0 <= max_length < probe_range and config.clearing_range < probe_range and self._is_beside_free_cell():
            self._search_paths(grid, replace(config, clearing_range=probe_range), ground)

        self.start_error = "" if max_length >= 0 else self._describe_start()
        self.failure_reason = self.start_error or "no collision-free path leads there through known free space"

    def start_from(self, point: FloatArray) -> Self:
        """Return a router on the same nodes whose paths start at the goal node of `point`, which must have one."""
        router = copy(self)
        sources = np.array([self.find_goal_node(point)], np.int64)
        router._start = np.append(self.lattice.get_positions(sources)[0], self._start[2])
        lengths, router._predecessors, _ = self.search_from_nodes(sources)
        router.path_lengths = np.where(np.isfinite(self.path_lengths), lengths, math.inf)
        return router

    def compute_distances(self, points: FloatArray) -> FloatArray:
        """Return the metres of path to the node nearest each of `points` (n, 2 or more); infinite if there is none."""
        return self.path_lengths[self.lattice.find_nearest_nodes(points)]

    def compute_distances_to_nearest(self, points: FloatArray, targets: FloatArray) -> FloatArray:
        """Return the metres of path from each point to the nearest of `targets`; Euclidean if there is no path."""
        lattice = self.lattice
        target_nodes = np.unique(lattice.find_nearest_nodes(targets))
        node_lengths, _, _ = self.search_from_nodes(target_nodes[np.isfinite(self.path_lengths[target_nodes])])
        lengths = node_lengths[lattice.find_nearest_nodes(points)]
        euclidean_distances, _ = KDTree(targets[:, :2]).query(points[:, :2])
        return np.where(np.isfinite(lengths), lengths, euclidean_distances)

    def search_from_nodes(self, sources: IntArray) -> tuple[FloatArray, IntArray, IntArray]:
        """Return the result of `run_dijkstra` on the traversability grid, with lengths in metres."""
        lengths, predecessors, source_indices = run_dijkstra(
            self.traversability.cost_factors, self.traversability.edge_masks, sources
        )
        return lengths * self.lattice.spacing, predecessors, source_indices

    def select_tile_nodes(self, tile_size: int) -> IntArray:
        """Return a reachable node in each tile of `tile_size` nodes: away from obstacles, and near its centre."""
        nodes = np.flatnonzero(np.isfinite(self.path_lengths))
        cost_factors = self.traversability.cost_factors
        rows, columns = np.divmod(nodes, cost_factors.shape[1])
        tile_rows, row_offsets = np.divmod(rows, tile_size)
        tile_columns, column_offsets = np.divmod(columns, tile_size)
        tiles = tile_rows * (cost_factors.shape[1] // tile_size + 1) + tile_columns
        center = tile_size // 2
        penalties = (
            np.abs(row_offsets - center) + np.abs(column_offsets - center) + tile_size * cost_factors.ravel()[nodes]
        )
        codes = np.full(tiles.max() + 1, np.iinfo(np.int64).max)
        np.minimum.at(codes, tiles, penalties.astype(np.int64) * cost_factors.size + nodes)
        return np.asarray(codes[codes < np.iinfo(np.int64).max] % cost_factors.size)

    def find_goal_node(self, point: FloatArray) -> int | None:
        """Return the reachable node nearest `point`, or None if there is none within `goal_tolerance`."""
        node = int(self.lattice.find_nearest_nodes(point))
        if math.isfinite(self.path_lengths[node]):
            return node
        nodes = self.traversability.find_visible_nodes(point, self._goal_tolerance)
        return next(iter(nodes[np.isfinite(self.path_lengths[nodes])].tolist()), None)

    def find_path(self, point: FloatArray) -> FloatArray | None:
        """Return the corners (k, 3) of the path to `find_goal_node(point)` at the start's height, or None."""
        end_node = self.find_goal_node(point)
        if end_node is None:
            return None
        lattice = self.lattice
        resolution = lattice.grid.resolution
        nodes = trace_path(self._predecessors, end_node)
        points = np.vstack(
            [lattice.blocks.to_cells(self._start) * lattice.stride, lattice.points.reshape(-1, 2)[nodes]]
        )
        margins = np.clip(lattice.clearances.ravel()[nodes] - resolution - lattice.robot_radius, 0, SHORTCUT_MARGIN)
        min_clearances = (lattice.robot_radius + np.append(margins[0], margins)) / resolution
        corners = shortcut_path(points, min_clearances, lattice.cell_clearances, self.traversability.is_traversable)
        return np.column_stack([lattice.blocks.to_map(corners / lattice.stride), np.full(len(corners), self._start[2])])

    def straighten_path(self, corners: FloatArray) -> FloatArray:
        """Return a polyline (k, 3) without the inner corners that a shortcut with the full margin can replace."""
        lattice = self.lattice
        points = lattice.blocks.to_cells(corners) * lattice.stride
        min_clearances = np.full(len(points), (lattice.robot_radius + SHORTCUT_MARGIN) / lattice.grid.resolution)
        previous_count = len(points) + 1
        while 2 < len(points) < previous_count:
            previous_count = len(points)
            kept = shortcut_path(points, min_clearances, lattice.cell_clearances, self.traversability.is_traversable)
            points = np.vstack([points[0], kept])
        positions = lattice.blocks.to_map(points[1:] / lattice.stride)
        return np.vstack([corners[0], np.column_stack([positions, np.full(len(positions), corners[0, 2])])])

    def has_collision(self, corners: FloatArray) -> bool:
        """Return whether a polyline from the robot crosses an obstacle or passes within `robot_radius` of one.

        Driven ground and the first `robot_radius` metres are exempt from the second test, so that the robot can leave
        a wall.
        """
        lattice = self.lattice
        grid = lattice.grid
        radius = lattice.robot_radius
        if not has_line_of_sight(grid, corners[:-1], corners[1:]).all():
            return True
        spacing = max(grid.resolution, MIN_COLLISION_CHECK_SPACING)
        points = resample_path(corners, spacing)[math.ceil(radius / spacing) :]
        nodes = lattice.find_nearest_nodes(points)
        is_near_obstacle = lattice.clearances.ravel()[nodes] < radius + 2 * lattice.spacing
        radius_in_cells = radius / grid.resolution
        half_window = math.ceil(radius_in_cells)
        for cell in grid.to_cells(points[is_near_obstacle & ~self.traversability.is_driven.ravel()[nodes]]):
            left, top = np.maximum(cell - half_window, 0).astype(int)
            window = grid.cells[top : top + 2 * half_window + 1, left : left + 2 * half_window + 1]
            rows, columns = np.nonzero(window >= OCCUPIED_THRESHOLD)
            if (np.hypot(columns + left + 0.5 - cell[0], rows + top + 0.5 - cell[1]) < radius_in_cells).any():
                return True
        return False

    def _search_paths(self, grid: Grid, config: Config, ground: DrivenGround) -> None:
        """Search from the nearest traversable node in sight, and from the robot's own if that is driven ground."""
        self.traversability = traversability = TraversabilityGrid(grid, config, ground)
        self.lattice = traversability.lattice
        sources = traversability.find_visible_nodes(self._start, config.robot_radius + ESCAPE_DISTANCE)[:1]
        own_node = self.lattice.find_nearest_nodes(self._start)
        if traversability.is_driven.ravel()[own_node]:
            sources = np.union1d(sources, own_node)
        lengths, self._predecessors, _ = self.search_from_nodes(sources)
        self.path_lengths = np.where(traversability.is_traversable.ravel(), lengths, math.inf)

    def _is_beside_free_cell(self) -> bool:
        nodes = self.traversability.find_visible_nodes(self._start, self.lattice.robot_radius + ESCAPE_DISTANCE)
        return bool(self.lattice.has_free_cell.ravel()[nodes].any())

    def _describe_start(self) -> str:
        grid = self.lattice.grid
        column, row = np.floor(grid.to_cells(self._start))
        if not (0 <= row < grid.cells.shape[0] and 0 <= column < grid.cells.shape[1]):
            location = "outside the map"
        elif (occupancy := grid.cells[int(row), int(column)]) < 0:
            location = "in an unknown cell"
        else:
            location = "in an occupied cell" if occupancy >= OCCUPIED_THRESHOLD else "within robot_radius of obstacles"
        return (
            f"the robot is not in the map's free space: it is {location}, and no free position within "
            f"{self.lattice.robot_radius + ESCAPE_DISTANCE:g} m is in line of sight"
        )
