"""Parameters of goal execution and of the robot's TF frames."""

from dataclasses import dataclass

from cbsp_ros.config.settings import Settings, declare_setting


@dataclass(frozen=True)
class ExecutionSettings(Settings):
    """The fields of `Config` in this group."""

    execute: bool = declare_setting(False, "Drive to the selected goal. If false, the planner only advises.")
    executor: str = declare_setting(
        "auto",
        "What drives: Nav2's NavigateToPose, its FollowPath, or `cbsp follower`. auto is nav2_path for the task "
        "navigate, and else nav2.",
        ("auto", "nav2", "nav2_path", "follower"),
    )
    start_paused: bool = declare_setting(False, "Wait for run_mission or ~/resume. Read at start-up.")
    nav2_routes: bool = declare_setting(
        False, "Score the routes that Nav2's ComputePathToPose gives for the best goals."
    )
    switch_margin: float = declare_setting(
        0.05, "Nats by which another goal must be better to replace the active goal.", minimum=0
    )
    shun_seconds: float = declare_setting(60.0, "Seconds for which a failed goal is blacklisted.", minimum=0)
    goal_timeout: float = declare_setting(600.0, "Seconds after which a goal counts as failed; 0 for never.", minimum=0)
    closure_timeout: float = declare_setting(
        6.0, "Seconds to wait after a goal for late closures, before its realised gain is reported.", minimum=0
    )
    base_frame: str = declare_setting("base_link", "TF frame of the robot's base; empty to use no live pose.")
    odom_frame: str = declare_setting("odom", "TF frame in which the distance driven is measured.")
    graph_frame: str = declare_setting(
        "", "TF frame whose poses the graph holds, such as an IMU's; empty for the base."
    )
    sensor_frame: str = declare_setting("", "TF frame of the sensor, with x ahead and z up; empty for the base.")
    tf_timeout: float = declare_setting(
        3.0, "Seconds without an update of the live pose until decisions are withdrawn; 0 for never.", minimum=0
    )
    replan_distance: float = declare_setting(
        0.5, "Metres that the live pose must move to cause a new decision.", minimum=0.01
    )
    join_team: bool = declare_setting(False, "Share the selected action on /team_actions, and plan around the others'.")
    team_timeout: float = declare_setting(
        5.0, "Seconds after which a silent teammate's action is dropped.", minimum=1.5
    )
