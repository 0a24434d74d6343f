# The nodes that drive the robot of rooms.sdf. Each node reads the parameters that it declares.
/**:
  ros__parameters:
    use_sim_time: true

    # The robot's noise, for the estimator, the front end and the planner's predictions alike.
    odometry_sigma: 0.03
    odometry_heading_sigma: 0.02
    odometry_turn_sigma: 0.02
    landmark_range_sigma: 0.03
    landmark_bearing_sigma: 0.01

    # The planner.
    execute: true
    executor: follower
    closure_timeout: 1.0  # the estimator does not lag
    sensors: landmarks
    map_tolerance: 0.2  # metres; a smaller value gives a more accurate map and more revisits
    area_value: 0.0012
    travel_cost: 0.0003
    detour_factor: 12.0
    robot_radius: 0.35  # the body, and a margin for the follower's cut corners

    # The follower.
    speed: 0.7
    turn_rate: 1.5
    body_radius: 0.2
    patience: 5.0
