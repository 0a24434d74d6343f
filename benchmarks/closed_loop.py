"""Compare the policies and missions in the simulator, and make the tables and the plot of docs/simulation.md.

python benchmarks/closed_loop.py --maps MAP.yaml ... --log runs.jsonl --plot docs/images/error_against_distance.png
python benchmarks/closed_loop.py --tuning --variants frontier laplacian --set travel_cost=6
"""

import argparse
import json
from collections import defaultdict
from dataclasses import asdict
from itertools import product
from pathlib import Path
from time import process_time

import numpy as np
from scipy.stats import gmean

from cbsp_ros.cli.simulate import create_settings
from cbsp_ros.formats.maps import read_map
from cbsp_ros.planning.grid import OCCUPIED, Grid
from cbsp_ros.plots.canvas import write_figure
from cbsp_ros.sim.episode import run_episode
from cbsp_ros.sim.floor_plans import generate_world

VARIANTS = ["frontier", "frontier+home", "cbsp+budget", "cbsp+target", "cbsp", "tour", "tour-laplacian", "laplacian"]
"""A policy, with a mission after the plus sign. A mission's limit comes from the variant that it is compared with."""
TARGET_RATIO = 0.6
MAX_DISTANCE = 3000
FIRST_TUNING_SEED = 1000


def generate_hall(seed: int) -> Grid:
    """Return an open hall of 26 m by 20 m with 12 boxes."""
    rng = np.random.default_rng(seed)
    cells = np.pad(np.zeros((194, 254), np.int8), 3, constant_values=OCCUPIED)
    for _ in range(12):
        row = rng.integers(15, 170)
        column = rng.integers(15, 230)
        cells[row : row + rng.integers(4, 18), column : column + rng.integers(4, 18)] = OCCUPIED
    return Grid(cells, 0.1)


def list_worlds(arguments: argparse.Namespace) -> dict[str, Grid]:
    if arguments.tuning:
        seeds = range(FIRST_TUNING_SEED, FIRST_TUNING_SEED + 4)
        return {f"tuning {seed}": generate_hall(seed) if seed % 4 == 3 else generate_world(seed) for seed in seeds}
    if arguments.maps:
        return {path.stem: read_map(path) for path in arguments.maps}
    return {f"generated {number}": generate_world(number) for number in (1, 2, 3)}


def get_baseline(variant: str) -> str:
    return "frontier+home" if variant == "cbsp+budget" else "frontier"


def get_metric(runs: list[dict], world: str, variant: str, name: str) -> np.ndarray:
    return np.array([run[name] for run in runs if run["world"] == world and run["variant"] == variant])


def summarize_metric(runs: list[dict], world: str, variant: str, name: str) -> float:
    """Return the median distance, or the RMS error, over the seeds."""
    values = get_metric(runs, world, variant, name)
    return float(np.median(values) if name == "distance_m" else np.sqrt(np.mean(values**2)))


def get_mission_assignments(runs: list[dict], world: str, variant: str) -> list[str]:
    match variant.partition("+")[2]:
        case "home":
            return ["return_home=true"]
        case "budget":
            budget = summarize_metric(runs, world, "frontier+home", "distance_m")
            return ["return_home=true", f"distance_budget={budget:.1f}"]
        case "target":
            error = summarize_metric(runs, world, "frontier", "expected_map_error_m")
            return [f"target_map_error={TARGET_RATIO * error:.3f}"]
    return []


def measure_episode(world: Grid, policy: str, seed: int, assignments: list[str], records_gains: bool) -> dict:
    """Return one episode's metrics, its CPU time, and the actions that have a predicted gain."""
    config, robot_settings = create_settings(policy, assignments, [])
    cpu_start = process_time()
    episode = run_episode(world, policy, seed, config, MAX_DISTANCE, None, robot_settings, records_gains)
    return episode.compute_summary() | {
        "cpu_s": process_time() - cpu_start,
        "home_distance_m": float(np.linalg.norm(episode.world.pose[:2] - episode.world.trajectory[0, :2])),
        "actions": [asdict(action) for action in episode.actions if action.predicted_gain is not None],
    }


def collect_runs(arguments: argparse.Namespace, variants: list[str]) -> list[dict]:
    """Return the results of all episodes, running those that are not in the log."""
    log_path = arguments.log
    logged_runs = []
    if log_path and log_path.exists():
        logged_runs = [json.loads(line) for line in log_path.read_text().splitlines()]
    worlds = list_worlds(arguments)
    seeds = range(arguments.seed, arguments.seed + arguments.seeds)
    runs: list[dict] = []
    for variant, name, seed in product(variants, worlds, seeds):
        assignments = get_mission_assignments(runs, name, variant) + arguments.set
        case = {"world": name, "variant": variant, "seed": seed, "set": assignments}
        run = next((run for run in logged_runs if case.items() <= run.items()), None)
        if run is None:
            run = case | measure_episode(worlds[name], variant.partition("+")[0], seed, assignments, variant == "cbsp")
            if log_path:
                with log_path.open("a") as file:
                    print(json.dumps(run), file=file)
        runs.append(run)
    return runs


