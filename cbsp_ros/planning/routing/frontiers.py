"""The frontiers between free and unseen space, and the goals from which to observe them."""

import math
from functools import cached_property

import numpy as np
from scipy import ndimage
from scipy.spatial.distance import cdist

from cbsp_ros.config import Config
from cbsp_ros.config.mission import parse_polygon
from cbsp_ros.config.paths import ARRIVAL_DISTANCE
from cbsp_ros.linalg.arrays import BoolArray, FloatArray, IntArray
from cbsp_ros.planning.grid import FREE, OCCUPIED
from cbsp_ros.planning.mission import MissionState, count_nearby
from cbsp_ros.planning.routing.grid_router import GridRouter
from cbsp_ros.planning.routing.grid_search import run_dijkstra, trace_path
from cbsp_ros.planning.routing.lattice import INFLATION_DISTANCE, compute_clearances
from cbsp_ros.planning.routing.ray_casting import has_line_of_sight

SEGMENT_LENGTH = 3.0
"""Metres of frontier that share one goal."""
MAX_GAP_LENGTH = 1.5
"""Metres of blocked path to a frontier beyond which the map's error is not a plausible cause."""
MAX_GAP_INSPECTIONS = 2
"""Goals within `INSPECTION_RADIUS` of a blocked gap after which it counts as closed."""
INSPECTION_RADIUS = 1.5
"""Metres from a gap or a frontier within which a goal observes it."""
APPROACH_WEIGHT = 3.0
"""The cost of a metre between a frontier and a boundary that the robot has not entered, in metres of path."""
NEARBY_GAP_DISTANCE = 5.0
"""Metres of path within which a narrow gap is inspected at once, which saves coming back for it."""
MAX_HOLE_LENGTH = 0.6
"""Metres of connected frontier up to which it is more likely a hole in a wall's outline than a door."""
MAX_HOLE_DISTANCE = 8.0
"""Metres of path beyond which such a hole is not worth a tight budget."""
MIN_RECOVERY_AREA = 3.0
"""Square metres that must be unseen behind a blocked gap for a tight budget to pay for returning to it."""
_SHIFT_COST = 0.4  # metres of clearance that a goal must gain for each metre that it moves
_BLOCKED_COST = 15.0  # of a metre, in the search for the most plausible way to an unreachable frontier
_OCCUPIED_COST = 60.0
_ALL_EDGES = 0b111101111


