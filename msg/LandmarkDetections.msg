# The landmarks seen at one instant, for the live estimator. Send it also when none is seen.

# When they were seen, by the odometry's clock. Bearings and ranges are from the origin of the odometry's child frame.
std_msgs/Header header

# A number for each landmark, below 2^56; landmark 7 gets the key l7. Empty if the detector cannot identify them:
# the estimator then associates each with the nearest known landmark.
uint64[] ids

# Direction of each in radians, anticlockwise from straight ahead.
float64[] bearings

# Distance of each in metres.
float64[] ranges

# Standard deviation of a bearing in radians.
float64 bearing_sigma

# Standard deviation of a range in metres.
float64 range_sigma
