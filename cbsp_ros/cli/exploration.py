"""Run the closed loop on a simulated robot, and print its metrics."""

import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from cbsp_ros.cli.output import escape_text, print_json
from cbsp_ros.cli.processes import run_commands
from cbsp_ros.errors import CbspError
from cbsp_ros.msg import ActionOutcome
from cbsp_ros.ros.common.spinning import run_node
from cbsp_ros.ros.simulation.evaluator import EvaluatorNode, RunRecord
from cbsp_ros.ros.visualization.text import format_nats

_NODE_COMMANDS = (["frontend"], ["estimator", "--live"], ["follower"], ["planner"])
_NORMAL_RETURN_CODES = (None, 0, -signal.SIGINT, 128 + signal.SIGINT)  # running, finished or interrupted


def run_exploration(
    robot_command: Sequence[str],
    parameter_file: Path,
    is_limit_reached: Callable[[RunRecord], bool],
    ros_args: Sequence[str] = (),
    simulator_process: subprocess.Popen | None = None,
    as_json: bool = False,
) -> int:
    """Run the nodes until the planner is done, a limit is reached, a process exits, or SIGINT.

    Args:
        robot_command: The `cbsp` command that provides the robot's topics.
        parameter_file: The ROS parameters of all nodes.
        is_limit_reached: Returns whether to stop early.
        ros_args: Further ROS arguments for all nodes.
        simulator_process: A running simulator, whose exit also ends the run.
        as_json: Print the metrics as JSON, and the outcomes to standard error.

    Returns:
        The exit code, 0.

    Raises:
        CbspError: A process failed, or the robot did not move.
    """
    record = RunRecord()
    options = ["--ros-args", "--params-file", str(parameter_file), "--log-level", "warn", *ros_args]

    def print_outcome(outcome: ActionOutcome) -> None:
        predicted = format_nats(outcome.predicted_gain)
        realised = format_nats(outcome.realised_gain)
        line = f"{outcome.action_id:24s} predicted {predicted:>6} nats, realised {realised:>6}  {outcome.reason}"
        print(escape_text(line), file=sys.stderr if as_json else sys.stdout, flush=True)

    with run_commands([[*command, *options] for command in (robot_command, *_NODE_COMMANDS)]) as node_processes:
        processes = [*node_processes, simulator_process] if simulator_process else node_processes

        def should_stop() -> bool:
            return is_limit_reached(record) or any(process.poll() is not None for process in processes)

        run_node(lambda: EvaluatorNode(record, print_outcome, should_stop), ros_args)
        has_failed = any(process.poll() not in _NORMAL_RETURN_CODES for process in processes)
    if has_failed:
        raise CbspError("a process of the simulation failed; see its messages above")
    _print_metrics(record, as_json)
    return 0


def _print_metrics(record: RunRecord, as_json: bool) -> None:
    metrics = record.compute_metrics()
    if metrics is None:
        raise CbspError(f"the robot did not move; the planner's last status: {record.planner_status}")
    if as_json:
        print_json(metrics)
        return
    print(
        f"The mission has finished: {metrics['ended'].replace('_', ' ')}."
        if record.is_done
        else "Stopped before the planner was done.",
        "Drove {distance_m:.0f} m to {goals_reached} goals, {revisits_reached} of them revisits.\n"
        "Aligned map error {map_error_m:.3f} m; odometry alone {odometry_map_error_m:.3f} m.".format(**metrics),
    )
