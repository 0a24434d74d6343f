"""Turn lidar scans into landmark detections and an occupancy grid (a ROS node)."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Settings are ROS parameters."""
    parser.epilog = "Give parameters after --ros-args; docs/parameters.md lists them."


def run(arguments: argparse.Namespace) -> int:
    """Spin the node."""
    from cbsp_ros.ros.frontend import FrontEnd
    from cbsp_ros.ros.run import spin

    return spin(FrontEnd, arguments.ros_args)
