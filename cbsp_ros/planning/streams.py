"""Decide which stream of estimates to trust: latched or live, one publisher or several, continued or restarted."""

import math
from dataclasses import dataclass

import numpy as np

from cbsp_ros.exchange.estimate import Estimate

MIN_CONFLICT_TIMEOUT = 5.0
"""Seconds for which one of two streams must be silent before the other is used, if `stale_after` is shorter."""
MAX_CONTINUATION_SHIFT = 0.5
"""Metres by which a variable may move between two streams that describe the same map."""


@dataclass(eq=False)
class EstimateStream:
    """The estimates that share one `stream_id`. Times are monotonic, in seconds.

    Attributes:
        estimate: The last to arrive.
        first_time: When the first was published.
        last_time: When the last was published.
        is_live: Whether the publisher is known to have sent one since the planner subscribed.
    """

    estimate: Estimate
    first_time: float
    last_time: float
    is_live: bool


class StreamArbiter:
    """Follows one stream, and sets any other aside for as long as both may have a live publisher.

    The publisher count alone cannot decide this: a killed process is counted until its DDS lease expires.

    Attributes:
        current: The stream that is followed.
        competitor: Another stream, while it is unknown which of the two has ended.
    """

    def __init__(self) -> None:
        self.current: EstimateStream | None = None
        self.competitor: EstimateStream | None = None
        self._publisher_count = 0
        self._publisher_join_time = -math.inf

    def add_estimate(self, estimate: Estimate, age: float, is_live: bool, now: float) -> None:
        """Add an estimate to its stream.

        Args:
            estimate: The estimate that has arrived.
            age: Seconds since it was published, by the publisher's clock.
            is_live: Whether that clock says that it was published after the planner subscribed.
            now: Monotonic time in seconds. It replaces `age` and `is_live` for all but a stream's first estimate.
        """
        streams = [stream for stream in (self.current, self.competitor) if stream]
        stream = next((stream for stream in streams if stream.estimate.stream_id == estimate.stream_id), None)
        if stream:
            stream.estimate = estimate
            stream.last_time = now
            stream.is_live = True
        else:
            stream = EstimateStream(estimate, now - age, now - age, is_live)
        if self.current is None or self._publisher_count < 2:
            self.current = stream
            self.competitor = None
        elif stream is not self.current:
            self.competitor = stream

    def set_publisher_count(self, publisher_count: int, now: float) -> None:
        """Record how many publishers the topic has."""
        if publisher_count > max(self._publisher_count, 1):
            self._publisher_join_time = now
        self._publisher_count = publisher_count

    def expire_streams(self, stale_after: float, now: float) -> None:
        """End a conflict in favour of the more recent stream, once the other has been silent for long enough."""
        if self.current and self.competitor:
            older, newer = sorted((self.current, self.competitor), key=lambda stream: stream.last_time)
            if now - older.last_time > max(stale_after, MIN_CONFLICT_TIMEOUT):
                self.current = newer
                self.competitor = None

    def get_driving_error(self, stale_after: float, now: float) -> str:
        """Return why the current stream must not move the robot yet, or "". With `stale_after` 0 it always may."""
        if not stale_after:
            return ""
        if self.current and not self.current.is_live:
            return "the estimate is a latched one, and its publisher has not repeated it yet"
        if self._publisher_count > 1 and now - self._publisher_join_time < stale_after:
            return f"graph_estimate has several publishers; checking for {stale_after:g} s that only one sends"
        return ""


def is_restart(previous: Estimate, estimate: Estimate) -> bool:
    """Return whether `estimate` starts a new map. One that contains `previous` does not, whatever its stream."""
    if estimate.stream_id == previous.stream_id and estimate.revision >= previous.revision:
        return estimate.frame_id != previous.frame_id
    indices = estimate.key_index.find_indices(previous.keys)
    if estimate.frame_id != previous.frame_id or len(indices) < 2 or (indices < 0).any():
        return True
    shifts = np.linalg.norm(estimate.values[indices, :3] - previous.values[:, :3], axis=1)
    return bool(shifts.max() > MAX_CONTINUATION_SHIFT)