def compute_ratios(runs: list[dict], worlds: list[str], variant: str, baseline: str, name: str) -> np.ndarray:
    """Return a metric of `variant` over that of `baseline`, in each world."""
    return np.array(
        [
            summarize_metric(runs, world, variant, name) / summarize_metric(runs, world, baseline, name)
            for world in worlds
        ]
    )


def print_table(headings: list[str], rows: list[list[str]]) -> None:
    print()
    for row in [headings, ["---"] * len(headings), *rows]:
        print(f"| {' | '.join(row)} |")


def print_results(runs: list[dict], worlds: list[str], variants: list[str]) -> None:
    rows = []
    for variant in variants:
        errors = [summarize_metric(runs, world, variant, "expected_map_error_m") for world in worlds]
        distances = [summarize_metric(runs, world, variant, "distance_m") for world in worlds]
        rows.append([f"`{variant}`", *(f"{error:.3f}, {distance:.0f}" for error, distance in zip(errors, distances))])
    print_table(["Expected map error and distance, m", *worlds], rows)

    rows = []
    for variant in variants:
        baseline = get_baseline(variant)
        names = ("expected_map_error_m", "map_error_m", "distance_m")
        ratios = [f"{gmean(compute_ratios(runs, worlds, variant, baseline, name)):.2f}" for name in names]
        coverage = min(run["coverage"] for run in runs if run["variant"] == variant)
        rows.append([f"`{variant}`", f"`{baseline}`", *ratios, f"{coverage:.1%}"])
    print_table(["Variant", "Over", "Expected map error", "Realised map error", "Distance", "Min coverage"], rows)


def draw_ratios(path: Path, runs: list[dict], worlds: list[str], variants: list[str]) -> None:
    """Draw each variant's expected map error against its distance, both over those of nearest frontier."""
    with write_figure(path, 7.5, 4.5) as figure:
        axes = figure.subplots()
        for variant, marker in zip(variants, "osD^v<>Ph"):
            x, y = (
                compute_ratios(runs, worlds, variant, "frontier", name)
                for name in ("distance_m", "expected_map_error_m")
            )
            (mean,) = axes.plot(gmean(x), gmean(y), marker, ms=10, mec="black", label=variant, zorder=3)
            axes.plot(x, y, marker, color=mean.get_color(), ms=4, alpha=0.6)
        axes.set(xlabel="distance over nearest frontier's", ylabel="expected map error over nearest frontier's")
        axes.set(title="Small: one floor plan. Large: their geometric mean.", ylim=(0, None))
        axes.grid(alpha=0.3)
        axes.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))


def print_gains(runs: list[dict]) -> None:
    gains_by_group = defaultdict(list)
    for run in runs:
        for action in run["actions"]:
            outcome = "arrived" if action["outcome"] == "arrived" else "interrupted"
            gains_by_group[action["kind"], outcome].append((action["predicted_gain"], action["realised_gain"]))
    rows = []
    for group, gains in sorted(gains_by_group.items()):
        predicted, realised = np.array(gains).T
        statistics = predicted.mean(), realised.mean(), np.corrcoef(predicted, realised)[0, 1]
        rows.append([*group, str(len(gains)), *(f"{value:.3f}" for value in statistics)])
    if rows:
        print_table(["Action", "Outcome", "Count", "Mean predicted, nats", "Mean realised, nats", "Correlation"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--maps", type=Path, nargs="+", help="map_server maps; by default three generated worlds")
    parser.add_argument("--tuning", action="store_true", help="use the tuning worlds instead")
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, default=6)
    parser.add_argument("--variants", nargs="+", choices=[*VARIANTS, "random"], default=VARIANTS)
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="override a parameter")
    parser.add_argument("--log", type=Path, help="append each episode to this file, and skip those that it has")
    parser.add_argument("--plot", type=Path, help="draw error against distance")
    arguments = parser.parse_args()

    required = {"frontier", *arguments.variants, *map(get_baseline, arguments.variants)}
    variants = [variant for variant in [*VARIANTS, "random"] if variant in required]
    runs = collect_runs(arguments, variants)
    worlds = list(dict.fromkeys(run["world"] for run in runs))
    print_results(runs, worlds, variants)
    print_gains(runs)
    for run in runs:
        if run["ended"] != "done":
            print("{world}, {variant}, seed {seed}: {ended}, coverage {coverage:.1%}".format(**run))
    if arguments.plot:
        draw_ratios(arguments.plot, runs, worlds, variants)


if __name__ == "__main__":
    main()
