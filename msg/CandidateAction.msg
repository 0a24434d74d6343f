# One candidate action: a path to drive, measurements to make, or both.

# An identifier that is unique within the message.
string id

# Poses to drive through, in the frame of the CandidateActions header; each becomes a new variable.
# The drive starts at the robot's pose in the newest estimate, wherever that is by then.
geometry_msgs/Pose[] path

# Odometry noise after one metre: translation in metres, then rotation in radians. Both grow with the square root
# of the distance, and each radian turned adds as much rotation noise as a metre driven. Empty means 0.05 and 0.02.
float64[] odometry_sigmas

# What would be measured, besides the odometry.
Measurement[] measurements

# Cost of the action in nats; it is subtracted from the score.
float64 cost
