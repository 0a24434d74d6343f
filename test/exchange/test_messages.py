"""Real messages, through real serialisation, valid and mutated."""

import os
from array import array

import gtsam
import numpy as np
import pytest
from graphs import RandomGraph, create_diagonal_noise
from gtsam.symbol_shorthand import L, X

pytest.importorskip("rclpy")
from rclpy.serialization import deserialize_message, serialize_message

from cbsp_ros import Action, Belief, CbspError, msg, rank
from cbsp_ros.config import Config
from cbsp_ros.exchange import messages
from cbsp_ros.exchange.candidates import linearize_candidates
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.exchange.geometry import from_planar
from cbsp_ros.exchange.measurements import MeasurementKind
from cbsp_ros.exchange.specs import ActionSpec, Measurement, Step, linearize_specs
from cbsp_ros.exchange.variables import VariableKind
from cbsp_ros.msg import CandidateActions, CandidateScores, FactorGraphEstimate, SelectedAction
from cbsp_ros.planning.decision import Status
from cbsp_ros.planning.messages import encode_candidate_scores, encode_selected_action
from cbsp_ros.planning.planner import decide_among_candidates
from cbsp_ros.ros.common.messages import fill_message


def round_trip_message(message):
    return deserialize_message(serialize_message(message), type(message))


