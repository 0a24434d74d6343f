"""Publish the outcome of each finished navigation request."""

from functools import partial

from rclpy.node import Node

from cbsp_ros.execution.outcome import FinishedRequest, GoalOutcome, create_outcome, evaluate_outcome
from cbsp_ros.msg import ActionOutcome
from cbsp_ros.ros.common.messages import fill_stamped_message
from cbsp_ros.ros.common.worker import Worker


class OutcomePublisher:
    """Computes the realised gain on the worker thread, and publishes it on `action_outcome`."""

    def __init__(self, node: Node, worker: Worker) -> None:
        self._node = node
        self._worker = worker
        self._publisher = node.create_publisher(ActionOutcome, "action_outcome", 10)
        self._is_closed = False

    def submit_request(self, finished: FinishedRequest) -> None:
        """Queue the evaluation of a finished request."""
        self._worker.submit_job(
            f"outcome {finished.request.start_time}",
            partial(evaluate_outcome, finished),
            partial(self._publish_outcome, finished),
        )

    def close(self) -> None:
        """Destroy the publisher. Outcomes that are still being evaluated are discarded."""
        self._is_closed = True
        self._node.destroy_publisher(self._publisher)

    def _publish_outcome(self, finished: FinishedRequest, result: GoalOutcome | Exception) -> None:
        if self._is_closed:
            return
        outcome = create_outcome(finished, result) if isinstance(result, Exception) else result
        fields = {
            "header": {"frame_id": outcome.frame_id},
            "action_id": outcome.action_id,
            "succeeded": outcome.succeeded,
            "reason": outcome.reason,
            "predicted_gain": outcome.predicted_gain,
            "realised_gain": outcome.realised_gain,
        }
        self._publisher.publish(fill_stamped_message(self._node, ActionOutcome(), fields))
