# The live estimator's poses as they are now estimated, oldest first. Pose i has the key x<i>.

# When the estimate was made, and its frame.
std_msgs/Header header

# When the robot was at each pose, in nanoseconds of the odometry's clock.
int64[] times

# Three numbers a pose: x and y in metres, yaw in radians.
float64[] poses
