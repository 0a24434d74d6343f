"""The traversability grid: which nodes of a lattice the robot may use, at what cost, and which are still unseen."""

import math
from dataclasses import dataclass, field
from functools import lru_cache, partial

import numpy as np
from scipy import ndimage

from cbsp_ros import limits
from cbsp_ros.config import Config
from cbsp_ros.config.mission import parse_polygon
from cbsp_ros.config.paths import ARRIVAL_DISTANCE
from cbsp_ros.linalg.arrays import BoolArray, FloatArray, IntArray
from cbsp_ros.planning.grid import FREE, OCCUPIED, UNKNOWN, Grid
from cbsp_ros.planning.routing.grid_search import connect_segments
from cbsp_ros.planning.routing.lattice import INFLATION_DISTANCE, Lattice
from cbsp_ros.planning.routing.ray_casting import cast_rays, find_visible_cells, has_line_of_sight

INFLATION_COST = 3.0
"""The extra cost of a metre at the robot's radius from an obstacle, relative to a metre in open space."""
CLEARED_COST = 0.5
"""The extra cost of a metre through unknown cells that are only inferred to be free."""
NARROW_COST = 10.0
"""The cost of a metre of driven ground on which the map leaves less than the robot's radius."""
OCCUPIED_COST = 1e4
"""The cost of a metre of driven ground that the map shows as occupied, which makes it the last resort."""
MAX_UNKNOWN_FRACTION = 0.15
"""The fraction of unknown cells above which free space counts as unseen, with `clearing_range`."""
SPARSE_WINDOW = 1.0
"""Metres along the side of the square over which that fraction is taken."""
_ROUNDING_TOLERANCE = 1e-9
_FRONTIER_STEPS = ((0, 1, 1 << 5), (0, -1, 1 << 3), (1, 0, 1 << 7), (-1, 0, 1 << 1))  # row, column, edge bit

_get_lattice = lru_cache(maxsize=1)(Lattice)


@dataclass(frozen=True, eq=False)
class DrivenGround:
    """Where the robot has been, in the map frame.

    Attributes:
        segments: (n, 2, 2) the x and y of both ends of each straight step that it drove.
        sensor_poses: (m, 3) its sensor's x y yaw at each key frame.
        reached_positions: (k, 2) the goals that it reached, where there may be no key frame.
    """

    segments: FloatArray = field(default_factory=partial(np.zeros, (0, 2, 2)))
    sensor_poses: FloatArray = field(default_factory=partial(np.zeros, (0, 3)))
    reached_positions: FloatArray = field(default_factory=partial(np.zeros, (0, 2)))


