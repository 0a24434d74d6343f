# A self-contained snapshot of a SLAM estimate: every variable, and every factor linearised at these values.

uint8 OTHER=0   # a velocity, a bias, a calibration: anything without a position on the map
uint8 POSE2=1   # dim 3
uint8 POSE3=2   # dim 6
uint8 POINT2=3  # dim 2
uint8 POINT3=4  # dim 3

# When the estimate was made, and the fixed frame of the values, usually "map".
std_msgs/Header header

# A random number that the publisher generates at each start.
uint64 stream_id

# Increases with each estimate of one stream.
uint64 revision

# Key of the robot's current pose.
uint64 current_key

# GTSAM key of each variable, unique, in any order.
uint64[] keys

# Kind of each variable: one of the constants above.
uint8[] kinds

# Tangent dimension of each variable.
uint32[] dims

# Seven numbers a variable: x y z in metres and the unit quaternion qx qy qz qw, in the header's frame.
# A planar pose has z = 0 and turns about z. A point has the quaternion 0 0 0 1. Those of OTHER are ignored.
float64[] values

# All factors, priors included, linearised at these values.
BlockJacobian jacobian
