"""The node that runs iSAM2 on odometry, landmark detections and loop closures, and publishes `map` to `odom`."""

from collections import deque

import numpy as np
from geometry_msgs.msg import TransformStamped
from nav_msgs.msg import Odometry
from rclpy.node import Node

from cbsp_ros import msg
from cbsp_ros.errors import InvalidInput
from cbsp_ros.estimation.live_slam import LandmarkDetections, LiveSlam, LiveSlamSettings, LoopClosure
from cbsp_ros.estimation.trajectory import get_xy_yaw
from cbsp_ros.ros.client import PlannerClient
from cbsp_ros.ros.common.conversions import NANOSECONDS_PER_SECOND, decode_pose2, decode_stamp
from cbsp_ros.ros.common.error_handling import log_rejected_message
from cbsp_ros.ros.common.messages import fill_stamped_message
from cbsp_ros.ros.common.parameters import SettingsParameters
from cbsp_ros.ros.common.qos import LATCHED_QOS, SENSOR_QOS
from cbsp_ros.ros.common.spinning import create_steady_timer
from cbsp_ros.ros.common.transforms import TransformBroadcaster, create_transform_message

_MAX_PENDING_MEASUREMENTS = 200
_MAX_MEASUREMENT_LEAD = 10  # seconds ahead of the odometry above which a warning is logged
_CLOCK_RESET_MESSAGE_COUNT = 10  # consecutive old stamps that reset the map; a single wrong stamp must not
_TRANSFORM_PERIOD = NANOSECONDS_PER_SECOND // 25
_KEEP_ALIVE_PERIOD = 2.0  # seconds


