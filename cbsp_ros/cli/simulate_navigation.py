"""The part of `cbsp simulate` for the task `navigate`."""

import argparse
from dataclasses import asdict, replace
from pathlib import Path

from cbsp_ros.cli.output import print_json, print_lines, print_table, show_progress
from cbsp_ros.config import Config
from cbsp_ros.errors import InvalidInput
from cbsp_ros.sim.settings import RobotSettings

DEFAULT_RUN_COUNT = 10


def simulate_navigation(arguments: argparse.Namespace, config: Config, robot_settings: RobotSettings) -> int:
    """Drive the shortest path and the route within `max_position_sigma` several times, and report both."""
    if arguments.gif or arguments.max_distance or arguments.policy != "cbsp" or arguments.world != 1:
        raise InvalidInput("--gif, --max-distance, --policy and --world apply only to task=explore")
    if not config.max_position_sigma:
        raise InvalidInput("task=navigate needs a bound, such as --set max_position_sigma=0.5")
    with show_progress("Navigating"):
        from cbsp_ros.formats.maps import read_map
        from cbsp_ros.sim.navigation import create_hall, create_scenario, run_trial

        grid = create_hall() if arguments.map is None else read_map(arguments.map)
        scenario = create_scenario(grid, arguments.seed, config)
        truth = replace(
            config, **{name: value for name, value in asdict(robot_settings).items() if name in vars(config)}
        )
        trials = {
            name: run_trial(scenario, planner_config, truth, arguments.runs or DEFAULT_RUN_COUNT, arguments.seed)
            for name, planner_config in (("shortest", replace(config, max_position_sigma=0.0)), ("bounded", config))
        }

    map_name = arguments.map or "hall"
    summaries = {name: trial.compute_summary() for name, trial in trials.items()}
    if arguments.json:
        setup = {"map": map_name, "seed": arguments.seed, "max_position_sigma": config.max_position_sigma}
        print_json(setup | summaries)
    else:
        reasons = [f"{name}: {reason}." for name, summary in summaries.items() if (reason := summary.pop("reason"))]
        print_lines(f"{map_name}, seed {arguments.seed}, max_position_sigma {config.max_position_sigma:g} m.", *reasons)
        rows = [
            [metric, *("-" if summary[metric] is None else summary[metric] for summary in summaries.values())]
            for metric in summaries["shortest"]
        ]
        print_table("Result", ["metric", *summaries], rows)
    if arguments.plot:
        with show_progress("Drawing"):
            from cbsp_ros.plots.navigation import draw_navigation

            draw_navigation(arguments.plot, scenario, trials, f"{Path(map_name).name}, seed {arguments.seed}")
    return 0
