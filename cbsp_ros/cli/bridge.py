"""Bridge topics between Gazebo and ROS where ros_gz_bridge is not installed (a ROS node)."""

import argparse
import os
import sys
from pathlib import Path


def add_python_argument(parser: argparse.ArgumentParser) -> None:
    """Add --gz-python."""
    description = "a Python that can import gz.transport and gz.msgs (default: $CBSP_GZ_PYTHON, or this one)"
    default = os.environ.get("CBSP_GZ_PYTHON", sys.executable)
    parser.add_argument("--gz-python", default=default, metavar="PROGRAM", help=description)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the configuration file and --gz-python."""
    parser.add_argument("config", type=Path, help="a YAML file in ros_gz_bridge's format, such as config/bridge.yaml")
    add_python_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    """Spin the node until SIGINT."""
    from cbsp_ros.ros.common.spinning import run_node
    from cbsp_ros.ros.simulation.bridge import BridgeNode, read_bridge_config

    topics = read_bridge_config(arguments.config)
    return run_node(lambda: BridgeNode(topics, arguments.gz_python), arguments.ros_args)
