# A relative pose measurement between the robot's poses at two times, for the live estimator.

# The time of the source pose, by the odometry's clock.
builtin_interfaces/Time source_stamp

# The time of the target pose.
builtin_interfaces/Time target_stamp

# The target pose in the source pose's frame. Only x, y and the yaw are used.
geometry_msgs/Pose relative_pose

# Standard deviations in the target's frame: x and y in metres, yaw in radians.
float64[3] sigmas
