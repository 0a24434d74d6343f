"""Public graphs as each SLAM system would publish them, written from those systems' conventions.

As a script, `slam_systems.py FILE` is such a system: it publishes the messages of a JSON file with the system's QoS.
"""

import json
import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import gtsam
import numpy as np
from peer_interfaces import INTERFACES
from rosbags import typesys
from rosbags.rosbag2 import Reader

from cbsp_ros import Action, Belief, rank, read_graph

MAP_GRAPH = "rtabmap_msgs/msg/MapGraph"
KIMERA_GRAPH = "pose_graph_tools_msgs/msg/PoseGraph"
TOOLBOX_GRAPH = "slam_toolbox/msg/PoseGraph"
NEW_NODE = "slam_toolbox/msg/NewNodeEvent"
MARKERS = "visualization_msgs/msg/MarkerArray"
RECORDINGS_DIRECTORY = Path(__file__).with_name("recordings")
KEY_FUNCTIONS = {"rtabmap": lambda i: i + 1, "slam_toolbox": int, "kimera": lambda i: gtsam.symbol("a", i)}
CLOSURE_SIGMAS = {3: [0.05, 0.2, 0.03], 6: [0.05, 0.2, 0.1, 0.01, 0.04, 0.02]}  # translation first


class Edge(NamedTuple):
    source: int
    target: int
    measured: object
    covariance: np.ndarray  # in GTSAM's convention


class PoseGraph(NamedTuple):
    poses: dict
    edges: list

    def truncate(self, count):
        poses = {i: pose for i, pose in self.poses.items() if i < count}
        return PoseGraph(poses, [edge for edge in self.edges if max(edge[:2]) < count])

    @property
    def dim(self):
        return len(self.edges[0].covariance)


@cache
def load_public_graph(name, count=10**9):
    """Return a public graph at its optimum, with each pose rotated at random and correlated noise on each edge."""
    graph, values = read_graph(name if Path(name).is_absolute() else gtsam.findExampleDataFile(name))
    factors = [graph.at(i) for i in range(graph.size()) if len(graph.at(i).keys()) == 2]
    rng = np.random.default_rng(0)
    planar = isinstance(factors[0].measured(), gtsam.Pose2)
    scales = np.array([0.05, 0.2, 0.02] if planar else [0.01, 0.03, 0.02, 0.05, 0.2, 0.1])
    rotations = {
        key: gtsam.Pose2(0, 0, rng.uniform(-3, 3)) if planar else gtsam.Pose3.Expmap([*rng.normal(size=3), 0, 0, 0])
        for key in values.keys()  # noqa: SIM118
    }
    poses = {key: (values.atPose2 if planar else values.atPose3)(key) * rotation for key, rotation in rotations.items()}
    edges = []
    for factor in factors:
        source, target = sorted(factor.keys())
        measured = factor.measured() if factor.keys()[0] == source else factor.measured().inverse()
        root = scales[:, None] * (np.eye(len(scales)) + 0.25 * rng.uniform(-1, 1, (len(scales),) * 2))
        edges.append(Edge(source, target, rotations[source].inverse() * measured * rotations[target], root @ root.T))
    return PoseGraph(poses, edges).truncate(count)


def build_gtsam_graph(pose_graph, key_function=int):
    """Return the same graph in GTSAM, anchored at its first pose."""
    graph = gtsam.NonlinearFactorGraph()
    values = gtsam.Values()
    kind = "Pose2" if pose_graph.dim == 3 else "Pose3"
    for i, pose in pose_graph.poses.items():
        values.insert(key_function(i), pose)
    for edge in pose_graph.edges:
        noise = gtsam.noiseModel.Gaussian.Covariance(edge.covariance)
        graph.add(
            getattr(gtsam, f"BetweenFactor{kind}")(
                key_function(edge.source), key_function(edge.target), edge.measured, noise
            )
        )
    first = min(pose_graph.poses)
    anchor_noise = gtsam.noiseModel.Isotropic.Sigma(pose_graph.dim, 1e-6)
    graph.add(getattr(gtsam, f"PriorFactor{kind}")(key_function(first), pose_graph.poses[first], anchor_noise))
    return graph, values


def compute_library_gains(pose_graph, pairs):
    """Return the library's gain of a closure between each pair of poses."""
    sigmas = CLOSURE_SIGMAS[3] if pose_graph.dim == 3 else np.roll(CLOSURE_SIGMAS[6], 3)
    between = gtsam.BetweenFactorPose2 if pose_graph.dim == 3 else gtsam.BetweenFactorPose3
    noise = gtsam.noiseModel.Diagonal.Sigmas(np.array(sigmas))
    poses = pose_graph.poses
    actions = [Action(f"{a}-{b}", [between(a, b, poses[a].between(poses[b]), noise)]) for a, b in pairs]
    return rank(Belief.from_graph(*build_gtsam_graph(pose_graph)), actions).scores


