"""The planner node's current inputs, in the estimate's frame and from the current run of the SLAM system."""

import math

import numpy as np

from cbsp_ros.config.mission import format_polygon, parse_polygon
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.exchange.geometry import compose_poses, from_planar
from cbsp_ros.exchange.messages import CandidateMessage
from cbsp_ros.exchange.transform_buffer import TransformBuffer
from cbsp_ros.linalg.arrays import FloatArray
from cbsp_ros.planning.grid import Grid
from cbsp_ros.planning.input_buffer import InputBuffer
from cbsp_ros.planning.reframing import transform_candidates, transform_grid, transform_proposal
from cbsp_ros.planning.routes import Goal, Route
from cbsp_ros.planning.streams import EstimateStream, StreamArbiter, is_restart

BOUNDARY_SOURCES = ("run_mission", "boundary")
"""The action and the topic that can set a boundary, in order of precedence."""
MAX_INPUT_LAG = 2.0
"""Seconds after a SLAM system's last estimate within which another input can still stem from the same run."""
CANDIDATE_DISCOVERY_TIMEOUT = 1.0
"""Seconds from a stream's first estimate for which candidates are awaited, while their topic has no publisher."""
CANDIDATE_DELIVERY_TIMEOUT = 5.0
"""The same, if it has one."""


