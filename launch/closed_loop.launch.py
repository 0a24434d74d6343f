"""The front end, estimator, planner and follower, which compute `cmd_vel` from `odom` and `scan`."""

from pathlib import Path

from ament_index_python.packages import get_package_share_directory
from launch.actions import IncludeLaunchDescription
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node

from launch import LaunchDescription

PLANNER_LAUNCH_FILE = Path(get_package_share_directory("cbsp_ros"), "launch", "planner.launch.py")


def generate_launch_description():
    nodes = [
        Node(
            package="cbsp_ros",
            executable="cbsp",
            exec_name=arguments[0],
            arguments=arguments,
            namespace=LaunchConfiguration("namespace"),
            parameters=[LaunchConfiguration("params_file"), {"use_sim_time": LaunchConfiguration("use_sim_time")}],
            remappings=[("map", LaunchConfiguration("map_topic"))],
            output="screen",
        )
        for arguments in (["frontend"], ["estimator", "--live"], ["follower"])
    ]
    # The included file declares the launch arguments.
    return LaunchDescription([IncludeLaunchDescription(str(PLANNER_LAUNCH_FILE)), *nodes])
