import numpy as np
import pytest
from drives import build_mapper

from cbsp_ros.config import Config
from cbsp_ros.exchange.geometry import from_planar
from cbsp_ros.exchange.measurements import MeasurementKind
from cbsp_ros.exchange.specs import ActionSpec, Measurement, Step, linearize_specs
from cbsp_ros.planning.decision import Status
from cbsp_ros.planning.planner import plan_supplied
from cbsp_ros.planning.routes import Goal
from cbsp_ros.planning.selection import SelectionContext

ESTIMATE = build_mapper([(0, 0), (10, 0)]).estimate()


def create_revisit(x, cost=0.0):
    closure = Measurement(MeasurementKind.RELATIVE_POSE, int(ESTIMATE.keys[2 * x]), Step(0), [0.1] * 3)
    return ActionSpec(f"to {x}", [closure], from_planar([[x, 0, 0]]), cost=cost)


def create_active_goal(action_id, x):
    return Goal(action_id, from_planar([x, 0, 0]), "supplied")


def plan_specs(specs, config=None, **context):
    return plan_supplied(ESTIMATE, linearize_specs(ESTIMATE, specs), config or Config(), SelectionContext(**context))


@pytest.mark.parametrize("method", ["auto", "conservative"])
def test_active_goal_wins_within_switch_margin_with_its_true_gain(method):
    specs = [create_revisit(1), create_revisit(5)]
    config = Config(switch_margin=1000, method=method)
    best_id = plan_specs(specs, config).decision.action_id
    active_index = int(best_id == "to 1")
    active_goal = create_active_goal(specs[active_index].id, (1, 5)[active_index])
    result = plan_specs(specs, config, active_goal=active_goal)
    decision = result.decision
    true_gains = plan_specs(specs).decision.gains
    assert (decision.chosen, decision.runner_up) == ([active_index], 1 - active_index)
    assert decision.chosen_gains == pytest.approx([true_gains[active_index]])
    assert decision.runner_up_gain == pytest.approx(true_gains[1 - active_index])
    assert "holding" in decision.reason
    assert result.preemption_reason == ""


def test_active_goal_that_is_best_needs_no_reason():
    result = plan_specs([create_revisit(1), create_revisit(5)], active_goal=create_active_goal("to 1", 1))
    assert (result.decision.action_id, result.decision.reason, result.preemption_reason) == ("to 1", "", "")


@pytest.mark.parametrize(
    ("cost", "active_goal", "expected_text"),
    [
        (0.0, create_active_goal("to 5", 5), "'to 1' is clearly better"),
        (np.nan, create_active_goal("to 5", 5), "cost is not finite"),
        (0.0, create_active_goal("to 7", 7), "no longer a candidate"),
        (0.0, create_active_goal("to 1", 3), "no longer a candidate"),
    ],
)
def test_active_goal_is_preempted_with_reason(cost, active_goal, expected_text):
    result = plan_specs([create_revisit(1), create_revisit(5, cost)], active_goal=active_goal)
    assert result.decision.action_id == "to 1"
    assert expected_text in result.preemption_reason


def test_winner_without_path_has_reason_only_when_executing():
    specs = [ActionSpec("wait", cost=-1.0)]
    assert plan_specs(specs).decision.reason == ""
    assert "no path" in plan_specs(specs, is_executing=True).decision.reason


@pytest.mark.parametrize(
    ("specs", "expected_status", "expected_start"),
    [
        ([create_revisit(1)], Status.SELECTED, "default"),
        ([], Status.WAITING, "there are no candidate actions"),
        ([ActionSpec("wait")], Status.NOTHING_INFORMATIVE, "nothing is informative"),
        ([create_revisit(1, np.inf)], Status.ALL_REJECTED, "every candidate was rejected"),
    ],
)
def test_reason_ends_with_input_errors_for_every_status(specs, expected_status, expected_start):
    decision = plan_specs(specs, default_reason="default", input_errors=["first", "second"]).decision
    assert decision.status == expected_status
    assert decision.reason.startswith(expected_start)
    assert decision.reason.endswith("; first; second")
