# The planner's decision. Only the status SELECTED names an action.

uint8 WAITING=0              # no estimate or no candidates yet
uint8 SELECTED=1
uint8 NOTHING_INFORMATIVE=2  # every gain is zero
uint8 ALL_REJECTED=3         # no candidate could be scored
uint8 FAILED=4               # the estimate, the candidates or the settings cannot be used
uint8 STALE=5                # no estimate within stale_after
uint8 INACTIVE=6             # the planner is paused, deactivated or stopped

# When the decision was made, by the planner's clock, and the frame of the path.
std_msgs/Header header

# One of the constants above.
uint8 status

# Human-readable reason why nothing was selected, or a remark on the selection.
string reason

# The id of the selected action.
string action_id

# Its true information gain in nats, about the variables in focus, whatever the method and objective.
float64 expected_information_gain

# Its score minus its cost, in nats (the conservative method's scores have no unit).
float64 utility

# Its poses in driving order; empty for a measurement made without moving.
geometry_msgs/Pose[] path

# The id of the second-best action; empty if there is none.
string runner_up_id

# The second-best action's true information gain in nats.
float64 runner_up_gain

# All selected actions in the order of selection: as many as the parameter count asks for, action_id first.
string[] set_ids

# The gain of each in nats, given the earlier ones.
float64[] set_gains

# The method that was used: amdl or conservative.
string method

# The objective that was used: gain, final_pose or joint.
string objective

# False if the method could have ordered these actions wrongly.
bool exact

# The stream_id of the estimate that was used.
uint64 stream_id

# The revision of the estimate that was used.
uint64 estimate_revision

# Wall-clock seconds spent on this decision.
float64 compute_time
