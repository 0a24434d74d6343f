# The planner's main parameters, at their defaults. docs/parameters.md lists them all.
# Each can be changed while it runs: ros2 param set /cbsp_planner objective final_pose
/**/cbsp_planner:
  ros__parameters:
    # auto and amdl are exact. conservative ignores correlations, and misorders anything but scalar measurements.
    method: auto

    # gain: the information gain about the existing variables. final_pose: the certainty of the path's last pose.
    # joint: the whole determinant, which favours long paths.
    objective: gain

    # Count only the information gain about these keys, such as "x12, l3", "current" or "map".
    focus: ""

    # Select this many actions, each given the earlier ones.
    count: 1

    # Seconds without an estimate until the decision is withdrawn and any goal cancelled; 0 for never.
    stale_after: 10.0

    # auto proposes revisits, frontiers and staying, unless candidates are supplied on candidate_actions.
    generate: auto

    # Metres that generated paths keep from obstacles.
    robot_radius: 0.2

    # The planner only advises until this is true. Then the executor drives the robot.
    execute: false
    executor: auto
