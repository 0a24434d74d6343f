# The built-in simulator and the nodes that drive its robot. Each node reads the parameters that it declares.
/**:
  ros__parameters:
    use_sim_time: true

    # The simulator.
    real_time_factor: 4.0

    # The planner. Its default noise and sensor models are the simulator's.
    execute: true
    executor: follower
    closure_timeout: 1.0  # the estimator does not lag
    robot_radius: 0.27  # the body, and a margin for the follower's cut corners
    planning_resolution: 0.1

    # The follower.
    speed: 1.0
    turn_rate: 2.0
    body_radius: 0.2
    patience: 5.0
