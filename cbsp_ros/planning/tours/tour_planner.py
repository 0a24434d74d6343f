"""Plan the rest of a mission as one tour, of which only the first leg is driven."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from cbsp_ros.errors import CbspError
from cbsp_ros.linalg.arrays import BoolArray, FloatArray, IntArray
from cbsp_ros.linalg.threads import limit_blas_threads
from cbsp_ros.planning.generators import create_revisit_goal, is_omnidirectional, is_revisit_allowed
from cbsp_ros.planning.map_error import WEIGHT_CELL_SIZE, MapError
from cbsp_ros.planning.routes import Goal, resample_path
from cbsp_ros.planning.routing.grid_router import GridRouter
from cbsp_ros.planning.routing.site_graph import SiteGraph
from cbsp_ros.planning.scene import Scene
from cbsp_ros.planning.tours.error_model import TourErrorModel, select_anchor_rows
from cbsp_ros.planning.tours.ordering import order_stops, shorten_orders
from cbsp_ros.planning.tours.viewpoints import Viewpoints

BUDGET_FACTOR = 1.05
"""The ratio of driven to planned metres that `distance_budget` allows for."""
HOME_RESERVE = 1.0
"""Metres of `distance_budget` that are kept for corrections on the way home."""
ODOMETRY_RESERVE_SIGMAS = 2.0
"""Standard deviations of the odometer's error that are kept in reserve."""
AREA_VALUE = 0.07
"""Metres that a square metre of newly seen area is worth. It is small, since all of it will be seen in any order."""
SCARCE_AREA_VALUE = 0.5
"""The same if the budget cannot cover every frontier, so that large areas come first."""
MIN_VIEWPOINT_TOUR_RATIO = 0.6
"""The length of a tour of viewpoints, at best, over that of the tour of their frontiers."""
CLEARANCE_VALUE = 0.75
"""Metres that a metre between a goal and the nearest wall is worth, since a wall wastes the sensor's range."""
MAX_VIEWPOINT_GOALS = 3
"""The number of viewpoints that are proposed."""
REVISIT_STANDOFF = 0.5
"""The fraction of `closure_range` by which a revisit stops short of its pose."""
ERROR_ELASTICITY = 10.0
"""While exploring, 1% more distance must lower the squared map error at the end by this many percent."""
MAX_ERROR_COST = 8.0
"""Metres by which the map error may change a tour's cost while exploring, since long tours rarely go as planned."""
MAX_DETOUR_GOALS = 3
"""The number of detours that are proposed while exploring."""
COMPARED_DETOURS = 6
"""The number of useful detours of which the best is inserted into a tour."""
MAX_EVALUATED_DETOURS = 24
"""The number of most promising detours that are evaluated to find those."""
DETOUR_OVERHEAD = 2.0
"""Metres added to the length of a detour when it is compared with others, for the stop and the turn."""
MIN_GAIN_PER_METRE = 1e-4
"""The relative reduction of the squared map error that a metre of detour must bring to be planned at all."""
MAX_PLANNED_DETOURS = 12
"""The number of detours planned ahead to spend a budget."""
MAX_TARGET_DETOURS = 48
"""The number of detours within which a target must be reached."""
MAX_TARGET_PASSES = 3.0
"""A target is unreachable if it needs more driving than this many passes through every visited cell."""
MIN_TARGET_DISTANCE = 50.0
"""Metres that may be driven for a target in any case."""
_LENGTH_MARGIN = 1.25  # the largest ratio of a candidate's length to that on the site graph


