"""Wait for late closures, and divide the growth of the graph among consecutive navigation requests."""

import math
from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.execution.outcome import FinishedRequest
from cbsp_ros.execution.request import NavigationRequest
from cbsp_ros.linalg.arrays import FloatArray

DEPARTURE_DISTANCE = 1.5
"""Metres by which the trajectory must move away from where a request ended for a later return to be another's."""


@dataclass(frozen=True, eq=False)
class _PendingRequest:
    request: NavigationRequest
    error: str
    finish_time: float
    finish_key: int
    finish_position: FloatArray
    successor_estimate: Estimate | None


class OutcomeQueue:
    """Holds each request that has ended until the graph has caught up with it. The robot drives on meanwhile.

    A request is credited with the factors on the poses up to where it ended. The next request is measured from exactly
    that graph, so no closure counts twice. A request that is preempted is credited only up to the estimate on which its
    successor was selected: a closure that this estimate lacks is part of the successor's prediction.
    """

    def __init__(self) -> None:
        self._pending: deque[_PendingRequest] = deque()
        self._last_estimate: Estimate | None = None  # the graph that the last report ended with
        self._last_report_time = -math.inf

    def add_request(
        self,
        request: NavigationRequest,
        error: str,
        estimate: Estimate,
        position: FloatArray,
        now: float,
        successor_estimate: Estimate | None = None,
    ) -> None:
        """Queue a request that ended at the time `now` and the x y z `position`, when `estimate` was the newest.

        `successor_estimate` is the estimate of the request that preempted it, if one did.
        """
        self._pending.append(_PendingRequest(request, error, now, estimate.current_key, position, successor_estimate))

    def pop_requests(
        self, estimate: Estimate, active_request: NavigationRequest | None, timeout: float, now: float
    ) -> list[FinishedRequest]:
        """Remove and return the requests that ended at least `timeout` seconds ago, given the newest `estimate`."""
        finished = []
        while self._pending and now - self._pending[0].finish_time >= timeout:
            pending = self._pending.popleft()
            before = pending.request.estimate
            if self._last_estimate and self._last_report_time >= pending.request.start_time:
                before = self._last_estimate
            after = estimate
            if pending.successor_estimate:
                is_newer = pending.successor_estimate.current_key > before.current_key
                after = pending.successor_estimate if is_newer else before
            elif successor := self._pending[0].request if self._pending else active_request:
                first_key = max(pending.finish_key, before.current_key, successor.estimate.current_key)
                after = remove_later_poses(estimate, first_key, pending.finish_position)
            finished.append(FinishedRequest(pending.request, pending.error, before, after))
            self._last_estimate = after
            self._last_report_time = now
        return finished


def remove_later_poses(estimate: Estimate, first_key: int, position: FloatArray) -> Estimate:
    """Return `estimate` without the factors on the poses that the robot added after it had passed `position`.

    Args:
        estimate: The estimate. Its robot's keys must ascend with time.
        first_key: A pose from before the robot was at `position`. Only later ones are removed.
        position: x y z in the estimate's frame.
    """
    keys = estimate.keys[estimate.pose_indices]
    indices = estimate.pose_indices[(keys >= first_key) & (keys <= estimate.current_key)]
    if len(indices) < 2:
        return estimate
    distances = np.linalg.norm(estimate.values[indices, :3] - position, axis=1)
    has_departed = np.logical_or.accumulate(distances > np.minimum.accumulate(distances) + DEPARTURE_DISTANCE)
    last_row = int(np.where(has_departed, np.inf, distances).argmin())
    if last_row == len(indices) - 1:
        return estimate
    jacobian = estimate.jacobian
    factor_indices = np.arange(len(jacobian.row_counts))
    is_later_block = np.isin(jacobian.variable_indices, indices[last_row + 1 :])
    kept_factors = np.setdiff1d(factor_indices, np.repeat(factor_indices, jacobian.arities)[is_later_block])
    return replace(
        estimate, jacobian=jacobian.take_factors(kept_factors), current_key=int(estimate.keys[indices[last_row]])
    )
