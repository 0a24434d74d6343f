"""Replays Victoria Park through iSAM2 and the planner on a private ROS domain, then exits."""

from pathlib import Path

from ament_index_python.packages import get_package_share_directory
from launch.actions import IncludeLaunchDescription
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node

from launch import LaunchDescription

LAUNCH_DIRECTORY = Path(get_package_share_directory("cbsp_ros"), "launch")


def generate_launch_description():
    estimator = Node(
        package="cbsp_ros",
        executable="cbsp",
        exec_name="estimator",
        arguments=["estimator"],
        namespace=LaunchConfiguration("namespace"),
        parameters=[LaunchConfiguration("params_file"), {"use_sim_time": LaunchConfiguration("use_sim_time")}],
        output="screen",
    )
    includes = [
        IncludeLaunchDescription(str(LAUNCH_DIRECTORY / f"{name}.launch.py")) for name in ("private", "planner")
    ]
    return LaunchDescription([*includes, estimator])  # the included files declare the launch arguments
