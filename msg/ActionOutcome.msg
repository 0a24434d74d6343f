# The outcome of an action that the planner executed.

# When it ended, by the planner's clock, and the estimate's frame.
std_msgs/Header header

# The id that it had in SelectedAction.
string action_id

# True if the robot arrived.
bool succeeded

# Human-readable reason why it ended.
string reason

# The gain in nats that was predicted when execution started.
float64 predicted_gain

# The gain in nats about the same variables that the estimate shows now; 0 if the two estimates cannot be compared.
float64 realised_gain
