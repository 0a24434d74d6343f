"""The last stage of planning: choose the winner and build the decision."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from time import perf_counter

import numpy as np

from cbsp_ros.config import Config
from cbsp_ros.errors import CbspError
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.linalg.arrays import BoolArray, FloatArray
from cbsp_ros.planning.decision import Decision, Plan, Status, join_reasons
from cbsp_ros.planning.focus import FocusKeys, resolve_focus
from cbsp_ros.planning.generation import MissionPaths
from cbsp_ros.planning.mission import Ending, MissionStatus
from cbsp_ros.planning.mission_rules import NO_MAP_REASON
from cbsp_ros.planning.routes import Goal
from cbsp_ros.planning.scoring import select_greedily
from cbsp_ros.scoring.batch import ActionBatch, format_rejection
from cbsp_ros.scoring.focus import Focus
from cbsp_ros.scoring.ranking import Ranking, compute_true_gain, select_best_index

MIN_INFORMATIVE_GAIN = 1e-9
"""Nats below which a gain is rounding error."""


@dataclass(frozen=True)
class SelectionContext:
    """State outside the planner that affects the winner, the reason or the timing of a decision.

    Attributes:
        active_goal: The goal that the robot is driving to. It wins unless another candidate's utility is higher by
            `switch_margin`.
        is_executing: Whether the winner will be driven, so that a winner without a path needs a reason.
        default_reason: The reason of a selection that has none of its own.
        input_errors: Appended to every reason.
        start_time: `perf_counter()` when planning began.
        active_route: For the task `navigate`, the poses (k, 7) of the route that the robot is driving.
    """

    active_goal: Goal | None = None
    is_executing: bool = False
    default_reason: str = ""
    input_errors: Sequence[str] = ()
    start_time: float = field(default_factory=perf_counter)
    active_route: FloatArray | None = None


def select_candidate(
    estimate: Estimate,
    candidates: ActionBatch,
    ranking: Ranking | CbspError,
    config: Config,
    context: SelectionContext,
    paths: MissionPaths | None = None,
) -> Plan:
    """Select the `config.count` candidates with the highest score minus cost, and build the decision.

    Args:
        estimate: The estimate that the candidates are linearised for.
        candidates: Those of `paths` first, then the supplied ones.
        ranking: The result of `score_candidates`.
        config: The planner's settings.
        context: The active goal and the other execution state.
        paths: The generated candidates, or None if all are supplied.
    """
    if isinstance(ranking, CbspError):
        return _build_unscored_plan(estimate, candidates, ranking, config, context)
    try:
        return _Selector(estimate, candidates, ranking, config, context, paths).build_plan()
    except CbspError as error:
        return _build_unscored_plan(estimate, candidates, error, config, context)


def _build_unscored_plan(
    estimate: Estimate, candidates: ActionBatch, error: CbspError, config: Config, context: SelectionContext
) -> Plan:
    focus: FocusKeys = None
    with suppress(CbspError):  # `error` may be about the focus itself
        focus = resolve_focus(estimate, config)
    decision = Decision(
        status=Status.FAILED if len(candidates) else Status.WAITING,
        reason=join_reasons(str(error), *context.input_errors),
        estimate=estimate,
        objective=config.objective,
        seconds=perf_counter() - context.start_time,
    )
    return Plan(decision, focus=focus)


class _Selector:
    """The per-candidate arrays of one selection. Generated candidates come first, then supplied ones."""

    def __init__(
        self,
        estimate: Estimate,
        candidates: ActionBatch,
        ranking: Ranking,
        config: Config,
        context: SelectionContext,
        paths: MissionPaths | None,
    ) -> None:
        self._estimate = estimate
        self._candidates = candidates
        self._ranking = ranking
        self._config = config
        self._context = context
        self._paths = paths
        self._focus_keys = resolve_focus(estimate, config)

        self._rejections = [""] * len(candidates)
        self._is_scored: BoolArray = np.ones(len(candidates), bool)
        for index, error in ranking.errors.items():
            self._rejections[index] = format_rejection(error)
            self._is_scored[index] = False
        self._costs = np.where(self._is_scored, candidates.costs, 0)
        self._utilities = np.where(self._is_scored, ranking.scores - self._costs, 0)
        self._gains = np.zeros(0) if ranking.gains is None else ranking.gains

        generated_kinds = paths.kinds if paths else []
        self._kinds = generated_kinds + ["supplied"] * (len(candidates) - len(generated_kinds))
        self._goals = np.tile(estimate.values[estimate.current_index], (len(candidates), 1))
        self._has_path = np.diff(candidates.waypoint_offsets) > 0
        self._goals[self._has_path] = candidates.waypoints[candidates.waypoint_offsets[1:][self._has_path] - 1]
        if paths:
            self._goals[: len(paths.ids)] = paths.goals  # a rejected path has a goal but no waypoints

    def build_plan(self) -> Plan:
        """Choose the winners and return the plan."""
        chosen, runner_up, preemption_reason, is_held = self._choose_winners()
        mission = None
        map_error = None
        tour = np.zeros((0, 2))
        if self._paths:
            rules = self._paths.rules
            map_error = rules.tour_planner.map_error
            best_index = next(iter(chosen), None)
            mission = rules.get_status("stay" if best_index is None else self._kinds[best_index], map_error.current)
            if best_index is not None and best_index < len(self._paths.ids):
                tour = rules.get_tour(best_index)
        status, reason = self._describe_selection(list(chosen), is_held, mission)
        runner_up_index, runner_up_gain = runner_up or (None, 0.0)
        area_values, travel_costs = self._split_costs()
        decision = Decision(
            status=status,
            reason=join_reasons(reason, *self._context.input_errors),
            estimate=self._estimate,
            candidates=replace(self._candidates, costs=self._costs),
            gains=self._gains,
            scores=self._ranking.scores,
            utilities=self._utilities,
            area_values=area_values,
            travel_costs=travel_costs,
            rejections=self._rejections,
            chosen=list(chosen),
            chosen_gains=list(chosen.values()),
            runner_up=runner_up_index,
            runner_up_gain=runner_up_gain,
            method=self._ranking.method,
            objective=self._config.objective,
            exact=self._ranking.exact,
            seconds=perf_counter() - self._context.start_time,
        )
        distances = self._pad_for_supplied(self._paths.distances if self._paths else np.zeros(0))
        areas = self._pad_for_supplied(self._paths.areas if self._paths else np.zeros(0))
        return Plan(
            decision,
            self._kinds,
            self._goals,
            distances,
            areas,
            self._focus_keys,
            preemption_reason,
            mission,
            tour=tour,
            map_error_model=map_error,
        )

    def _choose_winners(self) -> tuple[dict[int, float], tuple[int, float] | None, str, bool]:
        """Apply every rule that determines the winner.

        Returns:
            The true gain of each winner by its index, in order of selection; the runner-up's index and gain; why the
            active goal lost, if it did; and whether it won only by `switch_margin`.
        """
        config = self._config
        scored_indices = np.flatnonzero(self._is_scored)
        if not len(scored_indices):
            return {}, None, "", False
        utilities = np.where(self._is_scored, self._utilities, -np.inf)
        best_index = select_best_index(utilities)
        chosen = {best_index: self._compute_gain(best_index)}
        runner_up = None

        max_gain = max(chosen[best_index], self._gains.max(initial=0))
        if config.objective == "gain" and max_gain < MIN_INFORMATIVE_GAIN and self._costs[scored_indices].min() >= 0:
            if not (self._paths and self._paths.rules.requires_motion):
                return {}, None, "", False
            chosen = {best_index: 0.0}
        else:
            if len(scored_indices) > 1:
                utilities[best_index] = -np.inf
                second_index = select_best_index(utilities)
                runner_up = second_index, self._compute_gain(second_index)
            if config.count > 1:
                batch = self._candidates.take_actions(scored_indices)
                count = min(config.count, len(scored_indices))
                picks, gains = select_greedily(self._estimate, batch, count, self._focus_keys)
                chosen = dict(zip(scored_indices[picks].tolist(), gains.tolist()))
                best_index = next(iter(chosen))

        if self._context.active_goal is None:
            return chosen, runner_up, "", False
        active_index = self._find_goal_index(self._context.active_goal)
        if active_index is None:
            return chosen, runner_up, "it is no longer a candidate", False
        if active_index == best_index:
            return chosen, runner_up, "", False
        if rejection := self._rejections[active_index]:
            return chosen, runner_up, rejection, False
        switch_margin = (
            self._paths.rules.compute_switch_margin(best_index, active_index) if self._paths else config.switch_margin
        )
        if self._utilities[best_index] > self._utilities[active_index] + switch_margin:
            return chosen, runner_up, f"{self._candidates.ids[best_index]!r} is clearly better", False
        return {active_index: self._compute_gain(active_index)}, (best_index, chosen[best_index]), "", True

    def _describe_selection(
        self, chosen: list[int], is_held: bool, mission: MissionStatus | None
    ) -> tuple[Status, str]:
        """Return the decision's status and reason."""
        mission_reason = mission.reason if mission and mission.reason != NO_MAP_REASON else ""
        if not self._is_scored.any():
            return Status.ALL_REJECTED, f"every candidate was rejected; for example {self._format_rejection(0)}"
        if chosen and self._kinds[chosen[0]] != "stay":
            if is_held:
                return Status.SELECTED, "holding this goal, since no other is clearly better"
            if self._context.is_executing and not self._has_path[chosen[0]]:
                return Status.SELECTED, "this action has no path to drive"
            return Status.SELECTED, join_reasons(self._context.default_reason, mission_reason)

        # The robot stays. What prevents it from moving takes precedence over what the other candidates are worth.
        is_option = ~np.isin(self._kinds, ("stay", "home"))
        rejected_indices = np.flatnonzero(is_option & ~self._is_scored)
        rejection_reason = ""
        if len(rejected_indices):
            rejection_reason = (
                f"{len(rejected_indices)} of {is_option.sum()} candidates were rejected, "
                f"for example {self._format_rejection(rejected_indices[0])}"
            )
        reason = mission_reason or rejection_reason
        is_done = mission is not None and mission.ending == Ending.DONE
        done_reason = "the mission is done: no frontier is left" if is_done else ""
        if chosen:
            if self._context.is_executing:
                return Status.SELECTED, mission_reason or join_reasons(
                    "no goal is worth its travel cost", reason, done_reason
                )
            return Status.SELECTED, join_reasons(self._context.default_reason, mission_reason)
        if not reason:
            return Status.NOTHING_INFORMATIVE, join_reasons("nothing is informative: every gain is zero", done_reason)
        if len(rejected_indices) and not self._is_scored[is_option].any():
            return Status.ALL_REJECTED, reason
        return Status.NOTHING_INFORMATIVE, mission_reason or f"nothing that can be done is informative: {reason}"

    def _format_rejection(self, index: int) -> str:
        return f"{self._candidates.ids[index]!r}: {self._rejections[index]}"

    def _find_goal_index(self, goal: Goal) -> int | None:
        """Return the index of the candidate with the goal's id, unless it is a supplied one whose end has moved."""
        if goal.id not in self._candidates.ids:
            return None
        index = self._candidates.ids.index(goal.id)
        has_moved = np.linalg.norm(self._goals[index, :3] - goal.pose[:3]) > self._config.goal_tolerance
        return None if has_moved and goal.kind == "supplied" else index

    def _compute_gain(self, index: int) -> float:
        if self._ranking.gains is not None:
            return float(self._ranking.gains[index])
        return compute_true_gain(self._estimate.belief, self._candidates, self._ranking, index, self._focus)

    @cached_property
    def _focus(self) -> Focus | None:
        return Focus.from_keys(self._estimate.belief, self._focus_keys)

    def _split_costs(self) -> tuple[FloatArray, FloatArray]:
        """Return the area values and travel costs. A supplied action's whole cost counts as travel."""
        if self._paths is None:
            return np.zeros(0), np.zeros(0)
        area_values = self._pad_for_supplied(self._paths.area_values)
        travel_costs = np.concatenate([self._paths.travel_costs, self._costs[len(self._paths.ids) :]])
        return np.where(self._is_scored, area_values, 0), np.where(self._is_scored, travel_costs, 0)

    def _pad_for_supplied(self, generated_values: FloatArray) -> FloatArray:
        return np.concatenate([generated_values, np.zeros(len(self._candidates) - len(generated_values))])
