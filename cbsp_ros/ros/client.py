"""The interface from a Python SLAM node to the planner."""

import secrets
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import gtsam
import numpy as np
from rclpy.node import Node
from rclpy.publisher import Publisher

from cbsp_ros.belief.linearization import run_on_pool_thread
from cbsp_ros.errors import CbspError, InvalidAction, InvalidInput
from cbsp_ros.exchange.candidates import linearize_candidates
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.exchange.incremental import IncrementalLinearizer
from cbsp_ros.exchange.messages import encode_candidates, encode_estimate
from cbsp_ros.exchange.specs import ActionSpec
from cbsp_ros.msg import CandidateActions, FactorGraphEstimate
from cbsp_ros.ros.common.messages import fill_stamped_message
from cbsp_ros.ros.common.qos import LATCHED_QOS
from cbsp_ros.scoring.action import Action
from cbsp_ros.scoring.batch import ActionBatch, convert_costs


def generate_stream_id() -> int:
    """Return a random `stream_id` for a new sequence of estimates."""
    return secrets.randbits(63)


class PlannerClient:
    """Publishes a SLAM node's estimates, and its candidates linearised at each estimate.

    The methods are thread-safe: concurrent calls run one at a time, so revisions are published in order, each followed
    by its candidates. The caller must not modify the arguments during a call.

    Args:
        node: The node that publishes `graph_estimate` and `candidate_actions`.
    """

    def __init__(self, node: Node) -> None:
        self._node = node
        self._lock = threading.RLock()
        self._stream_id = generate_stream_id()
        self._revision = 0
        self._linearizer = IncrementalLinearizer()
        self._latest: tuple[Estimate, gtsam.Values] | None = None
        self._estimate_message = FactorGraphEstimate()  # reused, so that its buffers are allocated once
        self._estimate_publisher = node.create_publisher(FactorGraphEstimate, "graph_estimate", LATCHED_QOS)
        self._candidate_publisher: Publisher | None = None  # created lazily: another node may supply the candidates
        self._set_candidates((), None)

    def publish_estimate(
        self,
        isam: gtsam.ISAM2,
        current_key: int | None = None,
        frame_id: str = "map",
        actions: Iterable[Action | ActionSpec] | None = None,
        costs: Sequence[float] | None = None,
    ) -> int:
        """Publish every factor of `isam`, linearised at its current estimate.

        Args:
            isam: The smoother.
            current_key: The key of the robot's pose; by default the highest pose key whose symbol is not `l`.
            frame_id: The fixed frame of the values.
            actions: If given, these replace the candidates in the same step.
            costs: The cost of each of `actions` in nats; by default 0.

        Returns:
            The estimate's revision, which the planner's decision carries as `estimate_revision`.
        """
        with self._lock:
            return self._publish_revision(
                isam.getFactorsUnsafe(), isam.calculateEstimate, current_key, frame_id, actions, costs
            )

    def publish_graph(
        self,
        graph: gtsam.NonlinearFactorGraph,
        values: gtsam.Values,
        current_key: int | None = None,
        frame_id: str = "map",
        actions: Iterable[Action | ActionSpec] | None = None,
        costs: Sequence[float] | None = None,
    ) -> int:
        """Publish `graph`, linearised at `values`, for an optimiser other than iSAM2.

        The client keeps a reference to `values`: leave it unchanged until the next estimate is published. The other
        arguments and the result are those of `publish_estimate`.
        """
        with self._lock:
            return self._publish_revision(graph, lambda: values, current_key, frame_id, actions, costs)

    def publish_candidates(self, actions: Iterable[Action | ActionSpec], costs: Sequence[float] | None = None) -> None:
        """Replace the candidates. They are published again with each estimate.

        Args:
            actions: The actions to choose from; an empty sequence withdraws the candidates.
            costs: The cost of each action in nats; by default 0.

        Raises:
            InvalidInput: An action has another type, or `costs` has another length.
        """
        with self._lock:
            self._set_candidates(actions, costs)
            self._publish_current_candidates()

    def keep_alive(self) -> None:
        """Publish the last estimate again, so that it does not become stale while the robot is stationary."""
        with self._lock:
            if self._latest:
                self._estimate_publisher.publish(self._estimate_message)

    def _publish_revision(
        self,
        graph: gtsam.NonlinearFactorGraph,
        compute_values: Callable[[], gtsam.Values],
        current_key: int | None,
        frame_id: str,
        actions: Iterable[Action | ActionSpec] | None,
        costs: Sequence[float] | None,
    ) -> int:
        def build_estimate() -> tuple[Estimate, gtsam.Values]:
            values = compute_values()
            estimate = self._linearizer.build_estimate(
                graph, values, current_key, frame_id=frame_id, stream_id=self._stream_id, revision=self._revision + 1
            )
            return estimate, values

        estimate, values = run_on_pool_thread(graph, build_estimate)
        if actions is not None:
            self._set_candidates(actions, costs)
        # The estimate is published first: the planner factorises it while the candidates are linearised, and it
        # cannot overwrite the smaller message in the shared memory of DDS.
        fill_stamped_message(self._node, self._estimate_message, encode_estimate(estimate))
        self._estimate_publisher.publish(self._estimate_message)
        self._revision = estimate.revision
        self._latest = estimate, values
        if self._actions or actions is not None:
            self._publish_current_candidates()
        self._linearizer.cache_stable_factors()
        return estimate.revision

    def _set_candidates(self, actions: Iterable[Action | ActionSpec], costs: Sequence[float] | None) -> None:
        candidates = list(actions)
        for index, candidate in enumerate(candidates):
            if not isinstance(candidate, Action | ActionSpec):
                raise InvalidInput(f"actions[{index}] must be an Action or ActionSpec, got {type(candidate).__name__}")
        cost_array = convert_costs(costs, len(candidates))
        self._specs = [
            replace(candidate, cost=candidate.cost + cost)
            for candidate, cost in zip(candidates, cost_array)
            if isinstance(candidate, ActionSpec)
        ]
        self._actions = [candidate for candidate in candidates if isinstance(candidate, Action)]
        self._action_costs = cost_array[[isinstance(candidate, Action) for candidate in candidates]]
        self._has_started_at_robot = np.zeros(len(self._actions), bool)  # true for a path, in any revision so far

    def _publish_current_candidates(self) -> None:
        if not self._actions:
            fields = encode_candidates(specs=self._specs)
        elif self._latest:
            estimate, values = self._latest
            fields = encode_candidates(self._linearize_actions(estimate, values), estimate, self._specs)
        else:
            return  # they are published with the first estimate
        if self._candidate_publisher is None:
            self._candidate_publisher = self._node.create_publisher(CandidateActions, "candidate_actions", LATCHED_QOS)
        self._candidate_publisher.publish(fill_stamped_message(self._node, CandidateActions(), fields))

    def _linearize_actions(self, estimate: Estimate, values: gtsam.Values) -> ActionBatch:
        """Linearise the actions, and reject each path that started at an earlier pose of the robot."""
        batch = linearize_candidates(estimate, values, self._actions, self._action_costs)
        involves_robot = np.zeros(len(batch), bool)
        involves_robot[batch.block_action_indices[batch.jacobian.variable_indices == estimate.current_index]] = True
        has_path = np.diff(batch.waypoint_offsets) > 0
        self._has_started_at_robot |= involves_robot & has_path
        errors: dict[int, CbspError] = {
            index: InvalidAction(batch.ids[index], "the robot has left the pose at which this path starts")
            for index in np.flatnonzero(self._has_started_at_robot & ~involves_robot).tolist()
        }
        return batch.reject_actions(errors)
