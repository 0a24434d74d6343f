"""The rules of a mission: which candidates it permits, what each leaves to be driven, and how it ends."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from cbsp_ros.config.paths import ARRIVAL_DISTANCE
from cbsp_ros.config.settings import split_names
from cbsp_ros.errors import CbspError
from cbsp_ros.linalg.arrays import BoolArray, FloatArray
from cbsp_ros.planning.decision import join_reasons
from cbsp_ros.planning.mission import Ending, MissionStatus, Phase, count_nearby
from cbsp_ros.planning.routing.grid_router import GridRouter
from cbsp_ros.planning.scene import Scene
from cbsp_ros.planning.tours.tour_planner import TourPlanner

MISSION_METRE_COST = 1.0
"""Nats for a metre in an accuracy mission: so many that the tour decides, and the gain only breaks ties."""
MISSION_SWITCH_MARGIN = 8.0
"""Nats by which a goal must be better to replace the active one while an accuracy mission explores."""
TOUR_COST_TOLERANCE = 0.1
"""The fraction of its cost by which a tour must be better, beyond the margin, to replace the active one."""
HOME_TOLERANCE = 0.3
"""Metres of path from home within which the robot is there."""
NO_MAP_REASON = "there is no map, so it is unknown what is left to explore"

_EXPLORATION_KINDS = ("frontier", "recovery")
_PHASES_BY_KIND = {"frontier": Phase.EXPLORING, "recovery": Phase.RECOVERING, "home": Phase.RETURNING}


class MissionRules:
    """Applies the mission of a scene to its generated candidates.

    Args:
        scene: The planning inputs.
        tour_planner: The scene's tours.
        kinds: The kind of each candidate.
        goals: (path_count, 7) the end of each path.
        distances: (path_count,) its length in metres.
        areas: (path_count,) the square metres that it would see.
        rejections: Why each path cannot be driven, or "".

    Attributes:
        tour_planner: As given.
        rejections: The same, with those that the mission adds.
        area_values: (path_count,) nats for the area that each path would see.
        travel_costs: (path_count,) nats for each path and for the tour after it.
        requires_motion: Whether a path must be selected even if it has no gain.
    """

    def __init__(
        self,
        scene: Scene,
        tour_planner: TourPlanner,
        kinds: Sequence[str],
        goals: FloatArray,
        distances: FloatArray,
        areas: FloatArray,
        rejections: Sequence[str],
    ) -> None:
        config = scene.config
        self.tour_planner = tour_planner
        self.rejections = list(rejections)
        self.area_values = config.area_value * areas
        self._switch_margin = config.switch_margin
        self.requires_motion = False
        self._scene = scene
        self._kinds = np.array(kinds, str)
        self._goals = goals
        self._distances = distances
        self._areas = areas
        self._tours: dict[int, FloatArray] = {}

        is_home = self._is_kind("home")
        self._has_way_home = self._has_valid("home")
        self._home_error = "" if self._has_way_home or not is_home.any() else rejections[int(is_home.argmax())]
        self._reject_observed_frontiers()
        self._is_budget_spent = self._apply_budget()
        self._is_exploring = self._has_valid(*_EXPLORATION_KINDS)
        self._waiting_reason = "" if self._is_exploring else self._find_waiting_reason(goals[is_home])

        if self._is_exploring and (config.finish_exploring or tour_planner.uses_map_error):
            self.travel_costs = self._require_exploration()
        elif tour_planner.uses_map_error and tour_planner.has_refinement and self._has_valid("revisit"):
            self.travel_costs = self._require_refinement()
        else:
            self.travel_costs = self._permit_ending()

    def compute_switch_margin(self, index: int, active_index: int) -> float:
        """Return the nats by which the candidate `index` must be better to replace the active goal.

        While the robot must explore, a larger area does not count, since all of it will be seen; and a tour's length
        changes with every map.
        """
        if not self.requires_motion or max(index, active_index) >= len(self._kinds):
            return self._switch_margin
        area_advantage = max(self.area_values[index] - self.area_values[active_index], 0)
        return float(self._switch_margin + area_advantage + TOUR_COST_TOLERANCE * self.travel_costs[index])

    def get_tour(self, index: int) -> FloatArray:
        """Return the x and y (k, 2) of a candidate's goal and of the stops that are planned after it."""
        stops = np.vstack([self._goals[index, :2], self._tours.get(index, np.zeros((0, 2)))])
        is_distinct = np.linalg.norm(np.diff(stops, axis=0), axis=1) > HOME_TOLERANCE
        return stops[np.append(self._kinds[index] != "stay", is_distinct)]

    def get_status(self, kind: str, map_error: float = math.nan) -> MissionStatus:
        """Return the status if a candidate of `kind` is selected; "stay" if none is."""
        ending = Ending.NONE
        reason = ""
        if kind == "stay" and self._waiting_reason:
            phase = Phase.RECOVERING
            reason = self._waiting_reason
        elif kind in ("stay", "home"):
            phase = _PHASES_BY_KIND.get(kind, Phase.FINISHED)
            ending, reason = self._determine_ending()
        else:
            phase = _PHASES_BY_KIND.get(kind, Phase.EXPLORING if self._is_exploring else Phase.REFINING)
        scene = self._scene
        area = scene.router.traversability.seen_area if isinstance(scene.router, GridRouter) else 0.0
        target = scene.config.target_map_error
        return MissionStatus(phase, ending, reason, map_error, scene.mission.distance, area, target)

    def _require_exploration(self) -> FloatArray:
        """Reject the candidates that end the mission, and return the costs with the tour of the frontiers."""
        config = self._scene.config
        self._reject(self._is_kind("stay", "home"), "there is a frontier left to explore (finish_exploring)")
        self.requires_motion = True
        if self.tour_planner.has_frontier_tour:
            lengths = self._add_tours(self.tour_planner.plan_exploration)
        else:
            frontiers = self._goals[self._is_kind(*_EXPLORATION_KINDS) & self._is_valid()]
            lengths = self._distances + self._scene.router.compute_distances_to_nearest(self._goals, frontiers)
        if not self.tour_planner.uses_map_error:
            return config.detour_factor * config.travel_cost * lengths
        self.area_values = MISSION_METRE_COST * self.tour_planner.area_value * self._areas
        self._switch_margin = MISSION_SWITCH_MARGIN
        return MISSION_METRE_COST * lengths

    def _require_refinement(self) -> FloatArray:
        """Reject the candidates that end the mission, and return the costs with the tour of the revisits."""
        has_target = self._scene.config.target_map_error
        reason = "the map error is above target_map_error" if has_target else "distance_budget is not spent"
        self._reject(self._is_kind("stay", "home"), reason)
        self.requires_motion = True
        self._switch_margin = math.inf  # many tours are about equally good, so another wins at each small move
        return MISSION_METRE_COST * self._add_tours(self.tour_planner.plan_refinement)

    def _permit_ending(self) -> FloatArray:
        """Leave the choice between staying, or going home, and any other goal to the weights; return the costs."""
        is_home = self._is_kind("home")
        is_stay = self._is_kind("stay")
        if self.tour_planner.uses_map_error or self._is_target_met():
            self._reject(self._is_kind("revisit"), "the mission needs no further revisit")
        lengths = self._distances + self._home_distances
        if self._waiting_reason or (self._has_way_home and self._has_arrived(int(is_home.argmax()))):
            self._reject(is_home, self._waiting_reason or "the robot is at home")
            lengths[is_stay] = 0
        elif self._has_way_home:
            self._reject(is_stay, "the robot is not at home (return_home)")
            self.requires_motion = True
        return self._scene.config.travel_cost * lengths

    def _add_tours(self, plan_tours: Callable[[FloatArray], tuple[FloatArray, list[FloatArray]]]) -> FloatArray:
        """Plan a tour after each valid candidate, and return the metres of each path plus its tour's cost."""
        indices = np.flatnonzero(self._is_valid())
        costs, tours = plan_tours(self._goals[indices])
        self._tours = dict(zip(indices.tolist(), tours, strict=True))
        return self._distances + np.bincount(indices, costs, len(self._distances))

    @cached_property
    def _home_distances(self) -> FloatArray:
        """Metres from each goal to home; zeros if the robot is not to return."""
        if not self._has_way_home:
            return np.zeros(len(self._distances))
        is_home = self._is_kind("home")
        distances = self._scene.router.compute_distances_to_nearest(self._goals, self._goals[is_home])
        # A goal on the way home must not seem cheaper than home itself because of the lattice's rounding.
        min_distances = self._distances[is_home][0] + HOME_TOLERANCE - self._distances
        return np.asarray(np.maximum(distances, min_distances) * ~is_home)

    def _reject_observed_frontiers(self) -> None:
        """Reject a goal, such as the active one, whose frontier has been observed since it was proposed."""
        config = self._scene.config
        is_observed = self._is_kind("frontier") & self._is_valid() & (self._areas < config.min_frontier_area)
        if is_observed.any() and (frontiers := self._scene.frontiers):
            is_observed &= count_nearby(self._goals, frontiers.views[:, :2], ARRIVAL_DISTANCE) == 0
            self._reject(is_observed, "its frontier has been observed: less than min_frontier_area is left there")

    def _has_valid(self, *kinds: str) -> bool:
        return bool((self._is_kind(*kinds) & self._is_valid()).any())

    def _is_target_met(self) -> bool:
        try:
            return self.tour_planner.is_target_met
        except CbspError:  # scoring reports it
            return False

    def _has_arrived(self, home_index: int) -> bool:
        """Return whether the robot is at home, or near it and the executor has reported its arrival."""
        last_arrival = self._scene.mission.reached_positions[-1:]
        is_reported = count_nearby(self._goals[[home_index]], last_arrival, HOME_TOLERANCE)[0] > 0
        return bool(self._distances[home_index] <= (2 * ARRIVAL_DISTANCE if is_reported else HOME_TOLERANCE))

    def _apply_budget(self) -> bool:
        """Reject the paths that `distance_budget` does not cover, and return whether one of them would explore."""
        config = self._scene.config
        if not config.distance_budget:
            return False
        is_too_long = self._distances + self._home_distances > self.tour_planner.available_distance
        is_too_long &= self._is_valid() & ~self._is_kind("stay", "home")
        remaining = max(config.distance_budget - self._scene.mission.distance, 0)
        way_home = ", with the way home," if config.return_home else ""
        self._reject(is_too_long, f"it{way_home} exceeds the {remaining:.1f} m that are left of distance_budget")
        return bool((is_too_long & self._is_kind(*_EXPLORATION_KINDS)).any())

    def _find_waiting_reason(self, home_poses: FloatArray) -> str:
        """Return why the mission can neither go on nor end now, or ""."""
        scene = self._scene
        config = scene.config
        if isinstance(scene.router, GridRouter) and scene.router.start_error:
            return scene.router.start_error
        if "frontier" in split_names(config.generators) and not self._is_budget_spent:
            if scene.frontiers is None:
                return NO_MAP_REASON
            if count := scene.frontiers.count_blacklisted():
                return f"waiting to retry the blacklisted frontier goals ({count}), which failed recently"
        is_retried = ~scene.mission.is_abandoned(home_poses, config.shun_radius)
        if (is_retried & (count_nearby(home_poses, scene.blacklist, config.shun_radius) > 0)).any():
            return "waiting to retry the way home, which failed recently"
        return ""

    def _determine_ending(self) -> tuple[Ending, str]:
        """Return how the mission ends if nothing more is explored. The reason names everything that is left."""
        config = self._scene.config
        frontiers = self._scene.frontiers
        endings: dict[Ending, str] = {}
        if self._home_error:
            endings[Ending.HOME_UNREACHABLE] = f"the robot cannot return home: {self._home_error}"
        if frontiers and (count := len(frontiers.views) + frontiers.skipped_count or len(frontiers.recovery_views)):
            if (self._is_budget_spent or frontiers.skipped_count) and not self._is_exploring:
                endings[Ending.BUDGET_SPENT] = (
                    f"distance_budget ({config.distance_budget:g} m) is too small for the frontiers left ({count})"
                )
            else:
                endings[Ending.STOPPED] = f"none of the reachable frontiers ({count}) was selected"
        if config.target_map_error and not self._is_target_met() and (shortfall := self._describe_shortfall()):
            ending, reason = shortfall
            endings[ending] = join_reasons(endings.get(ending, ""), reason)
        if frontiers and (description := frontiers.describe_unreachable()):
            endings[Ending.AREA_UNREACHABLE] = description
        return next(iter(endings), Ending.DONE), join_reasons(*endings.values())

    def _describe_shortfall(self) -> tuple[Ending, str] | None:
        """Return why the target will not be met, or None if the way home is predicted to meet it."""
        config = self._scene.config
        tour_planner = self.tour_planner
        shortfall = f"the map error is {tour_planner.map_error.current:.3g} m, above target_map_error"
        shortfall += f" ({config.target_map_error:g} m), and"
        if tour_planner.is_target_unreachable:
            return Ending.TARGET_UNREACHABLE, f"{shortfall} no loop closures that are predicted would reach it"
        if tour_planner.is_target_predicted and self._has_valid("home"):
            return None
        if config.distance_budget and (tour_planner.uses_map_error or self._is_budget_spent):
            return Ending.BUDGET_SPENT, f"{shortfall} distance_budget ({config.distance_budget:g} m) is spent"
        return Ending.STOPPED, f"{shortfall} no revisit was selected"

    def _is_kind(self, *kinds: str) -> BoolArray:
        return np.isin(self._kinds, kinds)

    def _is_valid(self) -> BoolArray:
        return np.array([not rejection for rejection in self.rejections], bool)

    def _reject(self, mask: BoolArray, reason: str) -> None:
        for index in np.flatnonzero(mask).tolist():
            self.rejections[index] = self.rejections[index] or reason
