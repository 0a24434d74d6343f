"""Run the planner node."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add only a help text: the settings are ROS parameters."""
    parser.epilog = "Set ROS parameters after --ros-args, as in: cbsp planner --ros-args -p objective:=final_pose"


def run(arguments: argparse.Namespace) -> int:
    """Spin the node until SIGINT."""
    from cbsp_ros.ros.common.spinning import run_node

    def create_node() -> object:  # the imports are slow, so they run after the signal handlers are installed
        from cbsp_ros.ros.planner.node import PlannerNode

        return PlannerNode()

    return run_node(create_node, arguments.ros_args)
