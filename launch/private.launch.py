"""Included first by demos and simulations: selects a private ROS domain, and shuts down when any process exits."""

from launch.actions import (
    DeclareLaunchArgument,
    GroupAction,
    LogInfo,
    RegisterEventHandler,
    SetEnvironmentVariable,
    Shutdown,
)
from launch.conditions import IfCondition
from launch.event_handlers import OnProcessExit
from launch.substitutions import LaunchConfiguration

from cbsp_ros.ros.common.environment import create_private_environment
from launch import LaunchDescription


def generate_launch_description():
    environment = create_private_environment()
    isolation = [SetEnvironmentVariable(name, value) for name, value in environment.items()]
    hint = LogInfo(msg=f"To watch from another terminal: export ROS_DOMAIN_ID={environment['ROS_DOMAIN_ID']}")
    return LaunchDescription(
        [
            DeclareLaunchArgument("private", default_value="true", description="Use a private ROS domain."),
            GroupAction([*isolation, hint], scoped=False, condition=IfCondition(LaunchConfiguration("private"))),
            RegisterEventHandler(OnProcessExit(on_exit=_shut_down_launch)),
        ]
    )


def _shut_down_launch(event, context):
    """Shut down all processes when one exits, because each depends on the others."""
    return None if context.is_shutdown else Shutdown(reason=f"{event.process_name} has exited")