def encode_pose(value, names=("position", "orientation")):
    value = gtsam.Pose3(value)
    rotation = value.rotation().toQuaternion()
    position = dict(zip("xyz", value.translation().tolist()))
    return {names[0]: position, names[1]: {"x": rotation.x(), "y": rotation.y(), "z": rotation.z(), "w": rotation.w()}}


def encode_header(frame_id):
    return {"stamp": {"sec": 1, "nanosec": 2}, "frame_id": frame_id}


def encode_link(source, target, kind, measured, information):
    transform = encode_pose(measured, ("translation", "rotation"))
    entries = information.ravel().tolist()
    return {"from_id": source, "to_id": target, "type": kind, "transform": transform, "information": entries}


def compute_ros_information(covariance):
    """Return the information matrix, translation first; a planar graph's entries are at 0, 1 and 5."""
    if len(covariance) == 6:
        return np.linalg.inv(covariance)[np.ix_([3, 4, 5, 0, 1, 2], [3, 4, 5, 0, 1, 2])]
    information = np.eye(6)
    information[np.ix_([0, 1, 5], [0, 1, 5])] = np.linalg.inv(covariance)
    return information


def encode_map_graph(pose_graph):
    links = [
        encode_link(a + 1, b + 1, int(b != a + 1), measured, compute_ros_information(noise))
        for a, b, measured, noise in pose_graph.edges
    ]
    return {
        "header": encode_header("map"),
        "map_to_odom": encode_pose(gtsam.Pose2(3, 4, 1), ("translation", "rotation")),
        "poses_id": [i + 1 for i in pose_graph.poses],
        "poses": [encode_pose(value) for value in pose_graph.poses.values()],
        "links": links,
    }


def encode_kimera_graph(pose_graph, get_robot_and_key=lambda i: (0, i)):
    nodes = [
        {
            "header": encode_header(""),
            "robot_id": get_robot_and_key(i)[0],
            "key": get_robot_and_key(i)[1],
            "pose": encode_pose(value),
        }
        for i, value in pose_graph.poses.items()
    ]
    edges = []
    for a, b, measured, noise in pose_graph.edges:
        covariance = noise
        if len(noise) == 3:  # rotation first
            covariance = np.eye(6)
            covariance[np.ix_([3, 4, 2], [3, 4, 2])] = noise
        edges.append(
            {"header": encode_header("world"[: b % 6]), "type": int(b != a + 1), "pose": encode_pose(measured)}
            | dict(zip(("robot_from", "key_from", "robot_to", "key_to"), get_robot_and_key(a) + get_robot_and_key(b)))
            | {"covariance": covariance.ravel().tolist()}
        )
    return {"header": encode_header("map"), "nodes": nodes, "edges": edges}


def encode_toolbox_edge(edge):
    """Karto keeps the covariance along the source's axes, where GTSAM has it along the measured target's."""
    rotation = np.eye(3)
    rotation[:2, :2] = edge.measured.rotation().matrix()
    entries = (rotation @ edge.covariance @ rotation.T).ravel().tolist()
    return {
        "source_id": edge.source,
        "target_id": edge.target,
        "relative_pose": encode_pose(edge.measured),
        "covariance": entries,
    }


def encode_toolbox_graph(pose_graph):
    nodes = [{"node_id": i, "pose": encode_pose(value)} for i, value in pose_graph.poses.items()]
    return {
        "header": encode_header("map"),
        "nodes": nodes,
        "edges": [encode_toolbox_edge(edge) for edge in pose_graph.edges],
    }


def encode_new_node_event(pose_graph, node):
    empty_edge = Edge(0, 0, gtsam.Pose2(), np.zeros((3, 3)))
    edge = next((edge for edge in pose_graph.edges if edge[:2] == (node - 1, node)), empty_edge)
    return {
        "new_node_id": node,
        "stamp": encode_header("")["stamp"],
        "pose": encode_pose(pose_graph.poses[node]),
        "edge": encode_toolbox_edge(edge),
    }


def encode_marker(namespace, marker_id, position=(0.0, 0.0), points=(), action=0):
    image = {"header": encode_header(""), "format": "", "data": []}
    return {
        "header": encode_header("map"),
        "ns": namespace,
        "id": marker_id,
        "type": 5 if points else 2,  # LINE_LIST or SPHERE
        "action": action,
        "pose": encode_pose(gtsam.Pose2(*position, 0)),
        "scale": dict.fromkeys("xyz", 0.1),
        "color": dict.fromkeys("rgba", 1.0),
        "lifetime": {"sec": 0, "nanosec": 0},
        "frame_locked": False,
        "points": [{"x": x, "y": y, "z": 0.0} for x, y in points],
        "texture": image,
        "mesh_file": {"filename": "", "data": []},
        "mesh_use_embedded_materials": False,
        **{name: [] for name in ("colors", "uv_coordinates")},
        **dict.fromkeys(("texture_resource", "text", "mesh_resource"), ""),
    }


