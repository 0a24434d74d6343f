"""The latency that an adapter adds to a decision, from a SLAM system's message to `selected_action`, over DDS.

The same graph reaches a planner in two ways: as the system's own message through `cbsp adapter`, and already
converted on `graph_estimate`. Messages are serialised beforehand, since that takes a C++ system negligible time.

With --deserialization, compare the adapters' CDR reader with rclpy and rosbags instead.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from time import perf_counter

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "test"))

import peer_interfaces
import slam_systems as slam

from cbsp_ros.adapters.conversion import convert_to_estimate
from cbsp_ros.adapters.registry import ADAPTERS
from cbsp_ros.adapters.settings import AdapterSettings
from cbsp_ros.cli.processes import run_commands
from cbsp_ros.exchange.measurements import MeasurementKind
from cbsp_ros.exchange.messages import encode_candidates, encode_estimate
from cbsp_ros.exchange.specs import ActionSpec, Measurement
from cbsp_ros.ros.common.environment import create_private_environment

CANDIDATE_COUNT = 100
WARM_UP_ROUNDS = 2
DECISION_TIMEOUT = 180  # seconds


def load_planar_graph(pose_count):
    return slam.load_public_graph("w10000.graph").truncate(pose_count)


def load_spatial_graph(pose_count):
    """Return copies of sphere2500, joined end to end."""
    sphere = slam.load_public_graph("sphere2500.txt")
    poses = {}
    edges = []
    for offset in range(0, pose_count, len(sphere.poses)):
        poses |= {offset + index: pose for index, pose in sphere.poses.items()}
        edges += [edge._replace(source=offset + edge.source, target=offset + edge.target) for edge in sphere.edges]
        if offset:
            edges.append(slam.Edge(offset - 1, offset, poses[offset - 1].between(poses[offset]), edges[0].covariance))
    return slam.PoseGraph(poses, edges).truncate(pose_count)


def decode_graph(adapter_name, type_name, data):
    adapter = ADAPTERS[adapter_name](AdapterSettings())
    adapter.receive_message(type_name, data)
    return adapter.build_graph()


def create_closure_specs(adapter_name, pose_graph):
    specs = []
    for index in np.linspace(0, len(pose_graph.poses) - 2, CANDIDATE_COUNT).astype(int).tolist():
        key = slam.KEY_FUNCTIONS[adapter_name](index)
        closure = Measurement(MeasurementKind.RELATIVE_POSE, None, key, slam.CLOSURE_SIGMAS[pose_graph.dim])
        specs.append(ActionSpec(str(index), [closure]))
    return specs


def measure_decisions(node, adapter_name, pose_graph, round_count):
    """Return the median seconds of a decision without and with the adapter."""
    import rclpy

    from cbsp_ros.msg import CandidateActions, FactorGraphEstimate, SelectedAction
    from cbsp_ros.ros.common.messages import fill_message
    from cbsp_ros.ros.common.qos import LATCHED_QOS

    [(topic, type_name, fields)] = slam.build_session(adapter_name, pose_graph)
    data = slam.serialize_message(type_name, fields)
    estimate, _ = convert_to_estimate(decode_graph(adapter_name, type_name, data), AdapterSettings())

    # Two planners, since one refuses to decide while two publishers send estimates.
    namespace = f"/{adapter_name}_{pose_graph.dim}_{len(pose_graph.poses)}"
    direct_namespace = f"{namespace}_direct"
    decisions = []
    candidate_fields = encode_candidates(specs=create_closure_specs(adapter_name, pose_graph))
    for prefix in (namespace, direct_namespace):
        node.create_subscription(SelectedAction, f"{prefix}/selected_action", decisions.append, LATCHED_QOS)
        candidate_publisher = node.create_publisher(CandidateActions, f"{prefix}/candidate_actions", LATCHED_QOS)
        candidate_publisher.publish(fill_message(CandidateActions(), candidate_fields))
    estimate_publisher = node.create_publisher(FactorGraphEstimate, f"{direct_namespace}/graph_estimate", LATCHED_QOS)
    graph_class = type(slam.build_ros_message(type_name, {}))
    graph_publisher = node.create_publisher(graph_class, f"{namespace}/{topic}", LATCHED_QOS)

    def get_decided_revisions():
        return {(decision.stream_id, decision.estimate_revision) for decision in decisions if decision.action_id}

    def measure_latency(publisher, message):
        previous_revisions = get_decided_revisions()
        start_time = perf_counter()
        publisher.publish(message)
        while get_decided_revisions() == previous_revisions:
            if perf_counter() > start_time + DECISION_TIMEOUT:
                sys.exit(f"no decision within {DECISION_TIMEOUT} s: {decisions[-1:]}")
            rclpy.spin_once(node, timeout_sec=0.1)
        return perf_counter() - start_time

    ros_arguments = ["--ros-args", "--log-level", "warn", "-p"]
    commands = [
        ["planner", *ros_arguments, "stale_after:=0", "-r", f"__ns:={direct_namespace}"],
        ["planner", *ros_arguments, "stale_after:=0", "-r", f"__ns:={namespace}"],
        ["adapter", adapter_name, *ros_arguments, "repeat_period:=0", "-r", f"__ns:={namespace}"],
    ]
    latencies = []
    with run_commands(commands):
        for round_index in range(WARM_UP_ROUNDS + round_count):
            message = fill_message(FactorGraphEstimate(), encode_estimate(estimate) | {"stream_id": 1 + round_index})
            latencies.append((measure_latency(estimate_publisher, message), measure_latency(graph_publisher, data)))
    return np.median(latencies[WARM_UP_ROUNDS:], axis=0)


def measure_deserialization(adapter_name, pose_graph, round_count):
    """Return the median seconds that the adapter takes to build its graph, and rclpy and rosbags their objects."""
    from rclpy.serialization import deserialize_message

    [(_, type_name, fields)] = slam.build_session(adapter_name, pose_graph)
    data = slam.serialize_message(type_name, fields)
    message_class = type(slam.build_ros_message(type_name, {}))
    decoders = [
        lambda: decode_graph(adapter_name, type_name, data),
        lambda: deserialize_message(data, message_class),
        lambda: slam.get_typestore().deserialize_cdr(data, type_name),
    ]
    seconds = np.zeros((1 + round_count, len(decoders)))
    for round_seconds in seconds:
        for index, decode_message in enumerate(decoders):
            start_time = perf_counter()
            decode_message()
            round_seconds[index] = perf_counter() - start_time
    return np.median(seconds[1:], axis=0)


def iterate_cases(pose_counts):
    """Yield the adapter's name, the graph and the first three cells of its table row."""
    for pose_count in pose_counts:
        for space, load_graph, adapter_names in (
            ("planar", load_planar_graph, ADAPTERS),
            ("spatial", load_spatial_graph, ("rtabmap", "kimera")),
        ):
            pose_graph = load_graph(pose_count)
            for name in adapter_names:
                cells = f"| {ADAPTERS[name].title}, {space} | {len(pose_graph.poses):,} | {len(pose_graph.edges):,} |"
                yield name, pose_graph, cells


