"""Format decisions and gains for display."""

import textwrap

from cbsp_ros.planning.decision import Decision, Status
from cbsp_ros.scoring.batch import ActionBatch

_MAX_ID_LENGTH = 40
_MAX_REASON_LENGTH = 300
_LINE_WIDTH = 70


def format_status(decision: Decision) -> str:
    """Return the utility terms of the selected action and the runner-up, or the reason why nothing was selected."""
    candidates = decision.candidates
    if decision.status != Status.SELECTED or candidates is None:
        return _wrap_text(f"{decision.status.name.replace('_', ' ')}: {decision.reason}")
    lines = [f"Chose {_format_utility(decision, candidates, decision.chosen[0])}"]
    if decision.runner_up is not None:
        lines.append(f"over {_format_utility(decision, candidates, decision.runner_up)}")
    if decision.reason:
        lines.append(_wrap_text(decision.reason))
    return "\n".join(lines)


def format_nats(value: float) -> str:
    """Format with three significant digits. Rounding error is written as 0, never as -0."""
    return f"{round(float(value), 4) + 0.0:.3g}"


def shorten_id(action_id: str) -> str:
    """Truncate an action's id and collapse its whitespace."""
    return " ".join(action_id[:_MAX_ID_LENGTH].split())


def _format_utility(decision: Decision, candidates: ActionBatch, index: int) -> str:
    is_in_nats = len(decision.gains) > 0
    score_name = "gain" if is_in_nats and decision.objective == "gain" else "score"
    text = f"{shorten_id(candidates.ids[index])}: {score_name} {format_nats(decision.scores[index])}"
    total = f" = {format_nats(decision.utilities[index])}"
    if len(decision.travel_costs):
        text += f" + area {format_nats(decision.area_values[index])}"
        text += f" - travel {format_nats(decision.travel_costs[index])}{total}"
    elif candidates.costs.any():
        text += f" - cost {format_nats(candidates.costs[index])}{total}"
    return f"{text} nats" if is_in_nats else text


def _wrap_text(text: str) -> str:
    return textwrap.fill(text[:_MAX_REASON_LENGTH], _LINE_WIDTH)
