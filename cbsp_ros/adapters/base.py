"""The interface that an adapter implements."""

import posixpath
from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from cbsp_ros.adapters.graph import SlamGraph
from cbsp_ros.adapters.settings import AdapterSettings
from cbsp_ros.linalg.arrays import FloatArray

PLANAR_TOLERANCE = 1e-6
"""Largest |z|, |qx| and |qy| of a pose that counts as planar."""


class Topic(NamedTuple):
    """One topic of a SLAM system, with the QoS that its source code uses.

    A periodic topic has a complete graph in each message, and is published also while the robot is stationary.
    """

    type_name: str
    name: str
    latched: bool
    depth: int = 1
    is_periodic: bool = False


class SlamAdapter(ABC):
    """Collects one SLAM system's messages and builds its graph.

    Attributes:
        title: The system's name in log messages.
        topics: The first carries complete graphs; the others are in the same namespace. The adapter needs the
            message type of at least one.
        namespaces: The namespaces in which the system is usually launched.
        install_hint: How to install the system's message package.
    """

    title: ClassVar[str]
    topics: ClassVar[tuple[Topic, ...]]
    namespaces: ClassVar[tuple[str, ...]]
    install_hint: ClassVar[str]

    def __init__(self, settings: AdapterSettings) -> None:
        self.settings = settings
        self._last_message = b""

    @classmethod
    def get_topic_name(cls, topic: Topic, graph_topic_name: str) -> str:
        """Return the full name of one of `topics`, given the full name of the first or of any other."""
        namespace, base_name = posixpath.split(graph_topic_name)
        is_renamed = all(base_name != other.name for other in cls.topics)
        return graph_topic_name if is_renamed and topic is cls.topics[0] else posixpath.join(namespace, topic.name)

    @classmethod
    def is_graph_topic(cls, topic_name: str, type_name: str) -> bool:
        """Return whether a topic is one of `topics`: the first under any name, or another under its own."""
        name_and_type = posixpath.basename(topic_name), type_name
        return type_name == cls.topics[0].type_name or any(
            name_and_type == (topic.name, topic.type_name) for topic in cls.topics
        )

    def receive_message(self, type_name: str, data: bytes) -> bool:
        """Store the CDR-serialised message `data` of one of `topics`, and return whether the graph may have changed."""
        self._last_message = data
        return True

    @abstractmethod
    def build_graph(self) -> SlamGraph:
        """Return the graph as of the last message, or raise `InvalidInput` if it is malformed or empty."""

    def is_planar(self, poses: FloatArray) -> bool:
        """Return whether `poses`, of shape (pose_count, 7), are to be read as x, y and yaw."""
        if self.settings.space == "auto":
            return not (np.abs(poses[:, 2:5]) > PLANAR_TOLERANCE).any()
        return self.settings.space == "planar"
