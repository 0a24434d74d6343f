"""The work of one decision, which runs on the node's worker thread."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from cbsp_ros.execution.negotiation import Announcement
from cbsp_ros.planning.decision import Plan
from cbsp_ros.planning.inputs import PlannerInputs, RoutePlanner, plan_from_inputs
from cbsp_ros.planning.learning import SlamLearner
from cbsp_ros.planning.team import SharedAction


@dataclass(frozen=True, eq=False)
class JobResult:
    """A plan, and what else only the worker thread may compute.

    Attributes:
        plan: The plan.
        learned_values: The learned model of the SLAM system, by parameter name.
        shared_action: The selected action, for the team.
        teammates: The announcements that the plan took into account.
    """

    plan: Plan
    learned_values: dict[str, float] = field(default_factory=dict)
    shared_action: SharedAction | None = None
    teammates: Sequence[Announcement] = ()


def run_planning_job(
    inputs: PlannerInputs, route_planner: RoutePlanner | None, learner: SlamLearner, teammates: Sequence[Announcement]
) -> JobResult:
    """Plan on `inputs`, whose `teammate_actions` are those of `teammates`."""
    plan = plan_from_inputs(inputs, route_planner, learner)
    shared_action = SharedAction.from_decision(plan.decision) if inputs.config.join_team else None
    return JobResult(plan, learner.get_values(), shared_action, teammates)
