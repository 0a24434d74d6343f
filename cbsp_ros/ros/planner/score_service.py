"""The `score_candidates` service."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from rclpy.callback_groups import MutuallyExclusiveCallbackGroup
from rclpy.node import Node
from rclpy.task import Future

from cbsp_ros.config import Config
from cbsp_ros.errors import CbspError
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.exchange.messages import decode_candidates
from cbsp_ros.msg import CandidateScores, SelectedAction
from cbsp_ros.planning.decision import Decision, Status
from cbsp_ros.planning.messages import encode_candidate_scores, encode_selected_action
from cbsp_ros.planning.planner import decide_among_candidates
from cbsp_ros.ros.common.messages import fill_stamped_message
from cbsp_ros.ros.common.worker import Worker
from cbsp_ros.srv import ScoreCandidates


class ScoreService:
    """Scores one request at a time on the worker thread.

    Args:
        node: The node that owns the service.
        worker: Runs the scoring.
        get_inputs: Returns the estimate and the parameters, or a decision that states why nothing can be scored.
    """

    def __init__(
        self, node: Node, worker: Worker, get_inputs: Callable[[], tuple[Estimate, Config] | Decision]
    ) -> None:
        self._node = node
        self._worker = worker
        self._get_inputs = get_inputs
        node.create_service(
            ScoreCandidates, "score_candidates", self._handle_request, callback_group=MutuallyExclusiveCallbackGroup()
        )

    async def _handle_request(self, request: Any, response: Any) -> Any:
        decision = await self._compute_decision(request)
        response.selected = fill_stamped_message(self._node, SelectedAction(), encode_selected_action(decision))
        response.scores = fill_stamped_message(self._node, CandidateScores(), encode_candidate_scores(decision))
        return response

    async def _compute_decision(self, request: Any) -> Decision:
        inputs = self._get_inputs()
        if isinstance(inputs, Decision):
            return inputs
        future = Future(executor=self._node.executor)
        self._worker.submit_job("score request", partial(_score_request, request, *inputs), future.set_result)
        result = await future
        return result if isinstance(result, Decision) else Decision(Status.FAILED, repr(result))


def _score_request(request: Any, estimate: Estimate, config: Config) -> Decision:
    overrides = {name: value for name in ("method", "objective", "focus") if (value := getattr(request, name))}
    try:
        candidates = decode_candidates(request.candidates).linearize_actions(estimate)
        return decide_among_candidates(estimate, candidates, replace(config, **overrides))
    except CbspError as error:
        return Decision(Status.FAILED, str(error), estimate)
