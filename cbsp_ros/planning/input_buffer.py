"""Match estimates with the candidates that were linearised for them."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.exchange.messages import CandidateMessage

BUFFER_SIZE = 3
"""Messages kept of each type: linearised candidates and their estimate arrive on two topics, in either order."""
_NO_CANDIDATES = CandidateMessage()


@dataclass(eq=False)
class ReceivedEstimate:
    """An estimate, and the monotonic time in seconds at which it or an identical copy last arrived."""

    estimate: Estimate
    receive_time: float


class InputBuffer:
    """Buffers the last few estimates and candidate messages, and finds the newest matching pair."""

    def __init__(self) -> None:
        self._estimates: deque[ReceivedEstimate] = deque(maxlen=BUFFER_SIZE)  # newest first
        self._candidates: deque[CandidateMessage] = deque(maxlen=BUFFER_SIZE)  # newest first
        self._obsolete_candidates: CandidateMessage | None = None  # its revision now names another estimate
        self._last_pair: tuple[ReceivedEstimate, CandidateMessage] | None = None

    @property
    def newest_estimate(self) -> ReceivedEstimate | None:
        """The estimate that arrived last."""
        return self._estimates[0] if self._estimates else None

    @property
    def newest_candidates(self) -> CandidateMessage:
        """The candidates that arrived last; empty if there are none."""
        return self._candidates[0] if self._candidates else _NO_CANDIDATES

    @property
    def required_revision(self) -> tuple[int, int] | None:
        """The stream id and revision that the newest candidates are linearised for, if they are."""
        return self.newest_candidates.required_revision

    def add_estimate(self, estimate: Estimate, now: float) -> None:
        """Add an estimate as the newest, whatever its revision. An identical copy only updates `receive_time`."""
        if newest := self.newest_estimate:
            if _are_estimates_equal(newest.estimate, estimate):
                newest.receive_time = now
                return
            if estimate.stream_id != newest.estimate.stream_id or estimate.revision <= newest.estimate.revision:
                self._reset_stream()
        for older in list(self._estimates)[1:]:
            older.estimate.release_belief()
        self._estimates.appendleft(ReceivedEstimate(estimate, now))

    def add_candidates(self, candidates: CandidateMessage) -> None:
        """Add candidates that supersede all earlier ones."""
        if not (candidates.required_revision and self.required_revision):
            self.clear_candidates()
        self._candidates.appendleft(candidates)

    def clear_candidates(self) -> None:
        """Discard all candidates, as if none had been sent."""
        self._candidates.clear()
        self._last_pair = None

    def find_newest_pair(self) -> tuple[ReceivedEstimate, CandidateMessage] | None:
        """Return the newest estimate that has matching candidates, with those; they are empty if none were sent."""
        for index, received in enumerate(self._estimates):
            for candidates in self._candidates or [_NO_CANDIDATES]:
                is_obsolete = candidates.required_revision and candidates is self._obsolete_candidates
                if candidates.matches_estimate(received.estimate) and not is_obsolete:
                    self._last_pair = received, candidates
                    while candidates.required_revision and len(self._estimates) > index + 1:
                        self._estimates.pop()  # an older estimate can no longer be in the newest pair
                    return self._last_pair
        return self._last_pair

    def _reset_stream(self) -> None:
        """Discard everything but the newest candidates, because earlier revision numbers may now be reused."""
        self._estimates.clear()
        if self._last_pair:
            self._obsolete_candidates = self._last_pair[1]
        self._last_pair = None
        while len(self._candidates) > 1:
            self._candidates.pop()


def _are_estimates_equal(first: Estimate, second: Estimate) -> bool:
    names = ("revision", "stream_id", "current_key", "frame_id", "keys", "values")
    if not all(np.array_equal(getattr(first, name), getattr(second, name)) for name in names):
        return False
    return all(map(np.array_equal, first.jacobian, second.jacobian))
