"""Names of the message types in a planner's recording."""

ESTIMATE_TYPE = "cbsp_ros/msg/FactorGraphEstimate"
CANDIDATES_TYPE = "cbsp_ros/msg/CandidateActions"
SELECTED_ACTION_TYPE = "cbsp_ros/msg/SelectedAction"
SCORES_TYPE = "cbsp_ros/msg/CandidateScores"
STRING_TYPE = "std_msgs/msg/String"
GRID_TYPE = "nav_msgs/msg/OccupancyGrid"
