"""The last estimate of a rosbag2 recording, with the corresponding candidates, map and settings."""

import json
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cbsp_ros.adapters.base import SlamAdapter
from cbsp_ros.adapters.conversion import convert_to_estimate
from cbsp_ros.adapters.registry import ADAPTERS
from cbsp_ros.adapters.settings import AdapterSettings
from cbsp_ros.config import Config
from cbsp_ros.errors import FileError, InvalidInput
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.exchange.messages import decode_candidates, decode_estimate
from cbsp_ros.exchange.outcomes import decode_events
from cbsp_ros.formats.bag.adapter_parameters import read_adapter_settings
from cbsp_ros.formats.bag.message_types import (
    CANDIDATES_TYPE,
    ESTIMATE_TYPE,
    GRID_TYPE,
    SELECTED_ACTION_TYPE,
    STRING_TYPE,
)
from cbsp_ros.formats.file_access import FilePath
from cbsp_ros.planning.grid import Grid
from cbsp_ros.scoring.batch import ActionBatch

if TYPE_CHECKING:
    from cbsp_ros.formats.bag.storage import BagReader

MAX_REORDERING_NANOSECONDS = 10 * 10**9
"""How much earlier an incremental event may have been recorded than the snapshot that precedes it."""
_MAX_LISTED_TOPICS = 20


@dataclass(frozen=True)
class Recording:
    """A planner's inputs at the end of a recording. An optional attribute is None if it was not recorded.

    Attributes:
        estimate: The last estimate that the candidates apply to.
        candidates: The candidate actions, linearised at `estimate`.
        grid: The last map, in the estimate's frame.
        config: The settings of a saved decision.
        decision_summary: What the planner selected on this estimate, or "".
        notes: What was ignored or assumed.
    """

    estimate: Estimate
    candidates: ActionBatch | None = None
    grid: Grid | None = None
    config: Config | None = None
    decision_summary: str = ""
    notes: list[str] = field(default_factory=list)


def is_bag(path: FilePath) -> bool:
    """Return whether `path` is a directory or has the suffix of a bag's storage file."""
    return Path(path).is_dir() or Path(path).suffix in (".mcap", ".db3", ".bag")


def read_bag(path: FilePath, topic: str | None = None, params_file: FilePath | None = None) -> Recording:
    """Read the last `graph_estimate` or, if there is none, the last graph of a supported SLAM system.

    Args:
        path: A recording's directory or one of its storage files.
        topic: The graph's topic, required if there are several.
        params_file: A ROS parameter file with the adapter's parameters.

    Raises:
        FileError: The recording is corrupt, or does not hold exactly one matching graph.
    """
    from cbsp_ros.formats.bag.storage import open_bag  # rosbags is slow to import

    if Path(path).suffix == ".bag":
        raise FileError(path, "this is a ROS 1 bag: convert it with rosbags-convert")
    settings = read_adapter_settings(params_file) if params_file else AdapterSettings()
    adapter_classes = {adapter_class.topics[0].type_name: adapter_class for adapter_class in ADAPTERS.values()}
    with open_bag(path) as bag:
        graph_types = _find_graph_topics(bag.topic_types)
        graph_topic = _select_graph_topic(graph_types, topic or settings.slam_topic, bag.topic_types)
        graph_namespace = posixpath.dirname(graph_topic)
        planner_namespace = graph_namespace
        adapted_estimate = None
        notes: list[str] = []
        if graph_types[graph_topic] != ESTIMATE_TYPE:
            adapter = adapter_classes[graph_types[graph_topic]](settings)
            adapted_estimate, notes = _run_adapter(bag, graph_topic, adapter)
            if posixpath.basename(graph_namespace) in (namespace.rstrip("/") for namespace in adapter.namespaces):
                planner_namespace = posixpath.dirname(graph_namespace)

        candidates_topic = _find_topic(bag, planner_namespace, "candidate_actions", CANDIDATES_TYPE)
        estimate, candidates = _find_newest_pair(bag, graph_topic, adapted_estimate, candidates_topic)
        events_message = bag.read_last_message(_find_topic(bag, planner_namespace, "candidate_events", STRING_TYPE))
        if candidates and events_message:
            candidates = decode_events(candidates, events_message.data)
        map_topic = _find_topic(bag, graph_namespace, "map", GRID_TYPE)
        grid_message = bag.read_last_message(map_topic or _find_topic(bag, planner_namespace, "map", GRID_TYPE))
        if grid_message and (frame_id := grid_message.header.frame_id) not in ("", estimate.frame_id):
            notes.append(f"the map is in the frame {frame_id!r}, not {estimate.frame_id!r}, and is not used")
            grid_message = None
        settings_message = bag.read_last_message(_find_topic(bag, planner_namespace, "planner_settings", STRING_TYPE))
        selection = bag.read_last_message(_find_topic(bag, planner_namespace, "selected_action", SELECTED_ACTION_TYPE))
        return Recording(
            estimate=estimate,
            candidates=candidates,
            grid=Grid.from_message(grid_message) if grid_message else None,
            config=_parse_config(settings_message.data) if settings_message else None,
            decision_summary=_summarize_selection(selection, estimate),
            notes=notes,
        )


