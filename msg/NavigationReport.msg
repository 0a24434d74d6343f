# The routes of one decision with the task "navigate". Lengths and sigmas are in metres, and NaN for a route with no path.
# A sigma is along the major axis of the position's covariance.

# When the decision was made, by the planner's clock, and the estimate's frame.
std_msgs/Header header

# The stream_id of the estimate that was used.
uint64 stream_id

# The revision of the estimate that was used.
uint64 estimate_revision

# The bound on the sigma on arrival; 0 for none.
float64 max_position_sigma

# The id of the selected route; empty if none meets the bound.
string action_id

# Length of the selected route, or else of the route with the smallest sigma on arrival.
float64 length

# That route's sigma on arrival.
float64 arrival_sigma

# That route's largest sigma on the way.
float64 max_sigma

# The id of each candidate route. The following arrays run in parallel.
string[] ids

# The length of each.
float64[] lengths

# The sigma on arrival of each.
float64[] arrival_sigmas

# The largest sigma on the way of each.
float64[] max_sigmas
