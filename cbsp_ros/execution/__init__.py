"""Execute plans without ROS: the goal state machine, the blacklist, outcomes and pure pursuit."""