def print_decision_table(pose_counts, round_count):
    import rclpy

    rclpy.init()
    node = rclpy.create_node("benchmark")
    print("| System | Poses | Links | Decision, ms | With the adapter, ms | Added, ms | Ratio |\n|---|" + "---:|" * 6)
    for adapter_name, pose_graph, cells in iterate_cases(pose_counts):
        direct, adapted = measure_decisions(node, adapter_name, pose_graph, round_count) * 1e3
        print(f"{cells} {direct:.0f} | {adapted:.0f} | {adapted - direct:.0f} | {adapted / direct:.1f} |", flush=True)


def print_deserialization_table(pose_counts, round_count):
    print("| System | Poses | Links | Adapter, ms | rclpy, ms | rosbags, ms |\n|---|" + "---:|" * 5)
    for adapter_name, pose_graph, cells in iterate_cases(pose_counts):
        milliseconds = measure_deserialization(adapter_name, pose_graph, round_count) * 1e3
        print(cells, *(f"{value:,.0f} |" for value in milliseconds), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--poses", type=int, nargs="+", default=[500, 10_000])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--deserialization", action="store_true", help="time only the decoding of one graph message")
    arguments = parser.parse_args()
    prefix = peer_interfaces.build_interfaces()
    if str(prefix) not in os.environ.get("PYTHONPATH", ""):  # the library search path is fixed at process start
        environment = os.environ | peer_interfaces.get_environment(prefix) | create_private_environment()
        sys.exit(subprocess.run([sys.executable, *sys.argv], env=environment).returncode)
    print_table = print_deserialization_table if arguments.deserialization else print_decision_table
    print_table(arguments.poses, arguments.rounds)


if __name__ == "__main__":
    main()
