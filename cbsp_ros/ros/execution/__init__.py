"""Goal execution over ROS: the Nav2 and follower drivers, and the follower node."""
