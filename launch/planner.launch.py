"""The planner, optionally with an adapter for another SLAM system and with rviz2."""

from pathlib import Path

from ament_index_python.packages import get_package_share_directory
from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch.conditions import IfCondition
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node

from cbsp_ros.adapters.settings import ADAPTER_NAMES
from launch import LaunchDescription

CONFIG_DIRECTORY = Path(get_package_share_directory("cbsp_ros"), "config")
ARGUMENTS = {
    "namespace": ("", "Namespace of the nodes and their topics; one for each robot."),
    "params_file": (str(CONFIG_DIRECTORY / "planner.yaml"), "Parameters for cbsp_planner and cbsp_adapter."),
    "execute": ("false", "Drive the robot; otherwise the planner only advises."),
    "use_sim_time": ("false", "Take the time from /clock."),
    "slam_topic": ("", "The SLAM system's graph topic, if it has none of its default names."),
    "robot_id": ("", "With slam:=kimera and a team's graph, the robot to plan for."),
    "map_topic": ("map", "The occupancy grid, if there is one."),
    "rviz": ("false", "Start rviz2."),
}


def generate_launch_description():
    slam_argument = DeclareLaunchArgument(
        "slam", default_value="none", choices=["none", *ADAPTER_NAMES], description="The SLAM system to read."
    )
    other_arguments = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in ARGUMENTS.items()
    ]
    return LaunchDescription([slam_argument, *other_arguments, OpaqueFunction(function=_create_nodes)])


def _create_nodes(context):
    values = {name: LaunchConfiguration(name).perform(context) for name in ("slam", *ARGUMENTS)}
    if not Path(values["params_file"]).is_file():  # launch_ros would only warn, and run with the defaults
        raise FileNotFoundError(f"params_file: there is no file {values['params_file']}")
    if values["robot_id"] and not values["robot_id"].isdecimal():
        raise ValueError(f"robot_id must be a non-negative integer, got {values['robot_id']!r}")
    # A launch argument at its default does not override the parameter file.
    clock_overrides = [{"use_sim_time": True}] if IfCondition(values["use_sim_time"]).evaluate(context) else []
    adapter_overrides = [
        {name: value_type(values[name])}
        for name, value_type in (("slam_topic", str), ("robot_id", int))
        if values[name]
    ]
    node_options = {"namespace": values["namespace"], "remappings": [("map", values["map_topic"])], "output": "screen"}

    def create_cbsp_node(*arguments, defaults=(), overrides=()):
        return Node(
            package="cbsp_ros",
            executable="cbsp",
            exec_name=arguments[0],
            arguments=arguments,
            parameters=[*defaults, values["params_file"], *clock_overrides, *overrides],
            **node_options,
        )

    planner_overrides = [{"execute": True}] if IfCondition(values["execute"]).evaluate(context) else []
    planner_defaults = [{"slam_profile": values["slam"]}] if values["slam"] != "none" else []
    nodes = [create_cbsp_node("planner", defaults=planner_defaults, overrides=planner_overrides)]
    if values["slam"] != "none":
        nodes.append(create_cbsp_node("adapter", values["slam"], overrides=adapter_overrides))
    if IfCondition(values["rviz"]).evaluate(context):
        arguments = ["-d", str(CONFIG_DIRECTORY / "cbsp.rviz")]
        rviz = Node(
            package="rviz2", executable="rviz2", arguments=arguments, parameters=clock_overrides, **node_options
        )
        nodes.insert(0, rviz)
    return nodes