def _find_topic(bag: "BagReader", namespace: str, name: str, type_name: str) -> str:
    """Return the topic's full name, or "" if the bag does not have it with this type."""
    topic = posixpath.join(namespace, name)
    return topic if bag.topic_types.get(topic) == type_name else ""


def _find_graph_topics(topic_types: Mapping[str, str]) -> dict[str, str]:
    """Return the type of each graph topic, including unrecorded ones: slam_toolbox may have only events or markers."""
    graph_types = {topic: type_name for topic, type_name in topic_types.items() if type_name == ESTIMATE_TYPE}
    for adapter_class in ADAPTERS.values():
        snapshot_topic = adapter_class.topics[0]
        for topic, type_name in topic_types.items():
            if adapter_class.is_graph_topic(topic, type_name) and not topic.endswith("_incremental"):
                graph_types[adapter_class.get_topic_name(snapshot_topic, topic)] = snapshot_topic.type_name
    return graph_types


def _select_graph_topic(graph_types: dict[str, str], requested_topic: str, topic_types: Mapping[str, str]) -> str:
    if not graph_types:
        topics = ", ".join(sorted(topic_types)[:_MAX_LISTED_TOPICS]) or "nothing"
        raise InvalidInput(f"it has no graph_estimate and no graph of RTAB-Map, slam_toolbox or Kimera, only {topics}")
    if requested_topic:
        requested_topic = "/" + requested_topic.lstrip("/")
        names = {adapter.get_topic_name(adapter.topics[0], requested_topic) for adapter in ADAPTERS.values()}
        matches = [topic for topic in graph_types if "/" + topic.lstrip("/") in names]
    else:
        matches = [topic for topic in graph_types if graph_types[topic] == ESTIMATE_TYPE] or list(graph_types)
    if len(matches) != 1:
        raise InvalidInput(f"choose one of its graphs with --topic: {', '.join(sorted(graph_types))}")
    return matches[0]


def _run_adapter(bag: "BagReader", graph_topic: str, adapter: SlamAdapter) -> tuple[Estimate, list[str]]:
    """Pass the last snapshots and the later events to `adapter`, and return its estimate and warnings."""
    snapshots = list(islice(bag.read_newest_first(graph_topic), 1))
    start_time = max(snapshots[0].timestamp - MAX_REORDERING_NANOSECONDS, 0) if snapshots else None
    event_topics = []
    for topic in adapter.topics[1:]:
        name = adapter.get_topic_name(topic, graph_topic)
        if topic.is_periodic:
            snapshots += islice(bag.read_newest_first(name), 1)
        else:
            event_topics.append(name)
    events = bag.read_messages(event_topics, start_time)
    for message in sorted([*snapshots, *events], key=lambda message: message.timestamp):
        adapter.receive_message(bag.topic_types[message.topic], message.data)
    return convert_to_estimate(adapter.build_graph(), adapter.settings)


def _find_newest_pair(
    bag: "BagReader", graph_topic: str, adapted_estimate: Estimate | None, candidates_topic: str
) -> tuple[Estimate, ActionBatch | None]:
    """Return the newest estimate and candidates that match each other, by the same rule as the planner node."""
    estimates = map(decode_estimate, map(bag.deserialize_message, bag.read_newest_first(graph_topic)))
    candidate_messages = map(decode_candidates, map(bag.deserialize_message, bag.read_newest_first(candidates_topic)))
    estimate = adapted_estimate or next(estimates)
    candidates = next(candidate_messages, None)
    if not candidates:  # no message, or an empty one
        return estimate, None
    while not candidates.matches_estimate(estimate):
        assert candidates.required_revision is not None
        if adapted_estimate:
            raise InvalidInput("its candidates are Jacobians for a graph_estimate, which must be recorded with them")
        stream_id, revision = candidates.required_revision
        are_candidates_newer = stream_id == estimate.stream_id and revision > estimate.revision
        previous: Any = next(candidate_messages if are_candidates_newer else estimates, None)
        if not previous:
            raise InvalidInput(f"its candidates are Jacobians for revision {revision}, and that estimate is missing")
        if are_candidates_newer:
            candidates = previous
        else:
            estimate = previous
    return estimate, candidates.linearize_actions(estimate)


def _summarize_selection(message: Any, estimate: Estimate) -> str:
    """Describe a `SelectedAction` message, or return "" if it does not refer to `estimate`."""
    if not message or (message.stream_id, message.estimate_revision) != (estimate.stream_id, estimate.revision):
        return ""
    if not message.action_id:
        return f"the planner selected nothing: {message.reason}"
    return f"the planner selected {message.action_id!r}, with a gain of {message.expected_information_gain:.6g} nats"


def _parse_config(text: str) -> Config:
    settings = json.loads(text)
    if unknown_names := sorted(settings.keys() - {setting.name for setting in fields(Config)}):
        names = ", ".join(unknown_names)
        raise InvalidInput(f"it was saved by another version of cbsp_ros: this one has no setting {names}")
    return Config(**settings)
