"""Action servers with Nav2's names, types and behaviour, run as a process.

As in Nav2 1.3: goals are rejected until the servers are active; a new goal or a pose on `goal_pose` aborts the running
one with error code 0, and so does deactivation; a goal succeeds 0.25 m short; a failure has a code but no message.

Each goal, cancellation and rejection is published on `nav2_events`. The commands on `nav2_commands` are "arrive",
"fail", "abort" (no error code), "activate" and "deactivate". Options: "inactive" to start so; "automatic" to arrive at
once; "tf" to publish the robot's pose at 10 Hz.
"""

import math
import sys
import time
from contextlib import suppress

import rclpy
from geometry_msgs.msg import PoseStamped
from nav2_msgs.action import ComputePathToPose, FollowPath, NavigateToPose
from nav_msgs.msg import Path
from rclpy.action import ActionClient, ActionServer, CancelResponse, GoalResponse
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.task import Future
from std_msgs.msg import String

from cbsp_ros.ros.common.transforms import TransformBroadcaster, create_transform_message

GOAL_TOLERANCE = 0.25
HISTORY_QOS = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)


class Nav2Node(Node):
    def __init__(self, options):
        super().__init__("nav2")
        self.is_active = "inactive" not in options
        self.is_automatic = "automatic" in options
        self.position = complex(10, 0)
        self.running = None  # the goal handle, and the future of its outcome
        self.event_publisher = self.create_publisher(String, "nav2_events", HISTORY_QOS)
        self.path_publisher = self.create_publisher(Path, "nav2_paths", HISTORY_QOS)
        callbacks = {"goal_callback": self.on_goal, "callback_group": ReentrantCallbackGroup()}
        self.servers = [
            ActionServer(self, action, name, self.execute_goal, cancel_callback=self.on_cancel, **callbacks)
            for action, name in ((NavigateToPose, "navigate_to_pose"), (FollowPath, "follow_path"))
        ]
        self.servers.append(ActionServer(self, ComputePathToPose, "compute_path_to_pose", compute_route, **callbacks))
        client = ActionClient(self, NavigateToPose, "navigate_to_pose")
        self.create_subscription(
            PoseStamped, "goal_pose", lambda pose: client.send_goal_async(NavigateToPose.Goal(pose=pose)), 1
        )
        self.create_subscription(String, "nav2_commands", lambda message: self.run_command(message.data), 10)
        self.create_timer(0.1, self.poll_goal)
        self.broadcaster = TransformBroadcaster(self) if "tf" in options else None
        if self.broadcaster:
            self.create_timer(0.1, self.publish_pose)

    def publish_pose(self):
        pose = self.position.real, self.position.imag, math.pi
        now = self.get_clock().now().nanoseconds
        self.broadcaster.send_transform(create_transform_message(now, "map", "base_link", pose))

    def publish_event(self, event, request):
        self.event_publisher.publish(String(data=f"{event} {round(get_goal_position(request).real)}"))

    def on_goal(self, request):
        if not self.is_active:
            self.publish_event("rejected", request)
        return GoalResponse.ACCEPT if self.is_active else GoalResponse.REJECT

    def on_cancel(self, goal_handle):
        if self.running and self.running[0] is goal_handle:
            self.publish_event("cancel", goal_handle.request)
        return CancelResponse.ACCEPT

    async def execute_goal(self, goal_handle):
        request = goal_handle.request
        self.finish_goal("abort")
        self.running = goal_handle, Future(executor=self.executor)
        is_path = isinstance(request, FollowPath.Goal)
        if is_path:
            self.path_publisher.publish(request.path)
        self.publish_event("goal", request)
        outcome = await self.running[1]
        if outcome == "arrive":
            offset = get_goal_position(request) - self.position
            self.position += offset * max(1 - GOAL_TOLERANCE / max(abs(offset), 1e-9), 0)
            if self.broadcaster:  # a real robot is there before Nav2 says so
                self.publish_pose()
                time.sleep(0.1)
        {"arrive": goal_handle.succeed, "cancel": goal_handle.canceled}.get(outcome, goal_handle.abort)()
        error_code = FollowPath.Result.FAILED_TO_MAKE_PROGRESS if outcome == "fail" else 0
        return (FollowPath if is_path else NavigateToPose).Result(error_code=error_code)

    def run_command(self, command):
        if command in ("activate", "deactivate"):
            self.is_active = command == "activate"
            command = "abort"
        self.finish_goal(command)

    def poll_goal(self):
        if self.running and self.running[0].is_cancel_requested:
            self.finish_goal("cancel")
        elif self.is_automatic:
            self.finish_goal("arrive")

    def finish_goal(self, outcome):
        if self.running:
            self.running[1].set_result(outcome)
            self.running = None


def get_goal_position(request):
    stamped_pose = (
        request.path.poses[-1] if hasattr(request, "path") else getattr(request, "pose", None) or request.goal
    )
    return complex(stamped_pose.pose.position.x, stamped_pose.pose.position.y)


def compute_route(goal_handle):
    """Goals beyond x = 7 have no route; the others are reached via y = 5."""
    result = ComputePathToPose.Result()
    goal = goal_handle.request.goal
    if goal.pose.position.x > 7:
        result.error_code = ComputePathToPose.Result.NO_VALID_PATH
        goal_handle.abort()
        return result
    result.path.poses = [PoseStamped(), PoseStamped(), goal]
    result.path.poses[0].pose.position.x = 10.0
    result.path.poses[1].pose.position.y = 5.0
    goal_handle.succeed()
    return result


rclpy.init()
with suppress(KeyboardInterrupt, rclpy.executors.ExternalShutdownException):
    rclpy.spin(Nav2Node(sys.argv[1:]))
