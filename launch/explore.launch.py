"""Explore with slam_toolbox and Nav2: on a robot, or with sim:=true in the built-in simulator."""

from pathlib import Path

import yaml
from ament_index_python.packages import get_package_share_directory
from launch.actions import DeclareLaunchArgument, GroupAction, IncludeLaunchDescription, OpaqueFunction
from launch.conditions import IfCondition
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node, SetParameter

from cbsp_ros.adapters.slam_toolbox_parameters import derive_planner_parameters
from launch import LaunchDescription

SHARE_DIRECTORY = Path(get_package_share_directory("cbsp_ros"))
CONFIG_DIRECTORY = SHARE_DIRECTORY / "config"
ARGUMENTS = {
    "sim": ("false", "Explore the built-in simulator's world, on a private ROS domain."),
    "execute": (LaunchConfiguration("sim"), "Drive the robot. By default only a simulated one is driven."),
    "use_sim_time": (LaunchConfiguration("sim"), "Take the time from /clock."),
    "params_file": (str(CONFIG_DIRECTORY / "explore.yaml"), "Parameters for the planner, adapter and simulator."),
    "slam_params_file": (
        str(CONFIG_DIRECTORY / "slam_toolbox.yaml"),
        "Overrides of slam_toolbox's stock parameters; 'stock' for none.",
    ),
    "nav2_params_file": (str(CONFIG_DIRECTORY / "nav2.yaml"), "Nav2's parameters; 'none' if Nav2 is already running."),
    "map": ("", "With sim:=true, a map_server YAML file instead of a generated building."),
    "seed": ("", "With sim:=true, the seed of the generated building, the start pose and the noise."),
}
NAV2_PACKAGES = {
    "controller_server": "nav2_controller",
    "planner_server": "nav2_planner",
    "behavior_server": "nav2_behaviors",
    "bt_navigator": "nav2_bt_navigator",
}


def generate_launch_description():
    arguments = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in ARGUMENTS.items()
    ]
    return LaunchDescription([*arguments, OpaqueFunction(function=_create_actions)])


def _create_actions(context):
    values = {name: LaunchConfiguration(name).perform(context) for name in ARGUMENTS}
    for name, keyword in (("slam_params_file", "stock"), ("nav2_params_file", "none")):
        if values[name] != keyword and not Path(values[name]).is_file():  # launch_ros would only warn
            raise FileNotFoundError(f"{name}: there is no file {values[name]}")
    clock = {"use_sim_time": IfCondition(values["use_sim_time"]).evaluate(context)}
    actions = []
    if IfCondition(values["sim"]).evaluate(context):
        actions += [_include_launch_file("private"), _create_simulator_node(values)]

    stock_file = Path(get_package_share_directory("slam_toolbox"), "config", "mapper_params_online_async.yaml")
    slam_files = (
        [stock_file] if values["slam_params_file"] == "stock" else [stock_file, Path(values["slam_params_file"])]
    )
    planner_defaults = derive_planner_parameters(_read_parameters(slam_files))  # params_file overrides them
    setters = [SetParameter(name, value) for name, value in planner_defaults.items()]
    actions.append(GroupAction([*setters, _include_launch_file("planner", slam="slam_toolbox")]))

    slam_parameters = [*slam_files, clock]
    actions.append(_create_node("slam_toolbox", "async_slam_toolbox_node", slam_parameters, name="slam_toolbox"))
    managed_nodes = ["slam_toolbox"]
    if values["nav2_params_file"] != "none":
        nav2_parameters = [values["nav2_params_file"], clock, {"bond_heartbeat_period": 0.0}]
        actions += [_create_node(package, name, nav2_parameters) for name, package in NAV2_PACKAGES.items()]
        managed_nodes += NAV2_PACKAGES
    # No bonds: the planner itself stops when one of these nodes does.
    manager_parameters = [{"autostart": True, "node_names": managed_nodes, "bond_timeout": 0.0}]
    manager = _create_node("nav2_lifecycle_manager", "lifecycle_manager", manager_parameters, name="explore_manager")
    return [*actions, manager]


def _read_parameters(paths):
    """Return the parameters in ROS parameter files for one node; later files override earlier ones."""
    parameters = {}
    for path in paths:
        for node in yaml.safe_load(path.read_text()).values():
            parameters |= node.get("ros__parameters", {})
    return parameters


def _include_launch_file(name, **arguments):
    path = SHARE_DIRECTORY / "launch" / f"{name}.launch.py"
    return IncludeLaunchDescription(str(path), launch_arguments=arguments.items())


def _create_simulator_node(values):
    overrides = [{name: convert(values[name])} for name, convert in (("map", str), ("seed", int)) if values[name]]
    parameters = [values["params_file"], *overrides]
    return _create_node("cbsp_ros", "cbsp", parameters, exec_name="simulator", arguments=["simulator"])


def _create_node(package, executable, parameters, **options):
    return Node(package=package, executable=executable, parameters=parameters, output="screen", **options)
