"""Compare the information that an action realised with the prediction."""

from collections.abc import Iterable
from dataclasses import dataclass

from cbsp_ros.belief.belief import Belief
from cbsp_ros.errors import CbspError
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.execution.request import NavigationRequest
from cbsp_ros.scoring.focus import Focus


@dataclass(frozen=True, eq=False)
class FinishedRequest:
    """A navigation request that has ended.

    Attributes:
        request: The request.
        error: Why the robot did not arrive, or "" if it did.
        estimate_before: The graph without the request's measurements.
        estimate_after: The graph with them.
    """

    request: NavigationRequest
    error: str
    estimate_before: Estimate
    estimate_after: Estimate


@dataclass(frozen=True)
class GoalOutcome:
    """The fields of the message `ActionOutcome`. Gains are in nats."""

    frame_id: str
    action_id: str
    succeeded: bool
    reason: str
    predicted_gain: float
    realised_gain: float


def evaluate_outcome(finished: FinishedRequest) -> GoalOutcome:
    """Return the outcome of a request. This factorises the graph, so it takes about as long as a decision."""
    try:
        gain = compute_realised_gain(finished.estimate_before, finished.estimate_after, finished.request.focus)
    except CbspError as error:
        return create_outcome(finished, error)
    return create_outcome(finished, gain)


def create_outcome(finished: FinishedRequest, realised_gain: float | Exception) -> GoalOutcome:
    """Return the outcome of a request, given its realised gain in nats or the error that prevented computing it."""
    reason = finished.error or "arrived"
    if isinstance(realised_gain, Exception):
        reason += f"; no realised gain: {realised_gain}"
        realised_gain = 0.0
    request = finished.request
    return GoalOutcome(
        frame_id=request.estimate.frame_id,
        action_id=request.goal.id,
        succeeded=not finished.error,
        reason=reason,
        predicted_gain=request.predicted_gain,
        realised_gain=realised_gain,
    )


def compute_realised_gain(before: Estimate, after: Estimate, focus: Iterable[int] | None = None) -> float:
    """Return the reduction in the entropy of the focus, in nats.

    Args:
        before: The estimate before the action.
        after: The estimate after it.
        focus: Keys, or keys with tolerances; by default all variables that have a covariance in `before`.

    Raises:
        UnknownKey: If a variable of the focus is not in `after`.
    """
    if focus is None:
        focus = before.keys[before.has_covariance].tolist()
    return _compute_entropy(before.belief, focus) - _compute_entropy(after.belief, focus)


def _compute_entropy(belief: Belief, focus_keys: Iterable[int]) -> float:
    """Return the entropy of the focus, up to a constant that depends only on its tolerances."""
    focus = Focus.from_keys(belief, focus_keys)
    if focus is None or focus.priors is None:
        return belief.entropy(focus_keys)
    return focus.condition_belief(belief).compute_half_log_determinant() - belief.compute_half_log_determinant()