class TraversabilityGrid:
    """Combines a map with the ground that the robot has driven. All arrays have the lattice's shape.

    Attributes:
        lattice: The nodes and their clearances.
        is_driven: Whether the robot has driven through a node's block.
        is_traversable: Whether a node is free and has room for the robot. It is free if the map says so, if it is an
            isolated unknown node, if it was driven, or if it is within `clearing_range` of a key frame and in sight.
        cost_factors: The cost of a metre: 1 to 4.5 if the node is traversable, more if it is only driven, else 0.
        edge_masks: Those of the lattice, and the edges along driven ground.
        is_inside: Whether a node is inside `boundary`; all are if there is none.
        is_unseen: Whether a node is unknown and not inferred to be free; or, with `clearing_range`, is beyond that
            range in a region that only a few beams have crossed. Such a node is still traversable.
    """

    def __init__(self, grid: Grid, config: Config, ground: DrivenGround) -> None:
        self._config = config
        self.lattice = lattice = _get_lattice(grid, config.robot_radius, config.planning_resolution)
        blocks = lattice.blocks
        self.edge_masks = lattice.edge_masks.copy()
        self.is_driven = connect_segments(blocks.to_cells(ground.segments), self.edge_masks)

        is_free = lattice.has_free_cell.copy()
        is_unknown = blocks.cells < 0
        is_enclosed = (is_free[:-2, 1:-1] & is_free[2:, 1:-1]) | (is_free[1:-1, :-2] & is_free[1:-1, 2:])
        is_free[1:-1, 1:-1] |= is_unknown[1:-1, 1:-1] & is_enclosed
        is_free |= is_unknown & self.is_driven
        proximity = np.clip(1 - (lattice.clearances - config.robot_radius) / INFLATION_DISTANCE, 0, 1)
        cost_factors = 1 + INFLATION_COST * proximity
        is_sparse = np.zeros(lattice.shape, bool)
        if config.clearing_range:
            is_swept = self._find_swept_nodes(ground)
            is_sparse = self._find_sparse_nodes(is_free & (blocks.cells < OCCUPIED)) & ~is_swept
            is_cleared = is_unknown & ~is_free & lattice.is_in_grid & is_swept
            cost_factors[is_cleared] += CLEARED_COST
            is_free |= is_cleared
        self.is_unseen = (is_unknown & ~is_free) | is_sparse
        self.is_traversable = is_free & lattice.has_clearance
        self.cost_factors = cost_factors * self.is_traversable
        is_only_driven = self.is_driven & ~self.is_traversable
        self.cost_factors[is_only_driven] = np.where(blocks.cells[is_only_driven] > FREE, OCCUPIED_COST, NARROW_COST)

        # Rays need unknown space beyond the lattice. Space outside the boundary counts as seen.
        padding = math.ceil(config.sensor_range / lattice.spacing)
        ray_shape = lattice.shape[0] + 2 * padding, lattice.shape[1] + 2 * padding
        limits.check_limit("path nodes", math.prod(ray_shape), limits.MAX_PATH_NODES)
        inner = slice(padding, -padding), slice(padding, -padding)
        cells = np.full(ray_shape, UNKNOWN, np.int8)
        cells[inner] = np.where(self.is_unseen, UNKNOWN, blocks.cells.clip(FREE))
        self.is_inside = np.ones(lattice.shape, bool)
        if config.boundary:
            is_inside = _rasterize_polygon(
                blocks.to_cells(np.array(parse_polygon(config.boundary))) + padding, ray_shape
            )
            cells[~is_inside & (cells < 0)] = FREE
            self.is_inside = is_inside[inner]
        self._ray_cells = cells
        self._ray_padding = padding

    @property
    def seen_area(self) -> float:
        """Square metres of free space inside the boundary."""
        is_seen = self.is_inside & ~self.is_unseen & (self.lattice.blocks.cells < OCCUPIED)
        return float(np.count_nonzero(is_seen)) * self.lattice.spacing**2

    def find_frontier_nodes(self, is_target: BoolArray) -> tuple[IntArray, FloatArray]:
        """Return the traversable nodes with an edge to a 4-adjacent node of `is_target`, and yaws that face those."""
        column_count = self.lattice.shape[1]
        targets = is_target.ravel()
        nodes = np.flatnonzero(self.is_traversable & ~self.is_driven)
        masks = self.lattice.edge_masks.ravel()[nodes]
        has_target = np.array(
            [
                targets.take(nodes + row_step * column_count + column_step, mode="clip") & (masks & bit > 0)
                for row_step, column_step, bit in _FRONTIER_STEPS
            ]
        )
        is_frontier = has_target.any(axis=0)
        right, left, above, below = has_target[:, is_frontier].astype(int)
        return nodes[is_frontier], np.arctan2(above - below, right - left) + self.lattice.blocks.origin[2]

    def find_visible_nodes(self, point: FloatArray, radius: float) -> IntArray:
        """Return the traversable nodes within `radius` metres and in line of sight of a map point, nearest first."""
        lattice = self.lattice
        row_count, column_count = lattice.shape
        center = lattice.blocks.to_cells(point)
        max_distance = radius / lattice.spacing + math.sqrt(0.5)
        left, top = np.clip(center - max_distance, 0, (column_count, row_count)).astype(int)
        right, bottom = np.clip(center + max_distance + 1, 0, (column_count, row_count)).astype(int)
        rows, columns = np.nonzero(self.is_traversable[top:bottom, left:right])
        nodes = (rows + top) * column_count + columns + left
        positions = lattice.get_positions(nodes)
        distances = np.linalg.norm(positions - point[:2], axis=1) / lattice.spacing
        order = np.argsort(distances)[: (distances <= max_distance).sum()]
        return nodes[order][has_line_of_sight(lattice.grid, point, positions[order])]

    def compute_unseen_areas(self, views: FloatArray, group_indices: IntArray, group_count: int) -> FloatArray:
        """Return the square metres of unseen space inside the boundary that each group of views would observe.

        Args:
            views: (n, 3) sensor poses as x y yaw in the map frame.
            group_indices: (n,) the group of each view, in ascending order.
            group_count: The length of the result.
        """
        config = self._config
        _, unknown_counts = self._sweep_sensor(
            self._ray_cells, self._ray_padding, views, group_indices, config.sensor_range, config.field_of_view
        )
        return np.bincount(group_indices, unknown_counts, group_count) * self.lattice.spacing**2

    def compute_visibility(self, positions: FloatArray, radius: float, nodes: IntArray) -> tuple[BoolArray, FloatArray]:
        """Return what an omnidirectional sensor observes within `radius` metres of `positions` (n, 2 or more).

        Returns:
            Whether it observes each of `nodes`, of shape (n, node_count); and the square metres of unseen space.
        """
        blocks = self.lattice.blocks
        rows, columns = np.divmod(nodes, self.lattice.shape[1])
        padding = self._ray_padding
        cell_indices = (rows + padding) * self._ray_cells.shape[1] + columns + padding
        is_visible, unknown_counts = find_visible_cells(
            self._ray_cells, blocks.to_cells(positions) + padding, radius / blocks.resolution, cell_indices
        )
        return is_visible, unknown_counts * blocks.resolution**2

    def _find_sparse_nodes(self, is_open: BoolArray) -> BoolArray:
        """Return the nodes of `is_open` around which such nodes have more than `MAX_UNKNOWN_FRACTION` unknown."""
        size = 2 * round(SPARSE_WINDOW / self.lattice.spacing / 2) + 1
        excesses = (self.lattice.compute_unknown_fractions() - MAX_UNKNOWN_FRACTION) * is_open
        return np.asarray(is_open & (ndimage.uniform_filter(excesses, size) > _ROUNDING_TOLERANCE))

    def _find_swept_nodes(self, ground: DrivenGround) -> BoolArray:
        """Return the nodes near a key frame or a reached goal that no obstacle hides from it."""
        config = self._config
        lattice = self.lattice
        # Inflated obstacles stop rays at the holes of a wall that is only partly mapped.
        cells = (lattice.clearances < config.robot_radius / 2) * np.int8(OCCUPIED) | lattice.blocks.cells.clip(0)
        max_range = min(config.clearing_range, config.sensor_range)
        goal_range = min(max_range, ARRIVAL_DISTANCE + 2 * lattice.spacing)
        goal_views = np.pad(ground.reached_positions, ((0, 0), (0, 1)))
        is_swept = np.zeros(lattice.shape, bool)
        for views, view_range, field_of_view in (
            (ground.sensor_poses, max_range, config.field_of_view),
            (goal_views, goal_range, math.tau),
        ):
            labels, _ = self._sweep_sensor(cells, 0, views, np.zeros(len(views), np.int64), view_range, field_of_view)
            is_swept |= labels > 0
        return is_swept

    def _sweep_sensor(
        self,
        cells: np.ndarray,
        padding: int,
        views: FloatArray,
        group_indices: IntArray,
        max_range: float,
        field_of_view: float,
    ) -> tuple[np.ndarray, FloatArray]:
        """Return the labels and the counts of `cast_rays` on `cells`: the blocks, with `padding` on each side."""
        blocks = self.lattice.blocks
        max_range /= blocks.resolution
        beam_count = math.ceil(field_of_view * max_range)
        beam_angles = ((np.arange(beam_count) + 0.5) / beam_count - 0.5) * field_of_view
        block_views = np.column_stack([blocks.to_cells(views) + padding, views[:, 2] - blocks.origin[2]])
        labels = np.zeros(cells.shape, np.int32)
        return labels, cast_rays(cells, block_views, group_indices, beam_angles, max_range, labels)[1]


def _rasterize_polygon(vertices: FloatArray, shape: tuple[int, int]) -> BoolArray:
    """Return whether each cell's centre is inside the polygon of `vertices` (k, 2), in cells, by the even-odd rule."""
    row_count, column_count = shape
    starts = vertices[:, None]
    ends = np.roll(starts, 1, axis=0)
    row_centers = np.arange(row_count) + 0.5
    edge_indices, rows = np.nonzero((starts[..., 1] > row_centers) != (ends[..., 1] > row_centers))
    (start_x, start_y), (end_x, end_y) = starts[edge_indices, 0].T, ends[edge_indices, 0].T
    crossings = start_x + (row_centers[rows] - start_y) / (end_y - start_y) * (end_x - start_x)
    toggles = np.zeros((row_count, column_count + 1), bool)
    np.logical_xor.at(toggles, (rows, np.clip(crossings + 0.5, 0, column_count).astype(int)), True)
    return np.logical_xor.accumulate(toggles, axis=1)[:, :-1]
