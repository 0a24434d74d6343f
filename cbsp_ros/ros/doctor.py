"""Diagnose a running system, without publishing or changing anything."""

import os
import posixpath
from collections.abc import Iterator
from functools import partial
from itertools import product
from time import monotonic
from typing import Any

import rclpy
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rcl_interfaces.srv import GetParameters
from rclpy.node import Node
from rclpy.parameter import parameter_value_to_python
from rclpy.qos import DurabilityPolicy, QoSCompatibility, QoSProfile, ReliabilityPolicy, qos_check_compatible
from rosgraph_msgs.msg import Clock

from cbsp_ros.adapters.graph_markers import MARKER_ARRAY_TYPE
from cbsp_ros.adapters.registry import ADAPTERS
from cbsp_ros.adapters.slam_toolbox_parameters import PARAMETER_DEFAULTS, diagnose_loop_closing
from cbsp_ros.errors import CbspError
from cbsp_ros.exchange.diagnostics import Finding, diagnose_estimate
from cbsp_ros.exchange.messages import decode_estimate
from cbsp_ros.planning.decision import Status
from cbsp_ros.ros.common.conversions import decode_stamp
from cbsp_ros.ros.common.messages import import_message_class
from cbsp_ros.ros.common.qos import select_compatible_profile
from cbsp_ros.ros.common.transforms import TransformListener

_PLANNER_NODE = "cbsp_planner"
_ADAPTER_NODE = "cbsp_adapter"
_NODE_PREFIX = "cbsp_"
_ESTIMATE_TYPE = "cbsp_ros/msg/FactorGraphEstimate"
_DECISION_TYPE = "cbsp_ros/msg/SelectedAction"
_FRAMED_INPUT_TYPES = (  # the planner's inputs that name a frame
    "cbsp_ros/msg/CandidateActions",
    "nav_msgs/msg/OccupancyGrid",
    "nav_msgs/msg/Path",
    "geometry_msgs/msg/PoseArray",
    "geometry_msgs/msg/PoseStamped",
)
_DISCOVERY_PERIOD = 0.1  # seconds
_QUIET_DURATION_FACTOR = 0.75  # of the requested duration: how long to continue after each discovery
_MAX_DURATION_FACTOR = 4


