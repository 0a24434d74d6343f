"""Run the node that converts another SLAM system's graph to graph_estimate."""

import argparse

from cbsp_ros.adapters.settings import ADAPTER_NAMES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the SLAM system's name; the settings are ROS parameters."""
    parser.add_argument("slam", choices=ADAPTER_NAMES, help="the system whose topics are read")


def run(arguments: argparse.Namespace) -> int:
    """Spin the node until SIGINT."""
    from cbsp_ros.ros.common.spinning import run_node
    from cbsp_ros.ros.slam.adapter import AdapterNode

    return run_node(lambda: AdapterNode(arguments.slam), arguments.ros_args)
