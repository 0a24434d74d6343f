"""Search for the shortest route whose position σ on arrival is within a bound.

A route is the shortest path through a sequence of via points. Routes are ordered by how far their σ exceeds the
bound, and then by length, so the same search finds the lowest σ if no route meets the bound.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from cbsp_ros.linalg.arrays import FloatArray
from cbsp_ros.planning.generation import MIN_SEGMENT_LENGTH
from cbsp_ros.planning.routes import compute_arc_lengths, resample_path
from cbsp_ros.planning.routing.grid_router import GridRouter
from cbsp_ros.planning.scene import Scene

type Point = tuple[float, ...]

VIA_POINTS_PER_GROUP = 12
"""The number of via points at landmarks, at old poses, and in the remaining free space."""
MIN_VIA_SEPARATION = 2.0
"""Metres between two via points of one group."""
MIN_ROUTE_SEPARATION = 4.0
"""Metres by which a via point must be from all those of a better route for the two routes to count as different."""
MAX_VIA_COUNT = 3
"""Via points on one route."""
BEAM_WIDTH = 2
"""The number of routes over the bound into which another via point is inserted."""
REFINEMENT_STAGES = ((3, (2.0, 1.0)), (2, (0.5, 0.25)))
"""For each stage: how many of the best routes are refined, and the metres by which their via points are moved."""
MAX_MOVES_PER_STEP = 6
_BATCH_SIZE = 8
_MIN_IMPROVEMENT = 0.01  # of σ, so that a route over the bound does not grow for negligible gains
_MOVES = np.array([(x, y, 0) for x in range(-2, 3) for y in range(-2, 3) if math.gcd(x, y) == 1], float)


@dataclass(frozen=True, eq=False)
class ViaRoute:
    """A route from the robot.

    Attributes:
        via_points: Positions x y z that it passes, in order.
        corners: Its polyline after the robot's position, of shape (k, 3).
        length: In metres.
    """

    via_points: tuple[Point, ...]
    corners: FloatArray
    length: float


class RouteSearch:
    """The routes to one reachable `goal`, a position x y z.

    Args:
        scene: Gives the router and `max_position_sigma`.
        goal: The end of every route.
        compute_sigmas: Returns the σ on arrival, in metres, for each of some polylines from the robot.
    """

    def __init__(
        self, scene: Scene, goal: FloatArray, compute_sigmas: Callable[[Sequence[FloatArray]], FloatArray]
    ) -> None:
        self._scene = scene
        self._start: Point = tuple(scene.robot_pose[:3].tolist())
        self._goal: Point = tuple(goal.tolist())
        self._compute_sigmas = compute_sigmas
        self._bound = scene.config.max_position_sigma
        self._routers = {self._start: scene.router, self._goal: scene.router.start_from(goal)}
        self._legs: dict[tuple[Point, Point], FloatArray | None] = {}
        self._sigmas: dict[tuple[Point, ...], float] = {}

    def find_routes(self, max_count: int) -> list[ViaRoute]:
        """Return up to `max_count` routes through different via points, best first: those within the bound, if any."""
        sites = self._choose_via_points()
        parents = self._build_routes([()])
        routes: list[ViaRoute] = []
        max_length = math.inf  # that of the shortest route within the bound
        for via_count in range(1, MAX_VIA_COUNT + 1):
            self._add_routers(point for parent in parents for point in parent.via_points)
            children = self._build_routes(
                (*parent.via_points[:index], site, *parent.via_points[index:])
                for parent in parents
                for site in self._remove_passed_points(sites, parent)
                for index in range(via_count)
            )
            children = [route for route in children if route.length < max_length]
            children = self._evaluate_shortest(children, feasible_count=len(children))
            routes += children
            max_length = min((route.length for route in routes if not self._get_excess(route)), default=math.inf)
            parents = sorted((route for route in children if route.length < max_length), key=self._get_sort_key)
            del parents[BEAM_WIDTH:]

        for route_count, steps in REFINEMENT_STAGES:
            routes += [self._refine_route(route, steps) for route in self._select_distinct(routes, route_count)]
        return self._select_distinct(routes, max_count)

    def _select_distinct(self, routes: list[ViaRoute], max_count: int) -> list[ViaRoute]:
        """Return the best routes whose via points are far from each other's: those within the bound, if any."""
        routes = [route for route in routes if not self._get_excess(route)] or routes
        selected: list[ViaRoute] = []
        for route in sorted(routes, key=self._get_sort_key):
            gaps = (cdist(route.via_points, other.via_points).min(axis=1).max() for other in selected)
            if len(selected) < max_count and all(gap > MIN_ROUTE_SEPARATION for gap in gaps):
                selected.append(route)
        return selected

    def _choose_via_points(self) -> list[Point]:
        """Return reachable positions near landmarks, at old poses, and spread over the free space."""
        scene = self._scene
        router = scene.router
        groups = [scene.base_poses[:, :3]]
        if isinstance(router, GridRouter):
            nodes = router.lattice.get_positions(np.flatnonzero(np.isfinite(router.path_lengths)))
            free_points = np.column_stack([nodes, np.full(len(nodes), self._start[2])])
            groups.append(free_points[:: 1 + len(free_points) // 4000])
        else:
            free_points = groups[0][np.isfinite(router.compute_distances(groups[0]))]
        landmarks = scene.estimate.values[scene.estimate.landmark_indices, :3]
        points = []
        for group in (landmarks, *groups):
            for point in self._sample_points(group):
                points.append(tuple(free_points[np.square(free_points - point).sum(axis=1).argmin()].tolist()))
        return list(dict.fromkeys(points))

    def _sample_points(self, points: FloatArray) -> list[FloatArray]:
        """Sample the farthest points, weighted so that they are denser where the detour through them is short."""
        lengths = np.linalg.norm(points - self._start, axis=1) + np.linalg.norm(points - self._goal, axis=1)
        weights = (lengths + MIN_VIA_SEPARATION) ** -3
        gaps = np.full(len(points), np.ptp(points, axis=0).sum() + 2 * MIN_VIA_SEPARATION if len(points) else 0)
        samples: list[FloatArray] = []
        while len(samples) < VIA_POINTS_PER_GROUP and gaps.max(initial=0) > MIN_VIA_SEPARATION:
            samples.append(points[np.argmax(weights * gaps * (gaps > MIN_VIA_SEPARATION))])
            gaps = np.minimum(gaps, np.linalg.norm(points - samples[-1], axis=1))
        return samples

    def _remove_passed_points(self, points: list[Point], route: ViaRoute) -> list[Point]:
        """Return the `points` that `route` does not pass closely already."""
        samples = resample_path(np.vstack([self._start, route.corners]), MIN_VIA_SEPARATION / 4)
        distances, _ = KDTree(samples).query(np.reshape(points, (-1, 3))[:, :2])
        return list(itertools.compress(points, distances > MIN_VIA_SEPARATION / 4))

    def _refine_route(self, route: ViaRoute, steps: Sequence[float]) -> ViaRoute:
        """Move one via point at a time by a pattern search, for as long as that improves the route."""
        for step in steps:
            for index in range(len(route.via_points)):
                self._add_routers(route.via_points[max(index - 1, 0) : index] + route.via_points[index + 1 :][:1])
                for _ in range(MAX_MOVES_PER_STEP):
                    improved = self._move_via_point(route, index, step)
                    if improved is None:
                        break
                    route = improved
        return route

    def _move_via_point(self, route: ViaRoute, index: int, step: float) -> ViaRoute | None:
        via_points = route.via_points
        excess = self._get_excess(route)
        moves = _MOVES[np.abs(_MOVES).sum(axis=1) == 1] * 2 if excess else _MOVES
        points = (np.array(via_points[index]) + moves * step / 2).round(6).tolist()
        neighbors = self._build_routes((*via_points[:index], tuple(p), *via_points[index + 1 :]) for p in points)
        if not excess:
            neighbors = [neighbor for neighbor in neighbors if neighbor.length < route.length - step / 100]
        best = min(self._evaluate_shortest(neighbors, feasible_count=1), key=self._get_sort_key, default=None)
        max_excess = max(excess - _MIN_IMPROVEMENT * self._sigmas[via_points], 0)
        return best if best and self._get_excess(best) <= max_excess else None

    def _evaluate_shortest(self, routes: list[ViaRoute], feasible_count: int) -> list[ViaRoute]:
        """Compute σ for `routes`, shortest first, until `feasible_count` are within the bound; return those done."""
        evaluated: list[ViaRoute] = []
        for batch in itertools.batched(sorted(routes, key=lambda route: route.length), _BATCH_SIZE):
            if pending := [route for route in batch if route.via_points not in self._sigmas]:
                sigmas = self._compute_sigmas([route.corners for route in pending])
                self._sigmas.update(zip((route.via_points for route in pending), sigmas.tolist()))
            evaluated += [route for route in batch if math.isfinite(self._sigmas[route.via_points])]
            if sum(not self._get_excess(route) for route in evaluated) >= feasible_count:
                break
        return evaluated

    def _get_excess(self, route: ViaRoute) -> float:
        return max(self._sigmas[route.via_points] - self._bound, 0)

    def _get_sort_key(self, route: ViaRoute) -> tuple[float, float]:
        """Above the bound, σ counts in intervals of `_MIN_IMPROVEMENT`, within which the shorter route is better."""
        excess_ratio = self._get_excess(route) / self._bound
        return math.ceil(math.log1p(excess_ratio) / _MIN_IMPROVEMENT), route.length

    def _add_routers(self, points: Iterable[Point]) -> None:
        for point in points:
            if point not in self._routers:
                self._routers[point] = self._scene.router.start_from(np.array(point))

    def _build_routes(self, via_sequences: Iterable[tuple[Point, ...]]) -> list[ViaRoute]:
        """Return the routes that can be driven. One end of each leg must have a router."""
        routes = []
        for via_points in dict.fromkeys(via_sequences):
            legs = [self._find_leg(*ends) for ends in itertools.pairwise((self._start, *via_points, self._goal))]
            if all(leg is not None for leg in legs):
                polyline = np.vstack([self._start, *(leg for leg in legs if leg is not None)])
                arc_lengths = compute_arc_lengths(polyline)
                if arc_lengths[-1] > MIN_SEGMENT_LENGTH or not via_points:
                    routes.append(
                        ViaRoute(
                            via_points, polyline[1:][np.diff(arc_lengths) > MIN_SEGMENT_LENGTH], float(arc_lengths[-1])
                        )
                    )
        return routes

    def _find_leg(self, start: Point, end: Point) -> FloatArray | None:
        """Return the polyline (k, 3) between two points. That of a via point is its nearest node."""
        if (start, end) not in self._legs:
            source, target = (start, end) if start in self._routers else (end, start)
            router = self._routers[source]
            leg = router.find_path(np.array(target))
            if leg is not None:
                origin = source if source == self._start else router.find_path(np.array(source))
                leg = np.vstack([np.atleast_2d(np.asarray(origin))[-1], leg])
                leg = leg if source == start else leg[::-1]
                leg = straighten_path(self._scene, leg, np.array(end) if end == self._goal else None)
            self._legs[start, end] = leg
        return self._legs[start, end]


def straighten_path(scene: Scene, polyline: FloatArray, goal: FloatArray | None = None) -> FloatArray:
    """Return `polyline` (k, 3) with fewer corners, and ending at `goal` if its last node is just beside that."""
    router = scene.router
    if not isinstance(router, GridRouter):
        return polyline
    if goal is not None and 0 < math.dist(polyline[-1, :2], goal[:2]) <= 2 * router.lattice.spacing:
        extended = router.straighten_path(np.vstack([polyline, np.append(goal[:2], polyline[-1, 2])]))
        if not np.allclose(extended[-2], polyline[-1]):
            return extended
    return router.straighten_path(polyline)
