# The progress of the mission, as of the planner's last decision.

uint8 EXPLORING=0   # frontiers remain
uint8 RECOVERING=1  # frontiers remain, but none is reachable now
uint8 REFINING=2    # the area is covered; closing loops to reduce the map error
uint8 RETURNING=3   # driving home
uint8 FINISHED=4

uint8 NONE=0                # the mission has not ended
uint8 DONE=1                # nothing is left to explore, and any target is met
uint8 BUDGET_SPENT=2
uint8 TARGET_UNREACHABLE=3  # the SLAM system cannot reach target_map_error
uint8 AREA_UNREACHABLE=4    # frontiers remain that the robot cannot reach
uint8 HOME_UNREACHABLE=5
uint8 STOPPED=6             # frontiers remain, but the parameters make none worth its travel cost

# When the decision was made, by the planner's clock, and the frame of the tour.
std_msgs/Header header

# One of the first group of constants.
uint8 phase

# One of the second group. It is set from the phase RETURNING on.
uint8 ending

# Human-readable explanation of the phase or the ending.
string reason

# Expected RMS position error of the map in metres, after the best rigid alignment; NaN if unknown.
float64 map_error

# Metres driven since the mission started.
float64 distance

# Square metres known to be free, inside the boundary.
float64 area

# The goals in the order in which the planner intends to visit them, the selected one first. May be empty.
geometry_msgs/Point[] tour
