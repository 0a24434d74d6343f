# The action that one planner of a team has selected. It is repeated as a heartbeat.

# When it was sent, by the planner's clock, and the frame of the path.
std_msgs/Header header

# The planner's fully qualified node name.
string planner

# Changes whenever the planner selects another action.
uint64 selection_id

# The selection_id of each teammate's action that the planner has taken into account.
uint64[] acknowledged_ids

# The id that the action has in SelectedAction; empty if none is selected.
string action_id

# Its poses in driving order.
geometry_msgs/Pose[] path

# GTSAM keys of the existing variables that the action is predicted to measure.
uint64[] keys

# Tangent dimension of each of those variables.
uint32[] dims

# The action's whitened Jacobian after its new variables are eliminated: row-major, with sum(dims) columns.
float64[] jacobian
