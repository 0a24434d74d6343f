# The uncertainty in metres now and after each candidate of one decision. NaN stands for a value that was not computed.
# The arrays run in parallel with those of CandidateScores. A sigma is along the major axis of the position's covariance.

# When the decision was made, by the planner's clock, and the estimate's frame.
std_msgs/Header header

# The stream_id of the estimate that was used.
uint64 stream_id

# The revision of the estimate that was used.
uint64 estimate_revision

# Expected RMS position error of the map now.
float64 map_error

# The robot's position sigma now.
float64 robot_sigma

# The id of each candidate.
string[] ids

# Expected map error after each.
float64[] map_errors

# The robot's position sigma after each.
float64[] robot_sigmas
