# A measurement that an action is expected to make. Its value is predicted from the estimate.

# Kinds, with the order of their axes on a planar | spatial estimate.
uint8 POSE=0           # of the source, in its own frame: x y yaw | x y z rx ry rz
uint8 POSITION=1       # of the source, in the estimate's frame: x y | x y z
uint8 RELATIVE_POSE=2  # of the target from the source, in the target's frame: x y yaw | x y z rx ry rz
uint8 RANGE=3          # from the source to the target: range
uint8 BEARING_RANGE=4  # of the target from the source: bearing range | angle sideways, angle upwards, range
uint8 PROJECTION=5     # of the target in the source's pinhole camera, in pixels over the focal length: right | right, down

# Not a measurement, and its other fields are ignored. It asks the planner to predict the measurements on the action's
# path, to add the travel cost, and to reject the path if it collides. The path's poses are then the base's.
uint8 PREDICTED=255

# Values of source_step and target_step other than an index into the action's path.
int32 KEY=-1      # the variable that the key names
int32 CURRENT=-2  # the robot's current pose

# One of the kinds above.
uint8 kind

# The observer, or for POSE and POSITION the measured variable: KEY, CURRENT, or a zero-based index into the path.
int32 source_step -1
# Key of the source, if source_step is KEY.
uint64 source_key

# The observed variable, encoded in the same way. POSE and POSITION have no target.
int32 target_step -1
# Key of the target, if target_step is KEY.
uint64 target_key

# Standard deviation of each axis, in metres and radians. Give this or the covariance.
float64[] sigmas

# Covariance of the axes, row-major, in products of metres and radians.
float64[] covariance