class Frontiers:
    """The frontiers that would show `min_frontier_area`, by what the robot can do about them.

    A view is a pose as x y yaw in the map frame. Each is at least `config.min_goal_distance` from `robot_positions`.
    A frontier that remains beside a reached goal is ignored, and so is one that drift has drawn inside a wall.

    Args:
        router: The paths from the robot.
        config: The planner's settings.
        robot_positions: (2, 2) the robot's live position and that of its last key frame.
        blacklist: (n, 2) goals that failed recently.
        mission: Gives the goals that were reached, and all failures.

    Attributes:
        views: (n, 3) one view for each segment of frontier that can be reached now, nearest first.
        areas: (n,) the square metres that each would show.
        skipped_count: The number of distant holes in a wall that have no view, since the budget is tight.
        nodes: The lattice nodes of all frontiers, however small.
    """

    def __init__(
        self,
        router: GridRouter,
        config: Config,
        robot_positions: FloatArray,
        blacklist: FloatArray,
        mission: MissionState,
    ) -> None:
        self._router = router
        self._config = config
        self._robot_positions = robot_positions
        self._blacklist = blacklist
        self._mission = mission

        traversability = router.traversability
        is_reachable = np.isfinite(router.path_lengths)
        has_entered = not config.boundary or is_reachable[traversability.is_inside.ravel()].any()
        is_target = traversability.is_unseen & traversability.is_inside if has_entered else traversability.is_unseen
        nodes, yaws = traversability.find_frontier_nodes(is_target)
        views = np.column_stack([router.lattice.get_positions(nodes), yaws])
        is_new = ~self._is_visited(views) & ~_is_inside_wall(router, nodes)
        self.nodes = nodes = nodes[is_new]
        views = views[is_new]

        priorities = router.path_lengths[nodes]
        if not has_entered:
            priorities = priorities + APPROACH_WEIGHT * _compute_polygon_distances(views, config.boundary)
        is_near = self._is_near_robot(views)
        labels = _label_components(router.lattice.shape, nodes)
        segments = self._select_segments(nodes, labels, priorities, is_near)
        if has_entered:
            areas = traversability.compute_unseen_areas(views[segments], np.arange(len(segments)), len(segments))
        else:
            areas = np.full(len(segments), config.min_frontier_area)
        segments = segments[areas >= config.min_frontier_area]
        areas = areas[areas >= config.min_frontier_area]

        is_movable = is_reachable[nodes] & ~is_near
        if config.frontier_standoff and has_entered and is_movable[segments].any():
            segments, areas = self._move_from_walls(nodes, views, is_movable, segments, areas)

        for index in segments[is_near[segments] & is_reachable[nodes[segments]]]:
            views[index] = self._find_substitute_view(views[index])
        views = views[segments]
        has_view = is_reachable[nodes[segments]] & np.isfinite(views[:, 0])
        is_abandoned = has_view & mission.is_abandoned(views, config.shun_radius)
        is_blacklisted = has_view & ~is_abandoned & self._is_blacklisted(views)
        is_available = has_view & ~is_abandoned & ~is_blacklisted
        is_tight = has_entered and config.is_budget_tight(mission.distance)
        is_hole = np.bincount(labels)[labels[segments]] <= round(MAX_HOLE_LENGTH / router.lattice.spacing)
        is_skipped = is_available & is_hole & is_tight & (router.path_lengths[nodes[segments]] > MAX_HOLE_DISTANCE)
        self.skipped_count = int(is_skipped.sum())
        indices = np.flatnonzero(is_available & ~is_skipped)[: None if has_entered else 1]
        self.views = views[indices]
        self.areas = areas[indices]
        self._blacklisted_count = int(is_blacklisted.sum())
        self._abandoned_nodes = nodes[segments[is_abandoned]]
        self._unreachable_nodes = nodes[segments[~has_view]]
        self._recoverable_nodes = nodes[segments[~has_view & (areas >= is_tight * MIN_RECOVERY_AREA)]]
        self._has_entered = has_entered

    @cached_property
    def targets(self) -> tuple[FloatArray, FloatArray]:
        """The views (n, 3) to drive to, nearest first, and the area that each would show; NaN for a gap.

        They are `views` and the views of narrow gaps nearby; or, if there are no `views`, `recovery_views`.
        """
        if not len(self.views):
            return self.recovery_views, np.full(len(self.recovery_views), math.nan)
        positions = self._router.lattice.get_positions(self._unreachable_nodes)
        is_nearby = count_nearby(positions, self._robot_positions[:1], NEARBY_GAP_DISTANCE) > 0
        gap_views = self._find_gap_views(self._unreachable_nodes[is_nearby], only_narrow=True)
        gap_lengths = self._router.compute_distances(gap_views)
        is_due = (gap_lengths <= NEARBY_GAP_DISTANCE) & ~self._is_blacklisted(gap_views)
        views = np.concatenate([self.views, gap_views[is_due]])
        order = np.argsort(self._router.compute_distances(views), kind="stable")
        return views[order], np.append(self.areas, np.full(is_due.sum(), math.nan))[order]

    @property
    def recovery_views(self) -> FloatArray:
        """(n, 3) views of the gaps that seem to block the way to the other frontiers, nearest first."""
        return self._gap_views[~self._is_blacklisted(self._gap_views)]

    @cached_property
    def wall_distances(self) -> FloatArray:
        """Metres from each lattice node to the nearest obstacle, up to `frontier_standoff` times `sensor_range`."""
        lattice = self._router.lattice
        standoff = self._config.frontier_standoff * self._config.sensor_range
        return compute_clearances(lattice.blocks.cells, standoff / lattice.spacing).ravel() * lattice.spacing

    def count_blacklisted(self) -> int:
        """Return the number of views that are omitted only until the blacklist expires."""
        return self._blacklisted_count + len(self._gap_views) - len(self.recovery_views)

    def describe_unreachable(self) -> str:
        """Return which frontiers cannot be reached and why, or "" if there are none."""
        descriptions = [] if self._has_entered or len(self.views) else ["no path leads inside the boundary"]
        for nodes, cause in (
            (self._unreachable_nodes, "no gap on the way is wide enough for robot_radius"),
            (self._abandoned_nodes, "driving there failed repeatedly"),
        ):
            if len(nodes):
                x, y = self._router.lattice.get_positions(nodes[:1])[0]
                count = "1 frontier is left," if len(nodes) == 1 else f"{len(nodes)} frontiers are left, one"
                descriptions.append(f"{count} at {x:.1f}, {y:.1f}: {cause}")
        return "; ".join(descriptions)

    @cached_property
    def _gap_views(self) -> FloatArray:
        return self._find_gap_views(self._recoverable_nodes, only_narrow=False)

    def _find_gap_views(self, end_nodes: IntArray, only_narrow: bool) -> FloatArray:
        """Return for each of `end_nodes` a view of the first blocked node on the least blocked path to it.

        With `only_narrow`, that path must be known and open, and blocked only by a lack of clearance.
        """
        router = self._router
        if router.start_error or not len(end_nodes):
            return np.zeros((0, 3))
        lattice = router.lattice
        cost_factors = router.traversability.cost_factors.copy()
        is_blocked = ~router.traversability.is_traversable
        cost_factors[is_blocked] = np.where(lattice.blocks.cells[is_blocked] == OCCUPIED, _OCCUPIED_COST, _BLOCKED_COST)
        edge_masks = np.full(lattice.shape, _ALL_EDGES, np.uint16)
        start_nodes = np.array([router.path_lengths.argmin()])
        lengths, predecessors, _ = run_dijkstra(cost_factors * lattice.is_in_grid, edge_masks, start_nodes)

        views = np.zeros((0, 3))
        attempts = np.concatenate([self._mission.reached_positions, self._mission.failed_positions])
        for end_node in end_nodes[np.argsort(lengths[end_nodes])].tolist():
            path = trace_path(predecessors, end_node)
            reachable_indices = np.flatnonzero(np.isfinite(router.path_lengths[path[:-1]]))
            if not len(reachable_indices):
                continue
            path = path[reachable_indices[-1] :]
            if is_blocked.ravel()[path].sum() * lattice.spacing > MAX_GAP_LENGTH:
                continue
            if only_narrow and not (lattice.has_free_cell.ravel()[path] & (lattice.clearances.ravel()[path] > 0)).all():
                continue
            position, gap = lattice.get_positions(path[:2])
            if count_nearby(gap[None], attempts, INSPECTION_RADIUS)[0] >= MAX_GAP_INSPECTIONS:
                continue
            view = _face_target(position, gap)[None]
            if (self._is_near_robot(view) | self._is_visited(view))[0]:
                view = self._find_substitute_view(view[0])[None]
            if np.isfinite(view).all() and not count_nearby(view, views, ARRIVAL_DISTANCE)[0]:
                views = np.concatenate([views, view])
        return views

    def _select_segments(
        self, nodes: IntArray, labels: IntArray, priorities: FloatArray, is_near: BoolArray
    ) -> IntArray:
        """Return the index of the best node in each part of the frontier, by ascending priority.

        The parts are the connected components of `labels`, divided by square tiles. Nodes near the robot count only in
        a component that has no others.
        """
        lattice = self._router.lattice
        tile_size = max(round(SEGMENT_LENGTH / lattice.spacing), 1)
        rows, columns = np.divmod(nodes, lattice.shape[1])
        tile_indices = np.where(is_near, 0, rows // tile_size * lattice.shape[1] + columns // tile_size)
        indices = np.flatnonzero(~is_near | ~np.isin(labels, labels[~is_near]))
        indices = indices[np.argsort(priorities[indices], kind="stable")]
        _, first_indices = np.unique((labels * math.prod(lattice.shape) + tile_indices)[indices], return_index=True)
        return indices[np.sort(first_indices)]

    def _move_from_walls(
        self, nodes: IntArray, views: FloatArray, is_movable: BoolArray, segments: IntArray, areas: FloatArray
    ) -> tuple[IntArray, FloatArray]:
        """Move each segment's node to a frontier node in its sight that is farther from walls; drop the duplicates.

        Beside a wall, half of the sensor's range is wasted.
        """
        lattice = self._router.lattice
        standoff = self._config.frontier_standoff * self._config.sensor_range
        clearances = self.wall_distances[nodes]
        shifts = cdist(views[segments, :2], views[:, :2])
        benefits = clearances - clearances[segments, None] - _SHIFT_COST * shifts
        is_option = (benefits > 0) & (shifts <= standoff) & is_movable & is_movable[segments, None]
        rows, columns = np.nonzero(is_option)
        is_option[rows, columns] = has_line_of_sight(lattice.blocks, views[segments[rows]], views[columns])
        moved = np.where(is_option.any(axis=1), (benefits * is_option).argmax(axis=1), segments)
        is_close = (cdist(views[moved, :2], views[moved, :2]) < ARRIVAL_DISTANCE) & is_movable[moved]
        is_kept = ~np.tril(is_close, -1).any(axis=1)
        return moved[is_kept], areas[is_kept]

    def _find_substitute_view(self, view: FloatArray) -> FloatArray:
        """Return the nearest valid view of the position of one that is too near the robot; NaN if there is none."""
        router = self._router
        max_length = router.compute_distances(view[None])[0] + self._config.min_goal_distance + INSPECTION_RADIUS
        positions = router.lattice.get_positions(np.flatnonzero(router.path_lengths < max_length))
        distances = np.linalg.norm(positions - view[:2], axis=1)
        is_valid = distances <= self._config.min_goal_distance + ARRIVAL_DISTANCE
        positions = positions[is_valid][np.argsort(distances[is_valid], kind="stable")]
        is_valid = ~self._is_near_robot(positions) & ~self._is_visited(positions)
        is_valid &= has_line_of_sight(router.lattice.grid, view, positions)
        return _face_target(positions[is_valid.argmax()], view[:2]) if is_valid.any() else np.full(3, math.nan)

    def _is_near_robot(self, points: FloatArray) -> BoolArray:
        return count_nearby(points, self._robot_positions, self._config.min_goal_distance) > 0

    def _is_visited(self, points: FloatArray) -> BoolArray:
        radius = max(ARRIVAL_DISTANCE, self._router.lattice.spacing)
        return count_nearby(points, self._mission.reached_positions, radius) > 0

    def _is_blacklisted(self, points: FloatArray) -> BoolArray:
        return count_nearby(points, self._blacklist, self._config.shun_radius) > 0


def _label_components(shape: tuple[int, int], nodes: IntArray) -> IntArray:
    """Return the label of each node's 8-connected component among `nodes`, on a lattice of `shape`."""
    is_included = np.zeros(shape, bool)
    is_included.ravel()[nodes] = True
    return np.asarray(ndimage.label(is_included, np.ones((3, 3)))[0].ravel()[nodes], np.int64)


def _is_inside_wall(router: GridRouter, nodes: IntArray) -> BoolArray:
    """Return whether each of `nodes` is in a thin strip of free space that no opening connects to the robot's.

    Drift leaves such a strip behind a wall that was mapped at two positions. Space that was observed through a door
    which drift has closed extends farther from the walls.
    """
    lattice = router.lattice
    labels, label_count = ndimage.label((lattice.blocks.cells == FREE) | router.traversability.is_traversable)
    labels = labels.ravel()
    is_wide = lattice.clearances.ravel() >= lattice.robot_radius + INFLATION_DISTANCE
    is_plausible = np.zeros(label_count + 1, bool)
    is_plausible[labels[is_wide | np.isfinite(router.path_lengths)]] = True
    return np.asarray(~is_plausible[labels[nodes]])


def _face_target(position: FloatArray, target: FloatArray) -> FloatArray:
    dx, dy = target - position
    return np.append(position, math.atan2(dy, dx))


def _compute_polygon_distances(points: FloatArray, polygon: str) -> FloatArray:
    """Return the metres from each of `points` (n, 2 or more) to the nearest edge of a `boundary`."""
    vertices = np.array(parse_polygon(polygon))
    edges = np.roll(vertices, -1, axis=0) - vertices
    offsets = points[:, None, :2] - vertices
    fractions = np.clip((offsets * edges).sum(axis=2) / np.maximum((edges**2).sum(axis=1), np.finfo(float).tiny), 0, 1)
    return np.linalg.norm(offsets - fractions[..., None] * edges, axis=2).min(axis=1)
