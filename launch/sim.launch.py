"""The planner drives a robot in the built-in simulator, on a private ROS domain."""

from pathlib import Path

from ament_index_python.packages import get_package_share_directory
from launch.actions import DeclareLaunchArgument, IncludeLaunchDescription, OpaqueFunction
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from launch import LaunchDescription

SHARE_DIRECTORY = Path(get_package_share_directory("cbsp_ros"))
ARGUMENTS = {
    "params_file": (str(SHARE_DIRECTORY / "config" / "sim.yaml"), "Parameters for every node."),
    "map": ("", "A map_server YAML file, instead of a generated building."),
    "seed": ("", "Seed of the generated building, the start pose and the noise."),
}


def generate_launch_description():
    return LaunchDescription(
        [
            *(
                DeclareLaunchArgument(name, default_value=default, description=description)
                for name, (default, description) in ARGUMENTS.items()
            ),
            IncludeLaunchDescription(str(SHARE_DIRECTORY / "launch" / "private.launch.py")),
            IncludeLaunchDescription(
                str(SHARE_DIRECTORY / "launch" / "closed_loop.launch.py"), launch_arguments=[("use_sim_time", "true")]
            ),
            OpaqueFunction(function=_create_simulator_node),
        ]
    )


def _create_simulator_node(context):
    overrides = [
        {name: ParameterValue(LaunchConfiguration(name), value_type=value_type)}
        for name, value_type in (("map", str), ("seed", int))
        if LaunchConfiguration(name).perform(context)
    ]
    node = Node(
        package="cbsp_ros",
        executable="cbsp",
        exec_name="simulator",
        arguments=["simulator"],
        namespace=LaunchConfiguration("namespace"),
        parameters=[LaunchConfiguration("params_file"), *overrides],
        output="screen",
    )
    return [node]
