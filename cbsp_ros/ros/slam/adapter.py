"""The node that republishes another SLAM system's graph as `graph_estimate`."""

import re
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rclpy.node import Node

from cbsp_ros.adapters.base import SlamAdapter, Topic
from cbsp_ros.adapters.conversion import convert_to_estimate
from cbsp_ros.adapters.registry import ADAPTERS
from cbsp_ros.adapters.settings import AdapterSettings
from cbsp_ros.errors import CbspError
from cbsp_ros.exchange.messages import encode_estimate
from cbsp_ros.msg import FactorGraphEstimate
from cbsp_ros.ros.client import generate_stream_id
from cbsp_ros.ros.common.messages import fill_stamped_message, import_message_class
from cbsp_ros.ros.common.parameters import SettingsParameters
from cbsp_ros.ros.common.qos import LATCHED_QOS, get_offered_profiles, select_compatible_profile
from cbsp_ros.ros.common.spinning import create_steady_timer

_DEBOUNCE_DELAY = 0.005  # seconds from a message to the conversion, so that a burst of events is converted once
_DISCOVERY_PERIOD = 0.2  # seconds
_STATUS_PERIOD = 1.0  # seconds
_MAX_MISSED_PERIODS = 3  # of a periodic topic, before the SLAM system counts as hung
_MIN_PERIOD = 2.0  # seconds; a shorter interval between two messages may be a burst
_DEFAULT_PERIOD = 10.0  # seconds, until two messages have arrived


