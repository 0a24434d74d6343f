# Every candidate of one decision. The arrays run in parallel, in the candidates' order.

# When the decision was made, by the planner's clock, and the estimate's frame.
std_msgs/Header header

# The stream_id of the estimate that was used.
uint64 stream_id

# The revision of the estimate that was used.
uint64 estimate_revision

# The id of each candidate.
string[] ids

# Why each was not scored, or "" if it was. A rejected candidate's numbers are 0.
string[] rejections

# True information gain in nats. Empty under the conservative method, which does not compute them all.
float64[] gains

# The objective's value in nats (the conservative method's scores have no unit); higher is better.
float64[] scores

# Cost in nats: the sender's cost, or for a generated candidate its travel cost minus its area value.
float64[] costs

# Value of the area that would be newly seen, in nats. Empty unless the planner generated the candidates.
float64[] area_values

# Cost of the distance in nats. Empty unless the planner generated the candidates.
float64[] travel_costs

# Score minus cost; the highest is selected.
float64[] utilities