def build_example(spatial=False, pose_count=30):
    problem = RandomGraph(7, spatial, pose_count, closure_count=pose_count // 3, landmark_count=2)
    problem.graph.add(problem.create_prior(X(3), create_diagonal_noise(0, *[1] * (problem.dim - 1))))
    estimate = Estimate.from_graph(problem.graph, problem.values, stream_id=2**64 - 1, revision=4)
    actions = problem.create_actions()
    specs = [
        ActionSpec("look", [Measurement(MeasurementKind.RANGE, None, L(1), covariance=[0.01])], cost=0.5),
        ActionSpec(
            "go",
            [Measurement(MeasurementKind.RELATIVE_POSE, X(1), Step(1), [0.1] * problem.dim)],
            from_planar([[1, 2, 3], [4, 5, 6]]),
        ),
    ]
    batch = linearize_candidates(estimate, problem.values, actions)
    candidates = messages.encode_candidates(batch, estimate, specs, "map")
    message_pair = (
        fill_message(FactorGraphEstimate(), messages.encode_estimate(estimate)),
        fill_message(CandidateActions(), candidates),
    )
    return problem, actions, specs, message_pair


def decide_from_messages(estimate_message, candidates_message, **settings):
    estimate = messages.decode_estimate(estimate_message)
    return decide_among_candidates(
        estimate, messages.decode_candidates(candidates_message).linearize_actions(estimate), Config(**settings)
    )


@pytest.mark.parametrize("objective", ["gain", "final_pose", "joint"])
@pytest.mark.parametrize("spatial", [False, True])
def test_scores_are_unchanged_by_serialization(spatial, objective):
    problem, actions, specs, message_pair = build_example(spatial)
    decision = decide_from_messages(*map(round_trip_message, message_pair), objective=objective)
    belief = Belief.from_graph(problem.graph, problem.values)
    spec_batch = linearize_specs(Estimate.from_graph(problem.graph, problem.values), specs)
    expected = np.concatenate([rank(belief, group, objective=objective).scores for group in (spec_batch, actions)])
    np.testing.assert_allclose(
        round_trip_message(fill_message(CandidateScores(), encode_candidate_scores(decision))).scores,
        expected,
        atol=1e-8,
    )
    selected = round_trip_message(fill_message(SelectedAction(), encode_selected_action(decision)))
    order = np.argsort(np.eye(len(expected))[0] * 0.5 - expected)
    assert [selected.action_id, selected.runner_up_id] == [decision.candidates.ids[index] for index in order[:2]]
    assert (selected.stream_id, selected.estimate_revision, selected.objective) == (2**64 - 1, 4, objective)


def test_message_constants_match_enums():
    for kinds, message in (
        (Status, SelectedAction),
        (MeasurementKind, msg.Measurement),
        (VariableKind, FactorGraphEstimate),
    ):
        assert all(getattr(message, kind.name) == kind for kind in kinds)


def test_variables_may_come_in_any_order():
    _, _, _, (estimate, candidates) = build_example()
    candidates.linear = type(candidates.linear)()
    expected = decide_from_messages(estimate, candidates).gains
    variable_count = len(estimate.keys)
    for name in ("keys", "kinds", "dims"):
        getattr(estimate, name).reverse()
    estimate.values = np.reshape(estimate.values, (variable_count, 7))[::-1].ravel().tolist()
    estimate.jacobian.variables = [variable_count - 1 - variable for variable in estimate.jacobian.variables]
    np.testing.assert_allclose(decide_from_messages(estimate, candidates).gains, expected)


def make_field_setter(path, index, value):
    def set_field(message):
        *parents, name = path.split(".")
        for parent in parents:
            message = getattr(message, parent)
        if index is None:
            setattr(message, name, value)
        else:
            getattr(message, name)[index] = value

    return set_field


@pytest.mark.parametrize(
    ("modify_message", "pattern"),
    [
        (lambda message: message.values.pop(), "values has"),
        (lambda message: message.dims.pop(), "dims has"),
        (lambda message: message.jacobian.entries.pop(), "jacobian.entries has"),
        (lambda message: message.__init__(), "empty"),
        (make_field_setter("jacobian.variables", 0, 2**32 - 1), "only 32 variables"),
        (make_field_setter("jacobian.variables", slice(0, 2), array("I", [5, 5])), "one variable twice"),
        (make_field_setter("jacobian.heights", 0, 2**32 - 1), "jacobian.entries has"),
        (make_field_setter("jacobian.hard_rows", 0, 10**6), "hard_rows holds"),
        (make_field_setter("jacobian.entries", 3, np.nan), "x0, x1 is not finite"),
        (make_field_setter("keys", 0, X(4)), "x4 is given twice"),
        (make_field_setter("kinds", 0, 9), "not a kind"),
        (make_field_setter("kinds", 0, 2), "l0 is a POSE3"),
        (make_field_setter("dims", 0, 2**31), "limit"),
        (make_field_setter("values", 7 * 3 + 6, 5.0), "x1 .* quaternion"),
        (make_field_setter("values", 0, np.inf), "l0 is not finite"),
        (make_field_setter("current_key", None, 5), "current_key"),
    ],
)
def test_decode_estimate_rejects_invalid_field(modify_message, pattern):
    message = build_example()[3][0]
    modify_message(message)
    with pytest.raises(CbspError, match=pattern):
        messages.decode_estimate(message)


@pytest.mark.parametrize(
    ("modify_message", "pattern"),
    [
        (make_field_setter("header.frame_id", None, "odom"), "frame 'odom'"),
        (make_field_setter("linear.estimate_revision", None, 3), "revision"),
        (make_field_setter("linear.factor_counts", 0, 1), "heights has"),
        (lambda message: message.linear.costs.pop(), "costs has"),
    ],
)
def test_inconsistent_candidate_message_is_rejected(modify_message, pattern):
    estimate, candidates = build_example()[3]
    modify_message(candidates)
    with pytest.raises(CbspError, match=pattern):
        decide_from_messages(estimate, candidates)


@pytest.mark.parametrize(
    ("modify_message", "pattern"),
    [
        (make_field_setter("linear.jacobian.entries", 0, np.inf), "not finite"),
        (make_field_setter("linear.waypoints", 0, np.nan), "path"),
    ],
)
def test_invalid_linear_action_does_not_affect_other_scores(modify_message, pattern):
    estimate, candidates = build_example()[3]
    expected = decide_from_messages(estimate, candidates).gains
    modify_message(candidates)
    decision = decide_from_messages(estimate, candidates)
    assert pattern in decision.rejections[2]
    np.testing.assert_allclose(np.delete(decision.gains, 2), np.delete(expected, 2))


def test_actions_outside_robot_component_are_rejected():
    def create_between(source, target):
        return gtsam.BetweenFactorPose2(source, target, gtsam.Pose2(), create_diagonal_noise(1, 1, 1))

    problem = RandomGraph()
    connected_actions = problem.create_closures(1)
    expected = rank(Belief.from_graph(problem.graph, problem.values), connected_actions).gain
    for key in (1, 2):
        problem.values.insert(key, gtsam.Pose2())
    problem.graph.add(create_between(1, 2))
    estimate = Estimate.from_graph(problem.graph, problem.values)
    actions = [Action("join", create_between(1, X(3))), Action("far", create_between(1, 2)), *connected_actions]
    decision = decide_among_candidates(estimate, linearize_candidates(estimate, problem.values, actions), Config())
    assert "joins two" in decision.rejections[0] and "does not contain the robot" in decision.rejections[1]
    np.testing.assert_allclose(decision.gains, [0, 0, expected])


def test_conservative_method_is_not_used_with_costs():
    estimate, candidates = build_example()[3]
    assert decide_from_messages(estimate, candidates, method="conservative").method == "amdl"
    candidates.actions[0].cost = 0.0
    decision = decide_from_messages(estimate, candidates, method="conservative")
    assert (decision.method, decision.exact) == ("conservative", False)
    assert decision.chosen_gains[0] == pytest.approx(
        decide_from_messages(estimate, candidates).gains[decision.chosen[0]]
    )


EXTREME_FLOATS = [0.0, -0.0, -1.0, 1e-300, 1e-30, 1e-9, 1e9, 1e29, 1e59, -1e59, 1e300, np.inf, -np.inf, np.nan]


def mutate_message(message, rng):
    """Change one field, at any depth, to another value that its type can hold."""
    fields = message.get_fields_and_field_types()
    name = list(fields)[rng.integers(len(fields))]
    field = getattr(message, name)

    def sample_number(old_value, kind):
        if isinstance(old_value, float):
            return float(rng.choice([*EXTREME_FLOATS, old_value * rng.normal(), old_value + rng.normal()]))
        max_value = {"uint8": 2**8 - 1, "int32": 2**31 - 1, "uint32": 2**32 - 1, "uint64": 2**64 - 1}[kind]
        options = [0, 1, old_value - 1, old_value + 1, int(rng.integers(50)), max_value, -2, -1, -3]
        return min(max(options[rng.integers(len(options))], -3 if kind == "int32" else 0), max_value)

    if isinstance(field, str):
        setattr(message, name, str(rng.choice(["", "map", "go", "é\n"])))
    elif isinstance(field, int | float):
        setattr(message, name, sample_number(field, fields[name]))
    elif not isinstance(field, array | list):
        mutate_message(field, rng)
    elif len(field):
        index = int(rng.integers(len(field)))
        other_index = int(rng.integers(len(field)))
        draw = rng.random()
        if draw < 0.05:
            del field[index:]
        elif draw < 0.1:
            field.append(field[index])
        elif draw < 0.3 or isinstance(field[index], str):
            field[index], field[other_index] = field[other_index], field[index]
        elif isinstance(field, array):
            field[index] = sample_number(field[index], fields[name][len("sequence<") : -1])
        else:
            mutate_message(field[index], rng)


@pytest.mark.filterwarnings("error")
def test_mutated_messages_cause_no_crash_or_invalid_gain():
    rng = np.random.default_rng(int(os.environ.get("CBSP_SEED", 0)))
    outcomes = {"rejected": 0, "selected": 0}
    serialized_pairs = [
        [serialize_message(message) for message in build_example(spatial, 8)[3]] for spatial in (False, True)
    ]
    settings = [
        {},
        {"objective": "final_pose"},
        {"objective": "joint"},
        {"focus": "x2"},
        {"count": 2},
        {"method": "conservative"},
    ]
    for iteration in range(10_000):
        message_pair = list(
            map(deserialize_message, serialized_pairs[iteration % 7 == 0], (FactorGraphEstimate, CandidateActions))
        )
        targets = [
            *message_pair,
            message_pair[0].jacobian,
            message_pair[1].linear,
            message_pair[1].linear.jacobian,
            message_pair[1].actions[1].measurements[0],
        ]
        for _ in range(rng.integers(1, 4)):
            mutate_message(targets[rng.integers(len(targets))], rng)
        try:
            decision = decide_from_messages(*message_pair, **settings[iteration % len(settings)])
        except CbspError:
            outcomes["rejected"] += 1
            continue
        gains = np.concatenate([decision.gains, decision.chosen_gains, [decision.runner_up_gain]])
        assert np.isfinite([*gains, *decision.scores, *decision.utilities]).all() and gains.min() >= 0, iteration
        assert decision.reason or decision.status == Status.SELECTED
        outcomes["selected"] += decision.status == Status.SELECTED
    assert min(outcomes.values()) > 2_000


def test_refilled_message_has_no_stale_fields():
    reused_message = FactorGraphEstimate()
    for pose_count in (30, 5, 60):
        problem = RandomGraph(pose_count=pose_count)
        fields = messages.encode_estimate(Estimate.from_graph(problem.graph, problem.values))
        assert fill_message(reused_message, fields) == fill_message(FactorGraphEstimate(), fields)