class DoctorNode(Node):
    """Observes the ROS graph, then reports on each namespace that has a planner or an adapter.

    Args:
        namespace: If given, the only namespace to report on.
    """

    def __init__(self, namespace: str | None = None) -> None:
        super().__init__("_cbsp_doctor", start_parameter_services=False, enable_rosout=False)
        self._requested_namespace = None if namespace is None else "/" + namespace.strip("/")
        self._last_messages: dict[str, Any] = {}  # by topic
        self._discovered_topics: set[str] = set()
        self._diagnostic_statuses: dict[str, DiagnosticStatus] = {}
        self._parameter_clients: dict[str, Any] = {}  # by node name
        self._parameter_futures: dict[tuple[str, str], Any] = {}  # by node name and parameter name
        self._clock_times: set[int] = set()
        self._transform_listener = TransformListener(self)
        qos = QoSProfile(depth=50, reliability=ReliabilityPolicy.BEST_EFFORT)
        self.create_subscription(Clock, "/clock", self._on_clock, qos)
        self.create_subscription(DiagnosticArray, "/diagnostics", self._on_diagnostics, qos)

    def observe_system(self, duration: float) -> None:
        """Subscribe to the planner's topics and query parameters, for at least `duration` seconds.

        The time is extended while discovery continues, as it does on a loaded machine.
        """
        deadline = monotonic() + duration
        max_deadline = monotonic() + _MAX_DURATION_FACTOR * duration
        previous_counts = (0, 0, 0)
        while monotonic() < min(deadline, max_deadline):
            counts = (len(self.get_node_names()), len(self._discovered_topics), len(self._parameter_futures))
            if counts != previous_counts:
                previous_counts = counts
                deadline = max(deadline, monotonic() + _QUIET_DURATION_FACTOR * duration)
            for namespace in self._list_namespaces():
                for topic, type_name in self._list_planner_topics(namespace).items():
                    self._subscribe_if_published(topic, type_name)
                for node_name in self._list_package_nodes(namespace):
                    self._request_parameter(posixpath.join(namespace, node_name), "use_sim_time")
                for node_name, name in product(self._list_slam_toolbox_nodes(namespace), PARAMETER_DEFAULTS):
                    self._request_parameter(node_name, name)
            self._transform_listener.receive_transforms()
            next_discovery_time = monotonic() + _DISCOVERY_PERIOD
            while monotonic() < next_discovery_time:
                rclpy.spin_once(self, timeout_sec=_DISCOVERY_PERIOD / 2)

    def create_report(self) -> dict[str, list[Finding]]:
        """Return the findings by namespace."""
        if len(self.get_node_names()) == 1:
            domain_id = os.environ.get("ROS_DOMAIN_ID") or "0"
            text = f"No ROS node is visible on ROS_DOMAIN_ID={domain_id}. Start the system, or use its domain here."
            return {self._requested_namespace or "/": [Finding("problem", text)]}
        checks = (
            self._check_estimate,
            self._check_qos,
            self._check_clock,
            self._check_adapter,
            self._check_slam_toolbox,
            self._check_planner,
        )
        return {
            namespace: [finding for check in checks for finding in check(namespace)]
            for namespace in self._list_namespaces()
        }

    def _list_namespaces(self) -> list[str]:
        if self._requested_namespace:
            return [self._requested_namespace]
        nodes = self.get_node_names_and_namespaces()
        return sorted({namespace for name, namespace in nodes if name in (_PLANNER_NODE, _ADAPTER_NODE)}) or ["/"]

    def _list_package_nodes(self, namespace: str) -> list[str]:
        """Return the names of this package's nodes in `namespace`."""
        return [
            name
            for name, node_namespace in self.get_node_names_and_namespaces()
            if node_namespace == namespace and name.startswith(_NODE_PREFIX)
        ]

    def _list_slam_toolbox_nodes(self, namespace: str) -> list[str]:
        """Return the full names of the nodes whose graph markers the adapter in `namespace` subscribes to."""
        try:
            inputs = self.get_subscriber_names_and_types_by_node(_ADAPTER_NODE, namespace)
        except RuntimeError:  # the node does not exist
            return []
        topics = [topic for topic, types in inputs if MARKER_ARRAY_TYPE in types]
        return [_get_node_name(publisher) for topic in topics for publisher in self.get_publishers_info_by_topic(topic)]

    def _list_planner_topics(self, namespace: str) -> dict[str, str]:
        """Return the type of each topic to observe by its remapped name, starting with the estimate's."""
        default_topics = {posixpath.join(namespace, "graph_estimate"): _ESTIMATE_TYPE}
        try:
            inputs = self.get_subscriber_names_and_types_by_node(_PLANNER_NODE, namespace)
            outputs = self.get_publisher_names_and_types_by_node(_PLANNER_NODE, namespace)
        except RuntimeError:  # the node does not exist
            return default_topics
        estimate_topics = {topic: _ESTIMATE_TYPE for topic, types in inputs if _ESTIMATE_TYPE in types}
        framed_topics = {topic: types[0] for topic, types in inputs if types[0] in _FRAMED_INPUT_TYPES}
        decision_topics = {topic: _DECISION_TYPE for topic, types in outputs if _DECISION_TYPE in types}
        return (estimate_topics or default_topics) | framed_topics | decision_topics

    def _subscribe_if_published(self, topic: str, type_name: str) -> None:
        if topic in self._discovered_topics or not (publishers := self.get_publishers_info_by_topic(topic)):
            return
        self._discovered_topics.add(topic)
        if all(publisher.topic_type == type_name for publisher in publishers):
            profile = select_compatible_profile([publisher.qos_profile for publisher in publishers])
            self.create_subscription(import_message_class(type_name), topic, partial(self._on_message, topic), profile)

    def _request_parameter(self, node_name: str, name: str) -> None:
        """Request one parameter. In a request for several, rclcpp returns none if one is undeclared."""
        if node_name not in self._parameter_clients:
            self._parameter_clients[node_name] = self.create_client(GetParameters, f"{node_name}/get_parameters")
        client = self._parameter_clients[node_name]
        if (node_name, name) not in self._parameter_futures and client.service_is_ready():
            self._parameter_futures[node_name, name] = client.call_async(GetParameters.Request(names=[name]))

    def _get_remote_parameter(self, node_name: str, name: str) -> Any:
        """Return a requested parameter's value, or None if it is undeclared or there was no response."""
        future = self._parameter_futures.get((node_name, name))
        values = future.result().values if future is not None and future.done() else []
        return parameter_value_to_python(values[0]) if values else None

    def _on_message(self, topic: str, message: Any) -> None:
        self._last_messages[topic] = message

    def _on_clock(self, message: Clock) -> None:
        self._clock_times.add(decode_stamp(message.clock))

    def _on_diagnostics(self, message: DiagnosticArray) -> None:
        self._diagnostic_statuses |= {status.name: status for status in message.status}

    def _check_estimate(self, namespace: str) -> Iterator[Finding]:
        topics = self._list_planner_topics(namespace)
        topic = next(iter(topics))
        publishers = self.get_publishers_info_by_topic(topic)
        if not publishers:
            default_hint = "Publish it with PlannerClient, or launch with slam:=rtabmap, slam_toolbox or kimera."
            hint = self._suggest_graph_topic(topic, namespace) or default_hint
            yield Finding("problem", f"No publisher on {topic}. {hint}")
            return
        if len(publishers) > 1:
            names = ", ".join(sorted(map(_get_node_name, publishers)))
            yield Finding("problem", f"{topic} has several publishers ({names}). Give each robot its own namespace.")
        if topic not in self._last_messages:
            yield self._diagnose_missing_estimate(topic, namespace, publishers[0])
            return
        try:
            estimate = decode_estimate(self._last_messages[topic])
        except CbspError as error:
            yield Finding("problem", f"The estimate on {topic} is not valid: {error}")
            return
        yield Finding("ok", f"{topic} has {len(estimate.keys):,} variables in the frame {estimate.frame_id!r}.")
        yield from diagnose_estimate(estimate)
        yield from self._check_frames(topics, estimate.frame_id)

    def _diagnose_missing_estimate(self, topic: str, namespace: str, publisher: Any) -> Finding:
        text = f"{_get_node_name(publisher)} has sent no estimate on {topic}."
        if publisher.node_name == _ADAPTER_NODE and (hint := self._suggest_graph_topic(topic, namespace)):
            text += f" {hint}"
        elif publisher.qos_profile.durability == DurabilityPolicy.VOLATILE:
            text += " It is volatile, so late joiners miss earlier ones: publish transient local."
        return Finding("problem", text)

    def _check_frames(self, topics: dict[str, str], estimate_frame: str) -> Iterator[Finding]:
        for topic, type_name in topics.items():
            if type_name not in _FRAMED_INPUT_TYPES or topic not in self._last_messages:
                continue
            frame = self._last_messages[topic].header.frame_id
            is_connected = self._transform_listener.buffer.lookup_transform(estimate_frame, frame) is not None
            if frame not in ("", estimate_frame) and not is_connected:
                text = f"Frames differ: {topic} is in {frame!r}, but the estimate is in {estimate_frame!r}."
                yield Finding("problem", f"{text} TF does not connect them.")

    def _suggest_graph_topic(self, expected_topic: str, namespace: str) -> str:
        """Return a hint about a graph on a topic that no node of this package subscribes to, or ""."""
        unused_topics = []
        for topic, types in self.get_topic_names_and_types():
            if topic == expected_topic or not self.count_publishers(topic):
                continue
            subscribers = self.get_subscriptions_info_by_topic(topic)
            if not any(_is_package_endpoint(subscriber, namespace) for subscriber in subscribers):
                unused_topics.append((topic, types[0]))
        for topic, type_name in unused_topics:
            for name, adapter_class in ADAPTERS.items():
                if adapter_class.is_graph_topic(topic, type_name):
                    return f"There is a graph on {topic}: launch with slam:={name} slam_topic:={topic}."
        for topic, type_name in unused_topics:
            if type_name == _ESTIMATE_TYPE:
                remedy = f"start the planner in its namespace, or remap {expected_topic}"
                return f"There is an estimate on {topic}: {remedy}."
        return ""

    def _check_qos(self, namespace: str) -> Iterator[Finding]:
        for topic, _ in self.get_topic_names_and_types():
            for publisher in self.get_publishers_info_by_topic(topic):
                for subscriber in self.get_subscriptions_info_by_topic(topic):
                    is_relevant = any(_is_package_endpoint(endpoint, namespace) for endpoint in (publisher, subscriber))
                    if is_relevant and subscriber.node_name != self.get_name():
                        yield from _check_compatibility(topic, publisher, subscriber)

    def _check_clock(self, namespace: str) -> Iterator[Finding]:
        is_clock_running = len(self._clock_times) > 1
        for name in self._list_package_nodes(namespace):
            node_name = posixpath.join(namespace, name)
            uses_sim_time = self._get_remote_parameter(node_name, "use_sim_time")
            if uses_sim_time is None:
                continue
            if uses_sim_time and not self.count_publishers("/clock"):
                text = f"{node_name} uses simulated time, but nothing publishes /clock, so its time stays at zero."
                yield Finding("problem", f"{text} Bridge the simulator's clock, or launch with use_sim_time:=false.")
            elif uses_sim_time and not is_clock_running:
                text = f"{node_name} uses simulated time, but /clock does not advance. Is the simulator paused?"
                yield Finding("problem", text)
            elif not uses_sim_time and is_clock_running:
                text = f"/clock is running, but {node_name} ignores it. Launch with use_sim_time:=true."
                yield Finding("warning", text)

    def _check_adapter(self, namespace: str) -> Iterator[Finding]:
        if status := self._diagnostic_statuses.get(posixpath.join(namespace, _ADAPTER_NODE)):
            level = {DiagnosticStatus.OK: "ok", DiagnosticStatus.WARN: "warning"}.get(status.level, "problem")
            for line in status.message.splitlines():
                yield Finding(level, f"Adapter: {line}.")

    def _check_slam_toolbox(self, namespace: str) -> Iterator[Finding]:
        for node_name in self._list_slam_toolbox_nodes(namespace):
            values = {name: self._get_remote_parameter(node_name, name) for name in PARAMETER_DEFAULTS}
            if values["do_loop_closing"] is None:
                yield Finding("warning", f"{node_name} did not return its parameters. Is it configured?")
            else:
                declared_values = {name: value for name, value in values.items() if value is not None}
                yield Finding(*diagnose_loop_closing(node_name, declared_values))

    def _check_planner(self, namespace: str) -> Iterator[Finding]:
        if _PLANNER_NODE not in self._list_package_nodes(namespace):
            yield Finding("problem", f"No planner runs in {namespace}: ros2 launch cbsp_ros planner.launch.py")
            return
        topics = self._list_planner_topics(namespace)
        decision_topic = next((topic for topic, type_name in topics.items() if type_name == _DECISION_TYPE), "")
        decision = self._last_messages.get(decision_topic)
        if decision is None:
            yield Finding("problem", "The planner has published nothing. It may be compiling, or not yet activated.")
        elif decision.status == Status.SELECTED:
            gain = decision.expected_information_gain
            yield Finding("ok", f"The planner selected {decision.action_id!r}, with a gain of {gain:.4g} nats.")
        else:
            level = "warning" if decision.status in (Status.NOTHING_INFORMATIVE, Status.INACTIVE) else "problem"
            yield Finding(level, f"The planner selects nothing: {decision.reason.rstrip('.')}.")


def _check_compatibility(topic: str, publisher: Any, subscriber: Any) -> Iterator[Finding]:
    symptom = f"{_get_node_name(subscriber)} receives nothing from {_get_node_name(publisher)} on {topic}"
    compatibility, reason = qos_check_compatible(publisher.qos_profile, subscriber.qos_profile)
    if publisher.topic_type != subscriber.topic_type:
        text = f"it expects {subscriber.topic_type}, not {publisher.topic_type}"
        yield Finding("problem", f"Type mismatch: {symptom}: {text}.")
    elif compatibility == QoSCompatibility.ERROR:
        yield Finding("problem", f"QoS mismatch: {symptom}. {reason.replace('ERROR: ', '').strip(';')}.")


def _get_node_name(endpoint: Any) -> str:
    return posixpath.join(endpoint.node_namespace, endpoint.node_name)


def _is_package_endpoint(endpoint: Any, namespace: str) -> bool:
    return endpoint.node_namespace == namespace and endpoint.node_name.startswith(_NODE_PREFIX)
