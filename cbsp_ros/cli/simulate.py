"""Simulate a robot that explores a map under one policy, and report its estimation error. Needs no ROS."""

import argparse
import os
import sys
from dataclasses import asdict, fields
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

from cbsp_ros.cli.arguments import (
    InputPath,
    add_examples,
    add_output_arguments,
    parse_non_negative_int,
    parse_output_path,
    parse_positive_int,
)
from cbsp_ros.cli.output import print_json, print_lines, print_table, show_progress
from cbsp_ros.cli.simulate_navigation import simulate_navigation
from cbsp_ros.config import Config
from cbsp_ros.config.settings import Settings
from cbsp_ros.errors import InvalidInput
from cbsp_ros.sim.settings import RobotSettings

EXAMPLES = """examples:
  cbsp simulate --plot run.png
  cbsp simulate --map depot.yaml --policy frontier --seed 3 --json
  cbsp simulate --world 2 --set target_map_error=0.1 --set return_home=true --gif run.gif
  cbsp simulate --set odometry_sigma=0.01 --simulator-set closure_probability=0
  cbsp simulate --set task=navigate --set max_position_sigma=0.5 --plot routes.png"""
OPEN_MAP_NOTE = (
    "the robot's free space reaches the edge of the map, so it may be outside the building; "
    "free_thresh: 0.196 makes grey pixels (205) unknown instead of free"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `cbsp simulate`."""
    add_examples(parser, EXAMPLES)
    world = parser.add_mutually_exclusive_group()
    world.add_argument(
        "--map", type=InputPath, metavar="MAP.yaml", help="a map_server map (default: a generated world)"
    )
    world.add_argument(
        "--world", type=parse_non_negative_int, default=1, metavar="N", help="seed of the generated world (default: 1)"
    )
    parser.add_argument(
        "--policy",
        choices=("cbsp", "frontier", "tour", "laplacian", "tour-laplacian", "random"),
        default="cbsp",
        help="the exploration policy (default: cbsp)",
    )
    parser.add_argument(
        "--seed", type=parse_non_negative_int, default=0, metavar="N", help="seed of the start and noise (default: 0)"
    )
    parser.add_argument(
        "--max-distance", type=parse_positive_int, metavar="METRES", help="stop after this distance (default: 1000)"
    )
    for option, description in (
        ("--set", "set a planner parameter; one that describes the robot also changes the simulated robot"),
        ("--simulator-set", "change the simulated robot without telling the planner"),
    ):
        parser.add_argument(option, action="append", default=[], metavar="NAME=VALUE", help=description)
    parser.add_argument(
        "--runs", type=parse_positive_int, metavar="N", help="Monte Carlo runs for task=navigate (default: 10)"
    )
    add_output_arguments(parser, "the run")
    parser.add_argument(
        "--output-directory",
        type=_parse_output_directory,
        metavar="DIRECTORY",
        help="write estimate.tum, ground_truth.tum and graph.g2o there",
    )
    parser.add_argument(
        "--gif", type=partial(parse_output_path, suffixes=[".gif"]), metavar="FILE", help="animate the run (.gif)"
    )


def create_settings(
    policy: str, assignments: list[str], simulator_assignments: list[str]
) -> tuple[Config, RobotSettings]:
    """Return the planner's settings and the simulated robot's, given each NAME=VALUE of --set and --simulator-set."""
    from cbsp_ros.sim.policies import get_default_config

    values = _parse_assignments(Config, assignments, "docs/parameters.md")
    robot_values = {setting.name: values[setting.name] for setting in fields(RobotSettings) if setting.name in values}
    robot_values |= _parse_assignments(RobotSettings, simulator_assignments, "docs/simulation.md")
    return get_default_config(policy, **values), RobotSettings(**robot_values)


def _parse_output_directory(text: str) -> Path:
    """Parse the path of a directory that exists or can be created."""
    existing = next(path for path in (Path(text).absolute(), *Path(text).absolute().parents) if os.path.exists(path))
    if not (text and existing.is_dir() and os.access(existing, os.W_OK)):
        raise argparse.ArgumentTypeError(f"must be a writable directory, got {text!r}")
    return Path(text)


def _parse_assignments(settings_class: type[Settings], assignments: list[str], reference: str) -> dict[str, Any]:
    value_types = {setting.name: type(setting.default) for setting in fields(settings_class)}
    values: dict[str, Any] = {}
    for assignment in assignments:
        name, _, text = assignment.partition("=")
        if name not in value_types:
            raise InvalidInput(f"there is no parameter {name!r}; {reference} lists them")
        value_type: Any = value_types[name]
        try:
            values[name] = {"true": True, "false": False}[text.lower()] if value_type is bool else value_type(text)
        except (KeyError, ValueError):
            raise InvalidInput(f"{name} must be of type {value_type.__name__}, got {text!r}") from None
    return values


def run(arguments: argparse.Namespace) -> int:
    """Run one episode, print the report, and draw the plot and the animation."""
    config, robot_settings = create_settings(arguments.policy, arguments.set, arguments.simulator_set)
    if config.task == "navigate":
        if arguments.output_directory:
            raise InvalidInput("--output-directory applies only to task=explore")
        return simulate_navigation(arguments, config, robot_settings)
    if arguments.runs:
        raise InvalidInput("--runs applies only to task=navigate")
    with show_progress("Exploring"):
        from cbsp_ros.formats.maps import read_map
        from cbsp_ros.sim.episode import MAX_DISTANCE, Frame, run_episode
        from cbsp_ros.sim.export import export_episode
        from cbsp_ros.sim.floor_plans import generate_world

        world_map = generate_world(arguments.world) if arguments.map is None else read_map(arguments.map)
        frames: list[Frame] = []
        start_time = perf_counter()
        episode = run_episode(
            world_map,
            arguments.policy,
            arguments.seed,
            config,
            max_distance=arguments.max_distance or MAX_DISTANCE,
            on_decision=frames.append if arguments.gif else None,
            robot_settings=robot_settings,
            records_predictions=bool(arguments.json or arguments.plot),
        )
        metrics = episode.compute_summary() | {"seconds": perf_counter() - start_time}
        if arguments.output_directory:
            export_episode(arguments.output_directory, episode)

    map_name = arguments.map or f"generated world {arguments.world}"
    notes = [] if episode.world.is_enclosed else [OPEN_MAP_NOTE]
    for note in notes:
        print(f"Note: {note}.", file=sys.stderr)
    if arguments.json:
        setup = {"map": map_name, "policy": arguments.policy, "seed": arguments.seed}
        print_json(setup | metrics | {"notes": notes, "actions": [asdict(action) for action in episode.actions]})
    else:
        end_reason = ": ".join(filter(None, [episode.ended, episode.reason]))
        del metrics["ended"], metrics["reason"]
        print_lines(f"{map_name}, policy {arguments.policy}, seed {arguments.seed}: {end_reason}.")
        print_table("Result", ["metric", "value"], metrics.items())
    if arguments.plot or arguments.gif:
        with show_progress("Drawing"):
            from cbsp_ros.plots.episode import animate_episode, draw_episode

            if arguments.plot:
                title = f"{Path(map_name).name}, {arguments.policy}, seed {arguments.seed}"
                draw_episode(arguments.plot, episode, title)
            if arguments.gif:
                animate_episode(arguments.gif, [*frames, episode.get_last_frame()])
    return 0
