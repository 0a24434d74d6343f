"""Encode a decision as the fields of our messages, by the conventions of `exchange.messages`."""

import math

import numpy as np

from cbsp_ros.exchange.messages import MessageFields, encode_pose
from cbsp_ros.planning.decision import Decision, Plan
from cbsp_ros.planning.mission import MissionStatus


def encode_selected_action(decision: Decision) -> MessageFields:
    """Return the fields of a `SelectedAction`."""
    fields = _encode_estimate_reference(decision) | {
        "status": decision.status,
        "reason": decision.reason,
        "method": decision.method,
        "objective": decision.objective,
        "exact": decision.exact,
        "compute_time": decision.seconds,
    }
    if not (decision.candidates and decision.chosen):
        return fields
    ids = decision.candidates.ids
    best_index = decision.chosen[0]
    return fields | {
        "action_id": ids[best_index],
        "expected_information_gain": decision.chosen_gains[0],
        "utility": decision.utilities[best_index],
        "path": [encode_pose(pose) for pose in decision.candidates.path(best_index)],
        "runner_up_id": "" if decision.runner_up is None else ids[decision.runner_up],
        "runner_up_gain": decision.runner_up_gain,
        "set_ids": [ids[index] for index in decision.chosen],
        "set_gains": decision.chosen_gains,
    }


def encode_candidate_scores(decision: Decision) -> MessageFields:
    """Return the fields of a `CandidateScores`."""
    fields = _encode_estimate_reference(decision) | {
        "rejections": decision.rejections,
        "gains": decision.gains,
        "scores": decision.scores,
        "area_values": decision.area_values,
        "travel_costs": decision.travel_costs,
        "utilities": decision.utilities,
    }
    if decision.candidates:
        fields |= {"ids": decision.candidates.ids, "costs": decision.candidates.costs}
    return fields


def encode_candidate_uncertainties(plan: Plan) -> MessageFields:
    """Return the fields of a `CandidateUncertainties`. This computes each candidate's map error."""
    fields = _encode_estimate_reference(plan.decision) | {"map_error": plan.map_error, "robot_sigma": plan.robot_sigma}
    if plan.decision.candidates and len(plan.map_errors):
        fields |= {
            "ids": plan.decision.candidates.ids,
            "map_errors": plan.map_errors,
            "robot_sigmas": plan.robot_sigmas,
        }
    return fields


def encode_mission_status(status: MissionStatus, plan: Plan) -> MessageFields:
    """Return the fields of a `MissionStatus`, with the frame and the tour of `plan`."""
    estimate = plan.decision.estimate
    return {
        "header": {"frame_id": estimate.frame_id if estimate else ""},
        "phase": status.phase,
        "ending": status.ending,
        "reason": status.reason,
        "map_error": status.map_error,
        "distance": status.distance,
        "area": status.area,
        "tour": [{"x": x, "y": y} for x, y in plan.tour],
    }


def encode_navigation_report(plan: Plan, max_position_sigma: float) -> MessageFields:
    """Return the fields of a `NavigationReport`."""
    decision = plan.decision
    fields = _encode_estimate_reference(decision) | dict.fromkeys(("length", "arrival_sigma", "max_sigma"), math.nan)
    fields |= {"max_position_sigma": max_position_sigma, "action_id": decision.action_id}
    if not (decision.candidates and len(plan.arrival_sigmas)):
        return fields
    lengths = np.where(np.isnan(plan.arrival_sigmas), math.nan, plan.distances)
    index = decision.chosen[0] if decision.chosen else np.nan_to_num(plan.arrival_sigmas, nan=math.inf).argmin()
    return fields | {
        "length": lengths[index],
        "arrival_sigma": plan.arrival_sigmas[index],
        "max_sigma": plan.max_sigmas[index],
        "ids": decision.candidates.ids,
        "lengths": lengths,
        "arrival_sigmas": plan.arrival_sigmas,
        "max_sigmas": plan.max_sigmas,
    }


def _encode_estimate_reference(decision: Decision) -> MessageFields:
    estimate = decision.estimate
    if estimate is None:
        return {}
    return {
        "header": {"frame_id": estimate.frame_id},
        "stream_id": estimate.stream_id,
        "estimate_revision": estimate.revision,
    }