class TourPlanner:
    """Orders the frontiers, and with a target or a budget inserts the detours that lower the final map error.

    A stop is an index into: the robot, the other anchors of the error model, the frontiers, and home.

    Attributes:
        available_distance: Metres of path that may still be planned within `distance_budget`; infinite without one.
        uses_map_error: Whether this is an accuracy mission, the robot can move, and the graph can be factorised.
    """

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        config = self._config = scene.config
        self.uses_map_error = False
        if config.is_accuracy_mission and not (isinstance(scene.router, GridRouter) and scene.router.start_error):
            with suppress(CbspError):  # scoring reports it
                self.uses_map_error = math.isfinite(self.map_error.current)
        self.available_distance = math.inf
        if config.distance_budget:
            odometer_sigma = config.odometry_sigma * math.sqrt(config.distance_budget)
            reserve = ODOMETRY_RESERVE_SIGMAS * odometer_sigma + HOME_RESERVE * config.return_home
            self.available_distance = (config.distance_budget - scene.mission.distance - reserve) / BUDGET_FACTOR

    @cached_property
    def map_error(self) -> MapError:
        """The exact map error of the scene's estimate."""
        return MapError(self._scene.estimate)

    @property
    def is_target_met(self) -> bool:
        """Whether there is a target, and the map error is within it."""
        return bool(self._config.target_map_error) and self.map_error.current <= self._config.target_map_error

    @property
    def is_target_unreachable(self) -> bool:
        """Whether no tour of a reasonable length meets the target, whatever the budget."""
        return self._refinement[1]

    @property
    def is_target_predicted(self) -> bool:
        """Whether the way home is predicted to meet the target."""
        if not self.uses_map_error:
            return False
        with limit_blas_threads():
            ratio = self._evaluate_tour([0, *self._home_stops])
        return self.map_error.current * math.sqrt(ratio) <= self._config.target_map_error

    @property
    def has_frontier_tour(self) -> bool:
        """Whether `plan_exploration` can be used."""
        return self._config.max_tour_frontiers > 1 and len(self._frontiers) > 0

    @property
    def area_value(self) -> float:
        """Metres that a square metre of newly seen area is worth in an accuracy mission."""
        min_length = MIN_VIEWPOINT_TOUR_RATIO * self._frontier_length if self.has_frontier_tour else -math.inf
        return SCARCE_AREA_VALUE if min_length > self.available_distance else AREA_VALUE

    @property
    def has_refinement(self) -> bool:
        """Whether a revisit brings the target nearer or makes use of the budget, once nothing is left to explore."""
        return len(self._refinement[0]) > 1 + len(self._home_stops)

    def propose_viewpoints(self) -> list[Goal]:
        """Return the viewpoints with which the cheapest tours of an accuracy mission begin."""
        viewpoints = self._viewpoints
        if viewpoints is None:
            return []
        nearest = np.arange(len(self._frontiers))[: self._config.max_frontiers]
        positions = viewpoints.sample_positions(np.append(nearest, self._frontier_tour[1] - len(self._anchor_rows)))
        is_observed, areas = viewpoints.predict_observations(positions)
        is_useful = is_observed.any(axis=1) & (areas >= self._config.min_frontier_area)
        if not is_useful.any():
            return []
        positions = positions[is_useful]
        distances = self._site_graph.compute_distances_from(positions)
        tours = self._order_unobserved_frontiers(distances, is_observed[is_useful])
        costs = distances[:, 0] + self._compute_tour_costs(positions, distances, tours)
        best_indices = np.argsort(costs - self.area_value * areas[is_useful])[:MAX_VIEWPOINT_GOALS]
        goals = [
            Goal(f"viewpoint at {point[0]:.1f}, {point[1]:.1f}", point, "frontier") for point in positions[best_indices]
        ]
        return list({goal.id: goal for goal in goals}.values())

    def propose_revisits(self) -> list[Goal]:
        """Return the revisits with which a tour of an accuracy mission may begin."""
        if not self.uses_map_error:
            return []
        lengths = self._distances[0, self._frontier_stops] + self._end_distances
        anchors = self._find_due_detours() if self.has_frontier_tour and self._error_price else []
        if not (_LENGTH_MARGIN * lengths < self.available_distance).any() and self.has_refinement:
            anchors = list(dict.fromkeys([self._refinement[0][1], *anchors]))
        return [self._create_revisit_goal(row) for row in self._anchor_rows[anchors]]

    def plan_exploration(self, goals: FloatArray) -> tuple[FloatArray, list[FloatArray]]:
        """Plan the tour through all frontiers after each of `goals` (n, 7).

        Returns:
            Each tour's cost in metres: its length, plus the price of the map error at its end. And its stops (k, 2).
        """
        goal_distances = self._site_graph.compute_distances_from(goals)
        if self._viewpoints:
            tours = self._order_unobserved_frontiers(goal_distances, self._viewpoints.predict_observations(goals)[0])
        else:
            tours = self._order_frontiers(goal_distances)
        costs = self._compute_tour_costs(goals, goal_distances, tours)
        if self._error_price:
            anchor_distances = self._distances[:, : len(self._anchor_rows)]
            ratios = []
            with limit_blas_threads():
                for row, tour in zip(goal_distances, tours, strict=True):
                    rows = np.vstack([anchor_distances[0], row[: len(self._anchor_rows)], anchor_distances[tour]])
                    leg_lengths = np.r_[row[0], row[tour[:1]], self._get_leg_lengths(tour)]
                    ratios.append(self._model.compute_ratio(rows, leg_lengths))
            log_ratios = np.log(np.maximum(ratios, np.finfo(float).eps))
            shortest_index = (costs + goal_distances[:, 0]).argmin()
            error_costs = self._error_price * (log_ratios - log_ratios[shortest_index])
            error_costs = error_costs.clip(-MAX_ERROR_COST, MAX_ERROR_COST)
            costs += error_costs - error_costs.min()
        return costs, [self._stops[tour, :2] for tour in tours]

    def plan_refinement(self, goals: FloatArray) -> tuple[FloatArray, list[FloatArray]]:
        """Return the length and the stops (k, 2) of the refinement tour after each of `goals` (n, 7)."""
        tour = self._refinement[0][1:]
        lengths = self._site_graph.compute_distances_from(goals)[:, tour[0]] + self._get_leg_lengths(tour).sum()
        return lengths, [self._stops[tour, :2]] * len(goals)

    @cached_property
    def _anchor_rows(self) -> IntArray:
        scene = self._scene
        return select_anchor_rows(scene) if self.uses_map_error else np.array([scene.current_row])

    @cached_property
    def _frontiers(self) -> FloatArray:
        """(n, 3) x, y and area: the nearest `max_frontiers`, and others spread out, to `max_tour_frontiers`."""
        frontiers = self._scene.frontiers
        if frontiers is None:
            return np.zeros((0, 3))
        views, areas = frontiers.targets
        points = np.column_stack([views[:, :2], np.nan_to_num(areas)])
        if len(points) <= self._config.max_tour_frontiers:
            return points
        indices = list(range(min(self._config.max_frontiers, self._config.max_tour_frontiers)))
        gaps = np.linalg.norm(points[:, None, :2] - points[indices, :2], axis=2).min(axis=1)
        while len(indices) < self._config.max_tour_frontiers:
            indices.append(int(gaps.argmax()))
            gaps = np.minimum(gaps, np.linalg.norm(points[:, :2] - points[indices[-1], :2], axis=1))
        return points[indices]

    @cached_property
    def _frontier_stops(self) -> IntArray:
        return len(self._anchor_rows) + np.arange(len(self._frontiers))

    @cached_property
    def _frontier_distances(self) -> FloatArray:
        """Metres of path between the frontiers."""
        return self._distances[np.ix_(self._frontier_stops, self._frontier_stops)]

    @cached_property
    def _end_distances(self) -> FloatArray:
        """Metres from each frontier to home; zeros if the robot is not to return."""
        return np.asarray(self._distances[self._frontier_stops][:, self._home_stops].sum(axis=1))

    @cached_property
    def _viewpoints(self) -> Viewpoints | None:
        """None unless an accuracy mission is exploring, with a sensor that needs no heading."""
        is_used = self.uses_map_error and self.has_frontier_tour and is_omnidirectional(self._config)
        return Viewpoints(self._scene, self._frontiers) if is_used else None

    @cached_property
    def _home_stops(self) -> list[int]:
        """The last stop of every tour, if there is one."""
        scene = self._scene
        is_reachable = self._config.return_home and scene.router.find_path(scene.home_goal_pose[:3]) is not None
        return [len(self._anchor_rows) + len(self._frontiers)] if is_reachable else []

    @cached_property
    def _stops(self) -> FloatArray:
        scene = self._scene
        frontiers = np.column_stack([self._frontiers[:, :2], np.full(len(self._frontiers), scene.robot_pose[2])])
        anchors = scene.base_poses[self._anchor_rows[1:], :3]
        return np.vstack(
            [scene.robot_pose[:3], anchors, frontiers, *[scene.home_goal_pose[:3]] * len(self._home_stops)]
        )

    @cached_property
    def _site_graph(self) -> SiteGraph:
        return SiteGraph(self._scene.router, self._stops, has_straight_entries=self.uses_map_error)

    @property
    def _distances(self) -> FloatArray:
        return self._site_graph.distances

    @cached_property
    def _model(self) -> TourErrorModel:
        return TourErrorModel(self._scene, self.map_error, self._anchor_rows, self._frontiers)

    @cached_property
    def _frontier_tour(self) -> list[int]:
        return [0, *self._order_frontiers(self._distances[:1])[0]]

    @property
    def _frontier_length(self) -> float:
        return float(self._get_leg_lengths(self._frontier_tour).sum())

    @cached_property
    def _error_price(self) -> float:
        """Metres that a unit of the logarithm of the final squared map error is worth while exploring."""
        if not self.uses_map_error:
            return 0.0
        length = self._frontier_length
        if length >= self.available_distance:
            return 0.0
        price = (self._scene.mission.distance + length) / ERROR_ELASTICITY
        if target := self._config.target_map_error:
            price *= min(self.map_error.current / target, 1) ** 2
        return float(price)

    @cached_property
    def _refinement(self) -> tuple[list[int], bool]:
        """The tour that follows exploration, and whether the target is unreachable."""
        target = self._config.target_map_error
        direct_tour = [0, *self._home_stops]
        if self.is_target_met or not self.uses_map_error:
            return direct_tour, False
        if target and self._scene.mission.unreachable_target == target:
            return direct_tour, True
        with limit_blas_threads():
            if not target:
                return self._insert_detours(self.available_distance, 0.0, MAX_PLANNED_DETOURS)[0], False
            target_ratio = (target / self.map_error.current) ** 2
            visited_length = self.map_error.weights.sum() * WEIGHT_CELL_SIZE
            max_length = max(MAX_TARGET_PASSES * visited_length, MIN_TARGET_DISTANCE)
            max_length += self._get_leg_lengths(direct_tour).sum()
            tour, ratio = self._insert_detours(
                min(max_length, self.available_distance), target_ratio, MAX_TARGET_DETOURS
            )
        # The search may stop before `max_length`. Information grows about in proportion to the distance.
        length = max(self._get_leg_lengths(tour).sum(), DETOUR_OVERHEAD)
        final_ratio = ratio / (ratio + (1 - ratio) * max(max_length / length, 1))
        if final_ratio > target_ratio and self.available_distance > max_length:
            return direct_tour, True
        return tour, False

    def _find_due_detours(self) -> list[int]:
        """Return the best anchors for a detour that is cheaper on the way to the first frontier than on a later leg."""
        with limit_blas_threads():
            rates, extra_lengths = self._rate_detours(self._frontier_tour)
        is_due = (rates[0] > 0) & (rates.argmax(axis=0) == 0)
        is_due &= extra_lengths[0] <= MAX_ERROR_COST + 2 * self._config.closure_range
        return list(np.argsort(-rates[0] * is_due)[: min(is_due.sum(), MAX_DETOUR_GOALS)])

    def _insert_detours(self, max_length: float, target_ratio: float, max_count: int) -> tuple[list[int], float]:
        """Greedily insert the detour with the highest gain per metre, and return the tour and its error ratio."""
        tour = [0, *self._home_stops]
        ratio = self._evaluate_tour(tour)
        for _ in range(max_count):
            if ratio <= target_ratio:
                break
            rates, extra_lengths = self._rate_detours(tour)
            rates[extra_lengths > max_length - self._get_leg_lengths(tour).sum()] = 0
            options = []
            for index in np.argsort(-rates, axis=None)[: min(np.count_nonzero(rates > 0), MAX_EVALUATED_DETOURS)]:
                leg, anchor = divmod(int(index), rates.shape[1])
                new_tour = [*tour[: leg + 1], anchor, *tour[leg + 1 :]]
                new_ratio = self._evaluate_tour(new_tour)
                rate = (1 - max(new_ratio, target_ratio) / ratio) / (extra_lengths[leg, anchor] + DETOUR_OVERHEAD)
                if rate >= MIN_GAIN_PER_METRE or new_ratio <= target_ratio:
                    options.append((rate, new_tour, new_ratio))
                if len(options) == COMPARED_DETOURS:
                    break
            if not options:
                break
            _, tour, ratio = max(options)
        return tour, ratio

    def _rate_detours(self, tour: list[int]) -> tuple[FloatArray, FloatArray]:
        """Return the approximate gain per metre, and the extra metres, of each anchor (columns) after each stop."""
        anchor_count = len(self._anchor_rows)
        anchor_distances = self._distances[tour, :anchor_count]
        leg_lengths = self._get_leg_lengths(tour)
        pair_distances = self._distances[:anchor_count, :anchor_count].copy()
        gains = self._model.estimate_detour_gains(anchor_distances, leg_lengths, pair_distances)
        extra_lengths = anchor_distances.copy()
        extra_lengths[:-1] += anchor_distances[1:] - leg_lengths[:, None]
        rates = gains / (np.maximum(extra_lengths, 0) + DETOUR_OVERHEAD) * self._is_allowed
        is_apart = anchor_distances >= self._config.closure_range  # a nearer anchor is passed without a detour
        rates *= is_apart
        rates[:-1] *= is_apart[1:]
        rates[0] *= self._is_allowed_first
        if self._home_stops:
            rates[-1] = 0
        return rates, extra_lengths

    @cached_property
    def _is_allowed(self) -> BoolArray:
        """Whether each anchor may be a stop."""
        return is_revisit_allowed(self._scene, self._stops[: len(self._anchor_rows)], is_next=False)

    @cached_property
    def _is_allowed_first(self) -> BoolArray:
        return is_revisit_allowed(self._scene, self._stops[: len(self._anchor_rows)])

    def _evaluate_tour(self, tour: list[int]) -> float:
        return self._model.compute_ratio(self._distances[tour, : len(self._anchor_rows)], self._get_leg_lengths(tour))

    def _create_revisit_goal(self, row: int) -> Goal:
        """Return the goal for one of the scene's poses; short of it, if closures depend on distance alone."""
        scene = self._scene
        config = self._config
        goal = create_revisit_goal(scene, row)
        corners = scene.router.find_path(goal.pose[:3])
        standoff = REVISIT_STANDOFF * config.closure_range
        if corners is None or config.closure_chain_length or not (standoff and is_omnidirectional(config)):
            return goal
        points = resample_path(np.vstack([scene.robot_pose[:3], corners])[::-1], standoff)
        point = np.append(points[:2][-1], goal.pose[2])[None]
        is_valid = is_revisit_allowed(scene, point)[0] and np.isfinite(scene.router.compute_distances(point)[0])
        return replace(goal, pose=point[0]) if is_valid else goal

    def _order_frontiers(self, start_distances: FloatArray) -> list[list[int]]:
        """Return the stops after each start, given its metres (n, stop_count) to every stop."""
        stops = self._frontier_stops
        orders = order_stops(self._frontier_distances, start_distances[:, stops], self._end_distances)
        return [[*stops[order].tolist(), *self._home_stops] for order in orders]

    def _order_unobserved_frontiers(self, start_distances: FloatArray, is_observed: BoolArray) -> list[list[int]]:
        """Like `_order_frontiers`, without those of `is_observed` (n, frontier_count), and faster for many starts."""
        stops = self._frontier_stops
        nearest = start_distances[:, stops[: len(self._nearest_orders)]].argmin(axis=1)
        orders = [order[~row[order]] for order, row in zip(self._nearest_orders[nearest], is_observed, strict=True)]
        orders = shorten_orders(self._frontier_distances, start_distances[:, stops], self._end_distances, orders)
        return [[*stops[order].tolist(), *self._home_stops] for order in orders]

    @cached_property
    def _nearest_orders(self) -> IntArray:
        """The order of all frontiers after each of the nearest `max_frontiers`."""
        distances = self._frontier_distances
        return order_stops(distances, distances[: self._config.max_frontiers], self._end_distances)

    def _compute_tour_costs(self, starts: FloatArray, distances: FloatArray, tours: list[list[int]]) -> FloatArray:
        """Return the length of each of `tours`, given `distances` from its start, less the start's clearance value."""
        lengths = np.array(
            [row[tour[:1]].sum() + self._get_leg_lengths(tour).sum() for row, tour in zip(distances, tours)]
        )
        if self._viewpoints:
            lengths -= CLEARANCE_VALUE * self._viewpoints.get_clearances(starts)
        return lengths

    def _get_leg_lengths(self, tour: list[int]) -> FloatArray:
        stops = np.array(tour, int)
        return self._distances[stops[:-1], stops[1:]]
