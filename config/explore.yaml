# The planner beside config/slam_toolbox.yaml and config/nav2.yaml. docs/parameters.md lists every parameter.
/**/cbsp_planner:
  ros__parameters:
    robot_radius: 0.3   # metres: more than Nav2's, so that it can reach every goal
    sensor_range: 12.0  # metres: set it to your lidar's range

/**/simulator:
  ros__parameters:
    sensor_range: 12.0  # as a TurtleBot 4's lidar
