# Actions as precomputed Jacobian blocks. They are valid for one estimate only.

# The stream_id of that estimate.
uint64 stream_id
# The revision of that estimate.
uint64 estimate_revision

# A unique identifier for each action.
string[] ids

# Cost of each action in nats; empty for none.
float64[] costs

# Why the sender could not linearise each action, "" where it could; empty if it could linearise all.
string[] rejections

# Number of the jacobian's factors that belong to each action in turn.
uint32[] factor_counts

# Number of variables that each action adds; empty if none adds any.
uint32[] new_counts

# Tangent dimension of each added variable, action after action.
uint32[] new_dims

# For each added variable, 1 if the objective final_pose is about it, else 0.
uint8[] new_final

# Number of poses in each action's path; empty if none has one. Paths are shown and driven, not scored.
uint32[] waypoint_counts

# Seven numbers a pose, action after action: x y z in metres, then qx qy qz qw, in the estimate's frame.
float64[] waypoints

# The rows that the actions add. With n keys in the estimate, variable n + j is entry j of new_dims.
BlockJacobian jacobian