class LiveEstimatorNode(Node):
    """Publishes the estimate whenever it changes, and the transform as odometry arrives."""

    def __init__(self) -> None:
        super().__init__("estimator")
        self._settings_parameters = SettingsParameters(self, LiveSlamSettings, self._on_settings_change)
        self._planner_client = PlannerClient(self)
        self._transform_broadcaster = TransformBroadcaster(self)
        self._trajectory_publisher = self.create_publisher(msg.Trajectory, "trajectory", LATCHED_QOS)
        self._transform_publisher = self.create_publisher(TransformStamped, "map_to_odom", LATCHED_QOS)
        self._slam: LiveSlam | None = None
        # Measurements that are newer than the newest odometry.
        self._pending_measurements: deque[LandmarkDetections | LoopClosure] = deque(maxlen=_MAX_PENDING_MEASUREMENTS)
        self._transform_time = 0
        self._has_recent_odometry = False
        self._old_stamp_count = 0
        self.create_subscription(Odometry, "odom", self._on_odometry, SENSOR_QOS)
        self.create_subscription(msg.LandmarkDetections, "landmarks", self._on_detections, SENSOR_QOS)
        self.create_subscription(msg.LoopClosure, "closures", self._on_closure, 100)
        create_steady_timer(self, _KEEP_ALIVE_PERIOD, self._send_keep_alive)

    def _on_settings_change(self) -> None:
        if self._slam:
            self._slam.settings = self._settings_parameters.settings

    def _on_odometry(self, message: Odometry) -> None:
        time = decode_stamp(message.header.stamp)
        odom_T_base = decode_pose2(message.pose.pose)
        with log_rejected_message(self, "odom"):
            if self._slam is None or self._detect_clock_reset(self._slam, time):
                is_restart = self._slam is not None
                self._slam = LiveSlam(time, odom_T_base, self._settings_parameters.settings)
                self._pending_measurements.clear()
                self._old_stamp_count = 0
                has_changed = True
                if is_restart:
                    self.get_logger().warning("The odometry's time jumped back, so a new map begins")
            else:
                has_changed = self._slam.add_odometry(time, odom_T_base)
            self._has_recent_odometry = True
            self._update_estimate(self._slam, has_changed)
            if has_changed or abs(time - self._transform_time) >= _TRANSFORM_PERIOD:
                self._publish_transform(self._slam, time, message.header.frame_id or "odom")

    def _detect_clock_reset(self, slam: LiveSlam, time: int) -> bool:
        """Count consecutive stamps that are over a second old, and return whether the clock was reset.

        Raises:
            InvalidInput: `time` is old, but too few stamps have been to conclude that the clock was reset.
        """
        age = slam.odometry.times[-1] - time
        if age <= NANOSECONDS_PER_SECOND:
            self._old_stamp_count = 0
            return False
        self._old_stamp_count += 1
        if self._old_stamp_count < _CLOCK_RESET_MESSAGE_COUNT:
            raise InvalidInput(f"header.stamp is {age / NANOSECONDS_PER_SECOND:g} s before the newest stamp")
        return True

    def _on_detections(self, message: msg.LandmarkDetections) -> None:
        with log_rejected_message(self, "landmarks"):
            detections = LandmarkDetections(
                decode_stamp(message.header.stamp),
                np.array(message.bearings),
                np.array(message.ranges),
                (message.bearing_sigma, message.range_sigma),
                tuple(message.ids),
            )
            self._queue_measurement(detections)

    def _on_closure(self, message: msg.LoopClosure) -> None:
        with log_rejected_message(self, "closures"):
            closure = LoopClosure(
                decode_stamp(message.source_stamp),
                decode_stamp(message.target_stamp),
                decode_pose2(message.relative_pose),
                np.array(message.sigmas),
            )
            self._queue_measurement(closure)

    def _queue_measurement(self, measurement: LandmarkDetections | LoopClosure) -> None:
        self._pending_measurements.append(measurement)
        if self._slam is None:
            return
        self._update_estimate(self._slam, has_changed=False)
        if measurement.time > self._slam.odometry.times[-1] + _MAX_MEASUREMENT_LEAD * NANOSECONDS_PER_SECOND:
            self.get_logger().warning(
                f"Measurements are over {_MAX_MEASUREMENT_LEAD} s ahead of the odometry, "
                "which has stopped or uses another clock",
                throttle_duration_sec=10.0,
            )

    def _update_estimate(self, slam: LiveSlam, has_changed: bool) -> None:
        """Add the pending measurements that the odometry now covers, and publish the estimate if it has changed."""
        measurements = sorted(self._pending_measurements, key=lambda measurement: measurement.time)
        self._pending_measurements.clear()
        for measurement in measurements:
            if measurement.time > slam.odometry.times[-1]:
                self._pending_measurements.append(measurement)
            elif isinstance(measurement, LandmarkDetections):
                with log_rejected_message(self, "landmarks"):
                    has_changed |= slam.add_detections(measurement)
            else:
                with log_rejected_message(self, "closures"):
                    has_changed |= slam.add_closure(measurement)
        if has_changed:
            self._publish_estimate(slam)

    def _publish_estimate(self, slam: LiveSlam) -> None:
        frame_id = slam.settings.map_frame
        mapper = slam.mapper
        fields = {"header": {"frame_id": frame_id}, "times": slam.pose_times, "poses": mapper.get_poses()}
        self._trajectory_publisher.publish(fill_stamped_message(self, msg.Trajectory(), fields))
        self._planner_client.publish_graph(mapper.smoother.graph, mapper.smoother.values, mapper.current_key, frame_id)

    def _publish_transform(self, slam: LiveSlam, time: int, odom_frame: str) -> None:
        self._transform_time = time
        message = create_transform_message(time, slam.settings.map_frame, odom_frame, get_xy_yaw(slam.map_T_odom))
        self._transform_publisher.publish(message)
        self._transform_broadcaster.send_transform(message)

    def _send_keep_alive(self) -> None:
        if self._has_recent_odometry:
            self._planner_client.keep_alive()
        else:
            topic = self.resolve_topic_name("odom")
            self.get_logger().info(f"Waiting for odometry on {topic}", throttle_duration_sec=30.0)
        self._has_recent_odometry = False
