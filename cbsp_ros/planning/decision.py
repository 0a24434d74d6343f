"""The planner's result."""

import math
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property, partial

import numpy as np

from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.linalg.arrays import FloatArray
from cbsp_ros.planning.focus import FocusKeys
from cbsp_ros.planning.map_error import MapError
from cbsp_ros.planning.mission import MissionStatus
from cbsp_ros.planning.path_uncertainty import compute_path_sigmas
from cbsp_ros.scoring.batch import ActionBatch

_create_empty_array = partial(np.zeros, 0)


class Status(IntEnum):
    """The status codes of the message `SelectedAction`."""

    WAITING = 0
    SELECTED = 1
    NOTHING_INFORMATIVE = 2
    ALL_REJECTED = 3
    FAILED = 4
    STALE = 5
    INACTIVE = 6


@dataclass(frozen=True, eq=False)
class Decision:
    """The selected candidates, all scores, and the reason if nothing was selected.

    Each array is empty or of shape (candidate_count,), with 0 for a rejected candidate.

    Attributes:
        status: Whether a candidate was selected.
        reason: Explains any status but `SELECTED`, and anything unusual about a selection.
        estimate: The estimate that was planned on.
        candidates: The candidates, if they were scored.
        gains: Information gains in nats; empty if the conservative method did not compute them.
        scores: Values of the objective.
        utilities: Scores minus costs.
        area_values: Nats credited for newly seen area; empty unless paths were generated.
        travel_costs: Nats charged for travel; empty unless paths were generated.
        rejections: Why each candidate was rejected, or "" if it was scored.
        chosen: Indices of the selected candidates, in order of selection.
        chosen_gains: Their true gains in nats, each conditioned on the earlier ones.
        runner_up: Index of the best alternative, if there is one.
        runner_up_gain: Its true gain in nats.
        method: The scoring method that was used.
        objective: The objective; "" if the decision was made before the scoring stage.
        exact: False if the method could have ordered the candidates wrongly.
        seconds: Wall time of the planning call.
    """

    status: Status
    reason: str = ""
    estimate: Estimate | None = None
    candidates: ActionBatch | None = None
    gains: FloatArray = field(default_factory=_create_empty_array)
    scores: FloatArray = field(default_factory=_create_empty_array)
    utilities: FloatArray = field(default_factory=_create_empty_array)
    area_values: FloatArray = field(default_factory=_create_empty_array)
    travel_costs: FloatArray = field(default_factory=_create_empty_array)
    rejections: list[str] = field(default_factory=list)
    chosen: list[int] = field(default_factory=list)
    chosen_gains: list[float] = field(default_factory=list)
    runner_up: int | None = None
    runner_up_gain: float = 0.0
    method: str = ""
    objective: str = ""
    exact: bool = True
    seconds: float = 0.0

    @property
    def action_id(self) -> str:
        """The id of the first selected action, or "" if there is none."""
        return self.candidates.ids[self.chosen[0]] if self.candidates and self.chosen else ""


@dataclass(frozen=True, eq=False)
class Plan:
    """A decision, with the data about its candidates that execution needs.

    Attributes:
        decision: What is published.
        kinds: For each candidate: revisit, frontier, recovery, home, goal, route, stay, supplied, or a custom
            generator's kind.
        goals: Final poses (candidate_count, 7) as x y z qx qy qz qw in the estimate's frame.
        distances: Path lengths in metres; 0 for a supplied action.
        areas: Newly seen areas in square metres.
        focus: The variables that the gains are about.
        preemption_reason: Why the active goal was not selected again; "" if it was, or if there was none.
        mission: The mission's status; None unless paths were generated and scored.
        arrival_sigmas: For the task `navigate`, the major-axis position σ in metres at each route's end; NaN if it
            has no path. Empty for other tasks.
        max_sigmas: Likewise, the largest such σ on the way.
        tour: (k, 2) the x and y of the selected goal, and of the stops that are planned after it.
        map_error_model: What the map errors are computed from; None if `mission` is.
    """

    decision: Decision
    kinds: list[str] = field(default_factory=list)
    goals: FloatArray = field(default_factory=partial(np.zeros, (0, 7)))
    distances: FloatArray = field(default_factory=_create_empty_array)
    areas: FloatArray = field(default_factory=_create_empty_array)
    focus: FocusKeys = None
    preemption_reason: str = ""
    mission: MissionStatus | None = None
    arrival_sigmas: FloatArray = field(default_factory=_create_empty_array)
    max_sigmas: FloatArray = field(default_factory=_create_empty_array)
    tour: FloatArray = field(default_factory=partial(np.zeros, (0, 2)))
    map_error_model: MapError | None = None

    @property
    def map_error(self) -> float:
        """The expected map error in metres before any action; NaN if `mission` is None."""
        return self.map_error_model.current if self.map_error_model else math.nan

    @property
    def robot_sigma(self) -> float:
        """The major-axis position σ of the robot's last key frame in metres; NaN if `mission` is None."""
        return self.map_error_model.robot_sigma if self.map_error_model else math.nan

    @cached_property
    def map_errors(self) -> FloatArray:
        """The map error after each candidate; NaN if it was rejected. The first access costs more than the decision."""
        if not (self.map_error_model and self.decision.candidates):
            return np.zeros(0)
        return self.map_error_model.compute_after(self.decision.candidates)

    @cached_property
    def robot_sigmas(self) -> FloatArray:
        """The robot's σ at the end of each candidate; NaN if it was rejected or supplied. It is as costly."""
        decision = self.decision
        if not (self.map_error_model and decision.candidates and decision.estimate):
            return np.zeros(0)
        indices = np.flatnonzero(
            [kind != "supplied" and not error for kind, error in zip(self.kinds, decision.rejections)]
        )
        sigmas = np.full(len(self.kinds), math.nan)
        path_sigmas = compute_path_sigmas(decision.estimate.belief, decision.candidates.take_actions(indices))
        sigmas[indices] = [row[-1] if len(row) else self.robot_sigma for row in path_sigmas]
        return sigmas


def join_reasons(*reasons: str) -> str:
    """Join the non-empty `reasons` into one `Decision.reason`."""
    return "; ".join(filter(None, reasons))