def encode_graph_markers(pose_graph):
    """Return DELETEALL, a sphere for each node, the edges as a line list, and an empty one for localisation."""
    positions = {i: (pose.x(), pose.y()) for i, pose in pose_graph.poses.items()}
    points = [positions[i] for edge in pose_graph.edges for i in edge[:2]]
    nodes = [encode_marker("slam_toolbox", i, position) for i, position in positions.items()]
    lines = [encode_marker("slam_toolbox_edges", 0, points=points), encode_marker("slam_toolbox_edges", 1)]
    return {"markers": [encode_marker("", 0, action=3), *nodes, *lines]}


def remove_trailing_closures(pose_graph, count):
    """Drop the closures of the last `count` poses, as slam_toolbox's graph is between two closures."""
    first = len(pose_graph.poses) - count
    return PoseGraph(
        pose_graph.poses, [edge for edge in pose_graph.edges if max(edge[:2]) < first or edge.target == edge.source + 1]
    )


def build_session(system, pose_graph, event_count=0):
    """Return the (topic, type, fields) of each message; slam_toolbox sends the last `event_count` poses as events."""
    if system == "rtabmap":
        return [("mapGraph", MAP_GRAPH, encode_map_graph(pose_graph))]
    if system == "kimera":
        return [("pose_graph", KIMERA_GRAPH, encode_kimera_graph(pose_graph))]
    first = len(pose_graph.poses) - event_count
    events = [
        ("slam_toolbox/new_node_event", NEW_NODE, encode_new_node_event(pose_graph, i))
        for i in range(first, first + event_count)
    ]
    return [("slam_toolbox/pose_graph", TOOLBOX_GRAPH, encode_toolbox_graph(pose_graph.truncate(first))), *events]


def read_recording(release):
    """Return the (topic, type, bytes) of each message that this release of the real slam_toolbox published."""
    with Reader(RECORDINGS_DIRECTORY / f"slam_toolbox_{release}") as reader:
        return [(connection.topic, connection.msgtype, bytes(data)) for connection, _, data in reader.messages()]


@cache
def get_typestore():
    store = typesys.get_typestore(typesys.Stores.ROS2_JAZZY)
    for package in ("rtabmap_msgs", "slam_toolbox", "pose_graph_tools_msgs"):
        for name, fields in INTERFACES[package].items():
            store.register(typesys.get_types_from_msg(fields.replace("; ", "\n"), f"{package}/{name[:-4]}"))
    return store


def serialize_message(type_name, fields, store=None, little_endian=True):
    """Return a message's CDR bytes, from rosbags' serialiser."""
    store = store or get_typestore()

    def build_field(node, value):
        kind, detail = node
        if kind.name == "NAME":
            members = store.fielddefs[detail][1]
            return store.types[detail](**{name: build_field(member, value[name]) for name, member in members})
        if kind.name == "BASE":
            return value
        item = detail[0]
        return (
            np.array(value, item[1][0]) if item[0].name == "BASE" else [build_field(item, element) for element in value]
        )

    members = {name: build_field(member, fields[name]) for name, member in store.fielddefs[type_name][1]}
    return bytes(store.serialize_cdr(store.types[type_name](**members), type_name, little_endian=little_endian))


def build_ros_message(type_name, fields):
    """Return an rclpy message, built field by field."""
    package, *_, name = type_name.split("/")
    message = getattr(import_module(f"{package}.msg"), name)()
    for field, value in fields.items():
        kind = message.get_fields_and_field_types()[field].removeprefix("sequence<").removesuffix(">")
        if "/" in kind:
            value = (
                build_ros_message(kind, value)
                if isinstance(value, dict)
                else [build_ros_message(kind, v) for v in value]
            )
        setattr(message, field, value)
    return message


def publish_messages(messages, latched=None, subscriber_count=1):
    """Like the real systems, send a message only once something subscribes to it."""
    import rclpy
    from rclpy.qos import DurabilityPolicy, QoSProfile

    rclpy.init()
    node = rclpy.create_node("slam")
    publishers = {}
    try:
        for topic, type_name, fields in messages:
            message = build_ros_message(type_name, fields)
            if topic not in publishers:
                is_latched = type_name in (MAP_GRAPH, TOOLBOX_GRAPH) if latched is None else latched
                durability = DurabilityPolicy.TRANSIENT_LOCAL if is_latched else DurabilityPolicy.VOLATILE
                profile = QoSProfile(depth=100 if type_name == NEW_NODE else 1, durability=durability)
                publishers[topic] = node.create_publisher(type(message), topic, profile)
                while publishers[topic].get_subscription_count() < subscriber_count:
                    rclpy.spin_once(node, timeout_sec=0.05)
                rclpy.spin_once(node, timeout_sec=0.3)  # until the other side has matched too
            publishers[topic].publish(message)
        rclpy.spin(node)
    except (KeyboardInterrupt, rclpy.executors.ExternalShutdownException):
        pass


if __name__ == "__main__":
    publish_messages(**json.loads(Path(sys.argv[1]).read_text()))