class AdapterNode(Node):
    """Subscribes to a SLAM system's serialised messages with a matching QoS, and reports its assumptions.

    Args:
        adapter_name: A key of `ADAPTERS`.

    Raises:
        CbspError: No message type of the SLAM system is installed.
    """

    def __init__(self, adapter_name: str) -> None:
        adapter_class = ADAPTERS[adapter_name]
        message_classes = _import_topic_classes(adapter_class)
        super().__init__("cbsp_adapter")
        self._settings_parameters = SettingsParameters(self, AdapterSettings, self._on_settings_change)
        self._adapter = adapter_class(self._settings_parameters.settings)
        self._message_classes = message_classes
        self._slam_subscriptions: dict[Topic, Any] = {}
        self._estimate_publisher = self.create_publisher(FactorGraphEstimate, "graph_estimate", LATCHED_QOS)
        self._diagnostics_publisher = self.create_publisher(DiagnosticArray, "/diagnostics", 1)
        self._estimate_message: FactorGraphEstimate | None = None
        self._stream_id = generate_stream_id()
        self._revision = 0
        self._current_key = 0
        self._publish_time = 0.0
        self._has_received_message = False
        self._periodic_time: float | None = None  # when the last message of a periodic topic arrived
        self._period = _DEFAULT_PERIOD
        self._error = ""
        self._warnings: list[str] = []
        self._logged_templates: set[str] = set()
        self._conversion_timer = create_steady_timer(self, _DEBOUNCE_DELAY, self._convert_graph)
        self._conversion_timer.cancel()
        self._update_subscriptions()
        create_steady_timer(self, _DISCOVERY_PERIOD, self._update_subscriptions)
        create_steady_timer(self, _STATUS_PERIOD, self._on_status_timer)

    def _list_graph_topic_names(self) -> list[str]:
        """Return the resolved names that the graph topic may have, in order of preference."""
        if configured_name := self._settings_parameters.settings.slam_topic:
            return [self.resolve_topic_name(configured_name)]
        graph_topic = self._adapter.topics[0]
        return [self.resolve_topic_name(namespace + graph_topic.name) for namespace in self._adapter.namespaces]

    def _select_graph_topic_name(self) -> str:
        """Return the first name that has a publisher, preferring the current subscription's."""
        names = self._list_graph_topic_names()
        subscription = self._slam_subscriptions.get(self._adapter.topics[0])
        if subscription and subscription.topic_name in names:
            names.insert(0, subscription.topic_name)
        return next((name for name in names if self.count_publishers(name)), names[0])

    def _update_subscriptions(self) -> None:
        """Subscribe again to each topic whose publishers have changed their topic name or QoS."""
        graph_topic_name = self._select_graph_topic_name()
        for topic, message_class in self._message_classes.items():
            name = self._adapter.get_topic_name(topic, graph_topic_name)
            offered_profiles = get_offered_profiles(self, name)
            profile = select_compatible_profile(offered_profiles, topic.depth, topic.latched)
            if subscription := self._slam_subscriptions.get(topic):
                if subscription.topic_name == name and (not offered_profiles or subscription.qos_profile == profile):
                    continue
                self.destroy_subscription(subscription)
            self._slam_subscriptions[topic] = self.create_subscription(
                message_class, name, partial(self._on_message, topic), profile, raw=True
            )

    def _on_message(self, topic: Topic, data: bytes) -> None:
        if topic.is_periodic:
            now = monotonic()
            if self._periodic_time is not None:
                self._period = max(now - self._periodic_time, _MIN_PERIOD)
            self._periodic_time = now
        try:
            has_changed = self._adapter.receive_message(topic.type_name, data)
        except CbspError as error:
            self._set_error(error)
            return
        self._has_received_message = True
        if (has_changed or self._error) and self._conversion_timer.is_canceled():
            self._conversion_timer.reset()

    def _on_settings_change(self) -> None:
        self._adapter.settings = self._settings_parameters.settings
        if self._has_received_message:
            self._conversion_timer.reset()

    def _convert_graph(self) -> None:
        self._conversion_timer.cancel()
        try:
            estimate, self._warnings = convert_to_estimate(self._adapter.build_graph(), self._adapter.settings)
        except CbspError as error:
            self._set_error(error)
            return
        if estimate.current_key < self._current_key and self._current_key not in estimate.keys:
            self._stream_id = generate_stream_id()  # the SLAM system has restarted, so its keys name other poses
        self._revision += 1
        self._current_key = estimate.current_key
        self._error = ""
        fields = encode_estimate(estimate) | {"stream_id": self._stream_id, "revision": self._revision}
        self._estimate_message = fill_stamped_message(self, FactorGraphEstimate(), fields)
        self._publish_estimate()
        for warning in self._warnings:
            if self._register_log_text(warning):
                self.get_logger().warning(warning)

    def _publish_estimate(self) -> None:
        self._estimate_publisher.publish(self._estimate_message)
        self._publish_time = monotonic()

    def _set_error(self, error: CbspError) -> None:
        """Log the error and stop repeating the last estimate, so that the planner withdraws its decision."""
        self._estimate_message = None
        self._error = str(error)
        if self._register_log_text(self._error):
            self.get_logger().error(self._error)

    def _register_log_text(self, text: str) -> bool:
        """Record `text` as logged, and return whether it is new apart from its counts, which change with the graph."""
        template = re.sub(r"[\d,]+", "", text)
        is_new = template not in self._logged_templates
        self._logged_templates.add(template)
        return is_new

    def _on_status_timer(self) -> None:
        subscriptions = self._slam_subscriptions.values()
        has_publisher = any(self.count_publishers(subscription.topic_name) for subscription in subscriptions)
        # These systems publish nothing while the robot is stationary, which must not make the estimate stale.
        elapsed = monotonic() - self._publish_time
        is_repeat_due = 0 < self._adapter.settings.repeat_period < elapsed + _STATUS_PERIOD / 2
        if has_publisher and self._estimate_message and is_repeat_due and not self._is_slam_hung():
            self._publish_estimate()
        level, text = self._get_status(has_publisher)
        status = DiagnosticStatus(level=level, name=self.get_fully_qualified_name(), message=text)
        self._diagnostics_publisher.publish(fill_stamped_message(self, DiagnosticArray(status=[status]), {}))

    def _is_slam_hung(self) -> bool:
        """Return whether a periodic topic has stopped."""
        last_time = self._periodic_time
        return last_time is not None and monotonic() - last_time > _MAX_MISSED_PERIODS * self._period

    def _get_status(self, has_publisher: bool) -> tuple[bytes, str]:
        """Return the diagnostic level and message."""
        title = self._adapter.title
        if self._error:
            return DiagnosticStatus.ERROR, self._error
        if not has_publisher:
            graph_topic_names = self._list_graph_topic_names()
            topics = [topic for topic in self._message_classes if topic.is_periodic] or self._adapter.topics[:1]
            names = " or ".join(self._adapter.get_topic_name(topics[0], name) for name in graph_topic_names)
            return DiagnosticStatus.ERROR, f"nothing publishes {names}: start {title}, or set slam_topic"
        if self._is_slam_hung():
            return DiagnosticStatus.ERROR, f"{title} has stopped publishing its graph: it may be hung or paused"
        if not self._has_received_message:
            return DiagnosticStatus.WARN, f"{title} has sent no graph yet; it may wait for the robot to move"
        if self._warnings:
            return DiagnosticStatus.WARN, "\n".join(self._warnings)
        return DiagnosticStatus.OK, f"revision {self._revision} is converted from {title}'s graph"


def _import_topic_classes(adapter_class: type[SlamAdapter]) -> dict[Topic, type]:
    """Return the message class of each topic whose type is installed, or raise `CbspError` if none is."""
    message_classes = {}
    for topic in adapter_class.topics:
        with suppress(ImportError, AttributeError):
            message_classes[topic] = import_message_class(topic.type_name)
    if not message_classes:
        raise CbspError(
            f"the {adapter_class.title} adapter needs the message type {adapter_class.topics[0].type_name}: "
            f"{adapter_class.install_hint}, and source its setup file"
        )
    return message_classes
