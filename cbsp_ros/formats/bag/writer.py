"""A decision and its inputs as a recording that `cbsp plan` can replay."""

import json
from dataclasses import asdict
from pathlib import Path

from cbsp_ros.config import Config
from cbsp_ros.errors import InvalidInput
from cbsp_ros.exchange.messages import encode_candidates, encode_estimate
from cbsp_ros.exchange.outcomes import UncertainBatch, encode_events
from cbsp_ros.formats.bag.message_types import (
    CANDIDATES_TYPE,
    ESTIMATE_TYPE,
    SCORES_TYPE,
    SELECTED_ACTION_TYPE,
    STRING_TYPE,
)
from cbsp_ros.planning.decision import Decision
from cbsp_ros.planning.messages import encode_candidate_scores, encode_selected_action


def write_decision(
    output_directory: Path, decision: Decision, config: Config, definitions_directory: Path, timestamp: int
) -> None:
    """Write a decision as a new MCAP recording. The candidates are stored as Jacobians, so a replay is exact.

    Args:
        output_directory: The recording to create.
        decision: The decision, with its estimate and candidates.
        config: The settings that produced it.
        definitions_directory: The directory of this package's `.msg` files.
        timestamp: The time of every message, in nanoseconds.

    Raises:
        InvalidInput: The decision has no estimate.
        FileError: `output_directory` exists or cannot be written.
    """
    from cbsp_ros.formats.bag.storage import write_bag  # rosbags is slow to import

    estimate = decision.estimate
    if estimate is None:
        raise InvalidInput(f"there is no estimate to save: {decision.reason}")
    candidates_fields = encode_candidates(decision.candidates, estimate, frame_id=estimate.frame_id)
    messages = {
        "/graph_estimate": (ESTIMATE_TYPE, encode_estimate(estimate)),
        "/candidate_actions": (CANDIDATES_TYPE, candidates_fields),
        "/planner_settings": (STRING_TYPE, {"data": json.dumps(asdict(config))}),
        "/selected_action": (SELECTED_ACTION_TYPE, encode_selected_action(decision)),
        "/candidate_scores": (SCORES_TYPE, encode_candidate_scores(decision)),
    }
    if isinstance(decision.candidates, UncertainBatch):
        messages["/candidate_events"] = (STRING_TYPE, {"data": encode_events(decision.candidates)})
    write_bag(output_directory, messages, definitions_directory, timestamp)
