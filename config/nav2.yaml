# A small Nav2 for exploration: a circular differential-drive robot with a lidar. Other values are Nav2's defaults.
/**/bt_navigator:
  ros__parameters:
    bt_loop_duration: 100         # milliseconds
    default_server_timeout: 500   # milliseconds; the default of 20 fails goals while SLAM occupies the processor

/**/controller_server:
  ros__parameters:
    enable_stamped_cmd_vel: false  # true for a base that takes TwistStamped
    controller_frequency: 10.0
    failure_tolerance: 0.5
    progress_checker_plugins: [progress_checker]
    goal_checker_plugins: [goal_checker]
    controller_plugins: [FollowPath]
    progress_checker:
      plugin: nav2_controller::SimpleProgressChecker
    goal_checker:
      plugin: nav2_controller::SimpleGoalChecker
    FollowPath:
      plugin: nav2_regulated_pure_pursuit_controller::RegulatedPurePursuitController
      transform_tolerance: 0.5
      lookahead_dist: 0.35  # a longer one cuts corners, and then stalls in front of the obstacle

/**/planner_server:
  ros__parameters:
    expected_planner_frequency: 1.0
    planner_plugins: [GridBased]
    GridBased:
      plugin: nav2_navfn_planner::NavfnPlanner

/**/behavior_server:
  ros__parameters:
    enable_stamped_cmd_vel: false
    behavior_plugins: [spin, backup, wait]
    spin:
      plugin: nav2_behaviors::Spin
    backup:
      plugin: nav2_behaviors::BackUp
    wait:
      plugin: nav2_behaviors::Wait

/**/local_costmap:
  ros__parameters:
    global_frame: odom
    rolling_window: true
    width: 3
    height: 3
    resolution: 0.05
    robot_radius: 0.2
    plugins: [obstacle_layer, inflation_layer]
    obstacle_layer:
      plugin: nav2_costmap_2d::ObstacleLayer
      observation_sources: scan
      scan: {topic: /scan, data_type: LaserScan, clearing: true, max_obstacle_height: 2.0, inf_is_valid: true}
    inflation_layer:
      plugin: nav2_costmap_2d::InflationLayer
      inflation_radius: 0.7
      cost_scaling_factor: 3.0

/**/global_costmap:
  ros__parameters:
    update_frequency: 1.0
    resolution: 0.05
    robot_radius: 0.22  # with a margin for the controller
    track_unknown_space: false  # NavFn fails to extract a path among the isolated unknown cells of a SLAM map
    plugins: [static_layer, obstacle_layer, inflation_layer]
    static_layer:
      plugin: nav2_costmap_2d::StaticLayer
    obstacle_layer:
      plugin: nav2_costmap_2d::ObstacleLayer
      observation_sources: scan
      scan: {topic: /scan, data_type: LaserScan, clearing: true, max_obstacle_height: 2.0, inf_is_valid: true}
    inflation_layer:
      plugin: nav2_costmap_2d::InflationLayer
      inflation_radius: 0.7
      cost_scaling_factor: 3.0
