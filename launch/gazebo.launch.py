"""The planner drives a robot in Gazebo, through ros_gz, on a private ROS domain."""

import shlex
from pathlib import Path

from ament_index_python.packages import PackageNotFoundError, get_package_share_directory
from launch.actions import DeclareLaunchArgument, IncludeLaunchDescription
from launch.conditions import IfCondition, UnlessCondition
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node

from launch import LaunchDescription

SHARE_DIRECTORY = Path(get_package_share_directory("cbsp_ros"))
CONFIG_DIRECTORY = SHARE_DIRECTORY / "config"


def generate_launch_description():
    try:
        get_package_share_directory("ros_gz_bridge")
        gazebo_launch_file = Path(get_package_share_directory("ros_gz_sim"), "launch", "gz_sim.launch.py")
    except PackageNotFoundError:
        raise RuntimeError("this needs ros_gz: install ros-$ROS_DISTRO-ros-gz, or run `make gazebo`") from None

    def include_gazebo(options, condition):
        gz_args = f"{options} {shlex.quote(str(CONFIG_DIRECTORY / 'rooms.sdf'))}"  # ros_gz_sim passes it to a shell
        return IncludeLaunchDescription(
            str(gazebo_launch_file), launch_arguments=[("gz_args", gz_args)], condition=condition
        )

    bridge = Node(
        package="ros_gz_bridge",
        executable="parameter_bridge",
        namespace=LaunchConfiguration("namespace"),
        parameters=[{"config_file": str(CONFIG_DIRECTORY / "bridge.yaml")}],
        output="screen",
    )
    parameter_file = str(CONFIG_DIRECTORY / "gazebo.yaml")
    return LaunchDescription(
        [
            DeclareLaunchArgument(
                "params_file", default_value=parameter_file, description="Parameters for the cbsp nodes."
            ),
            DeclareLaunchArgument("headless", default_value="false", description="Open no Gazebo window."),
            IncludeLaunchDescription(str(SHARE_DIRECTORY / "launch" / "private.launch.py")),
            IncludeLaunchDescription(
                str(SHARE_DIRECTORY / "launch" / "closed_loop.launch.py"), launch_arguments=[("use_sim_time", "true")]
            ),
            include_gazebo("-r -s --headless-rendering", IfCondition(LaunchConfiguration("headless"))),
            include_gazebo("-r", UnlessCondition(LaunchConfiguration("headless"))),
            bridge,
        ]
    )