class InputStore:
    """Stores the last valid message of each input topic. Times are monotonic, in seconds.

    Attributes:
        streams: The streams of estimates.
        buffer: The recent estimates of the current stream, and the candidates.
        grid: The frame and the occupancy grid of the last map, if any; the frame is "" once it has been transformed.
        is_grid_obsolete: Whether the grid stems from before the SLAM system restarted.
        errors: By topic, why its last message is not in use.
        restart_count: How often the SLAM system has started a new map.
    """

    def __init__(self) -> None:
        self.streams = StreamArbiter()
        self.buffer = InputBuffer()
        self.grid: tuple[str, Grid] | None = None
        self.is_grid_obsolete = False
        self.errors: dict[str, str] = {}
        self.restart_count = 0
        self._received_grid: tuple[str, Grid] | None = None
        self._proposals_by_topic: dict[str, list[tuple[str, Goal | Route]]] = {}
        self._boundaries: dict[str, tuple[str, str]] = {}  # by source
        self._receive_times: dict[str, float] = {}  # by topic
        self._buffered_estimate: Estimate | None = None  # the last one passed to `buffer`, even if it was a copy
        self._buffered_time = -math.inf  # when it arrived; a latched one was published earlier, like a latched map
        self._candidate_wait_start = math.inf

    @property
    def estimate(self) -> Estimate | None:
        """The newest estimate of the current stream."""
        newest = self.buffer.newest_estimate
        return newest.estimate if newest else None

    @property
    def proposals(self) -> list[tuple[str, Goal | Route]]:
        """The user's goals and route, each preceded by its frame, which is "" once it has been transformed."""
        return [proposal for proposals in self._proposals_by_topic.values() for proposal in proposals]

    @property
    def boundary(self) -> tuple[str, str]:
        """The boundary's frame, which is "" once it is the estimate's, and its vertices as text, if any."""
        return next((self._boundaries[source] for source in BOUNDARY_SOURCES if source in self._boundaries), ("", ""))

    def set_boundary(self, source: str, frame_id: str, vertices: list[tuple[float, float]]) -> None:
        """Replace the boundary from one of `BOUNDARY_SOURCES`, or with no `vertices` remove it.

        Raises:
            InvalidInput: The vertices enclose no area.
        """
        if vertices:
            self._boundaries[source] = frame_id, format_polygon(parse_polygon(format_polygon(vertices)))
        else:
            self._boundaries.pop(source, None)

    def add_candidates(self, candidates: CandidateMessage, now: float) -> None:
        """Replace the supplied candidates."""
        self.buffer.add_candidates(candidates)
        self._receive_times["candidate_actions"] = now

    def set_grid(self, frame_id: str, grid: Grid, now: float) -> None:
        """Replace the map."""
        self.grid = self._received_grid = frame_id, grid
        self.is_grid_obsolete = False
        self._receive_times["map"] = now

    def set_proposals(self, topic: str, frame_id: str, proposals: list[Goal] | list[Route], now: float) -> None:
        """Replace the goals or routes of one topic."""
        self._proposals_by_topic[topic] = [(frame_id, proposal) for proposal in proposals]
        self._receive_times[topic] = now

    def remove_proposal(self, action_id: str) -> None:
        """Remove the user's goal or route with this id, if there is one."""
        for topic, proposals in self._proposals_by_topic.items():
            self._proposals_by_topic[topic] = [entry for entry in proposals if entry[1].id != action_id]

    def is_awaiting_candidates(self, has_publisher: bool, now: float) -> bool:
        """Return whether candidates may still be in transit; they can arrive after a stream's first estimate."""
        timeout = CANDIDATE_DELIVERY_TIMEOUT if has_publisher else CANDIDATE_DISCOVERY_TIMEOUT
        if now > self._candidate_wait_start + timeout:
            self._candidate_wait_start = -math.inf
        return "candidate_actions" not in self._receive_times and self._candidate_wait_start > -math.inf

    def update_estimate(self, stale_after: float, now: float) -> None:
        """Take the newest estimate of the current stream, and discard the inputs that a restart has made obsolete."""
        self.streams.expire_streams(stale_after, now)
        stream = self.streams.current
        if stream is None or stream.estimate is self._buffered_estimate:
            return
        if (previous := self.buffer.newest_estimate) is None:
            self._candidate_wait_start = now
        else:
            self._discard_obsolete_inputs(previous.estimate, self._buffered_time, stream, now)
        self._buffered_estimate = stream.estimate
        self._buffered_time = now
        self.buffer.add_estimate(stream.estimate, stream.last_time)

    def transform_inputs(self, transforms: TransformBuffer) -> None:
        """Move the inputs into the estimate's frame, as far as `transforms` connects their frames to it.

        Goals, routes, candidates and boundaries are transformed once, so that one given in the robot's frame does not
        move with the robot. The map follows its frame.
        """
        if (estimate := self.estimate) is None:
            return

        def lookup_pose(frame_id: str) -> FloatArray | None:
            if frame_id in ("", estimate.frame_id):
                return None
            transform = transforms.lookup_transform(estimate.frame_id, frame_id)
            return transform.pose if transform else None

        for proposals in self._proposals_by_topic.values():
            if proposals and (pose := lookup_pose(proposals[0][0])) is not None:
                proposals[:] = [("", transform_proposal(proposal, pose)) for _, proposal in proposals]
        for source, (frame_id, polygon) in self._boundaries.items():
            if frame_id and (transform := transforms.lookup_transform(estimate.frame_id, frame_id)):
                vertices = from_planar(np.pad(parse_polygon(polygon), ((0, 0), (0, 1))))
                self._boundaries[source] = "", format_polygon(compose_poses(transform.pose, vertices))
        candidates = self.buffer.newest_candidates
        if not candidates.linear and (pose := lookup_pose(candidates.frame_id)) is not None:
            self.buffer.add_candidates(transform_candidates(candidates, pose))
        if self.grid and self._received_grid and (pose := lookup_pose(self._received_grid[0])) is not None:
            previous = None if self.grid is self._received_grid else self.grid[1]
            grid = transform_grid(self._received_grid[1], pose, previous)
            if grid is not previous:
                self.grid = self._received_grid if grid is None else ("", grid)

    def _discard_obsolete_inputs(
        self, previous: Estimate, previous_time: float, stream: EstimateStream, now: float
    ) -> None:
        is_new_stream = stream.estimate.stream_id != previous.stream_id
        obsolete_topics = []
        if is_restart(previous, stream.estimate):
            self.restart_count += 1
            # A new run's map or candidates can overtake its first estimate, so each input goes to the nearer run.
            start_time = stream.first_time if is_new_stream else stream.last_time
            cutoff = previous_time + min((start_time - previous_time) / 2, MAX_INPUT_LAG)
            obsolete_topics = [topic for topic, time in self._receive_times.items() if time <= cutoff]
        self.is_grid_obsolete |= "map" in obsolete_topics
        for topic in obsolete_topics:
            self._proposals_by_topic.pop(topic, None)

        if required_revision := self.buffer.required_revision:
            are_candidates_obsolete = is_new_stream and required_revision[0] != stream.estimate.stream_id
        else:
            are_candidates_obsolete = "candidate_actions" in obsolete_topics and bool(self.buffer.newest_candidates)
        if are_candidates_obsolete:
            self.buffer.clear_candidates()
            del self._receive_times["candidate_actions"]
            self._candidate_wait_start = now
            self.errors["candidate_actions"] = "the supplied candidates were discarded when the SLAM system restarted"
