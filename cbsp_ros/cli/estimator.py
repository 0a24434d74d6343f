"""Run an iSAM2 node that replays a graph file step by step, or builds its graph live."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the option that selects the source of measurements."""
    parser.add_argument("--live", action="store_true", help="read odometry and detections from topics")
    parser.epilog = "It replays Victoria Park, or another file with: --ros-args -p file:=GRAPH"


def run(arguments: argparse.Namespace) -> int:
    """Spin the node until the replay is finished, or until SIGINT."""
    from cbsp_ros.ros.common.spinning import run_node

    def create_node() -> object:  # the imports are slow, so they run after the signal handlers are installed
        if arguments.live:
            from cbsp_ros.ros.slam.live_estimator import LiveEstimatorNode

            return LiveEstimatorNode()
        from cbsp_ros.ros.slam.replay_estimator import ReplayEstimatorNode

        return ReplayEstimatorNode()

    return run_node(create_node, arguments.ros_args)
