"""The policies that the simulator compares. Each uses only the robot's estimate and its own map."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import gtsam
import numpy as np

from cbsp_ros.config import Config
from cbsp_ros.errors import InvalidInput
from cbsp_ros.linalg.arrays import FloatArray
from cbsp_ros.planning.decision import Plan, Status
from cbsp_ros.planning.generation import MissionPaths, generate_candidates
from cbsp_ros.planning.generators import generate_frontier_goals, stay
from cbsp_ros.planning.mission import MissionStatus
from cbsp_ros.planning.planner import plan
from cbsp_ros.planning.prediction import run_sensor_models
from cbsp_ros.planning.scene import Scene
from cbsp_ros.sim.laplacian import SpanningTreeScorer

_LAPLACIAN_WEIGHTS = {"travel_cost": 3.75, "area_value": 1.0, "detour_factor": 1.0}  # the proxy has another scale
POLICY_SETTINGS: dict[str, dict[str, Any]] = {
    "cbsp": {},
    "frontier": {"optimize_map_error": False, "max_tour_frontiers": 1, "frontier_standoff": 0.0},
    "tour": {"optimize_map_error": False},
    "laplacian": {"optimize_map_error": False, "max_tour_frontiers": 1, **_LAPLACIAN_WEIGHTS},
    "tour-laplacian": {"optimize_map_error": False, **_LAPLACIAN_WEIGHTS},
    "random": {"optimize_map_error": False, "max_tour_frontiers": 1},
}
"""The settings in which each policy differs from `Config`."""
LEARNING_POLICIES = ("cbsp", "laplacian", "tour-laplacian")
"""The policies that predict measurements, and so use a `SlamLearner`."""


@dataclass(frozen=True)
class PathCommand:
    """A policy's output.

    Attributes:
        kind: The kind of goal, such as frontier or revisit; stay if the robot is not to move.
        path: (k, 7) poses in the robot's map.
        status: The mission's status.
        plan: The plan that selected the path, for the policy cbsp.
    """

    kind: str
    path: FloatArray
    status: MissionStatus
    plan: Plan | None = None


type Policy = Callable[[Scene], PathCommand]


def get_default_config(policy: str, **overrides: Any) -> Config:
    """Return the settings with which `policy` is benchmarked, with `overrides`."""
    return Config(**POLICY_SETTINGS.get(policy, {}) | overrides)


def create_policy(name: str, graph: gtsam.NonlinearFactorGraph, rng: np.random.Generator) -> Policy:
    """Return a policy for one episode, in which the robot's `graph` grows."""
    policies: dict[str, Policy] = {
        "cbsp": _choose_by_plan,
        "frontier": _choose_nearest_frontier,
        "laplacian": partial(_choose_by_spanning_trees, SpanningTreeScorer(), graph),
        "tour": _choose_shortest_tour,
        "tour-laplacian": partial(_choose_by_spanning_trees, SpanningTreeScorer(), graph),
        "random": partial(_choose_random_path, rng),
    }
    if name not in policies:
        raise InvalidInput(f"policy must be one of {', '.join(policies)}, got {name!r}")
    return policies[name]


def _choose_by_plan(scene: Scene) -> PathCommand:
    result = plan(
        scene.estimate,
        scene.config,
        scene.grid,
        blacklisted_positions=scene.blacklist,
        frames=scene.frames,
        failed_closure_positions=scene.failed_closure_positions,
        mission=scene.mission,
    )
    decision = result.decision
    if decision.status == Status.FAILED or result.mission is None:
        raise InvalidInput(decision.reason)
    if not (decision.candidates and decision.chosen):
        return PathCommand("stay", np.empty((0, 7)), result.mission)
    index = decision.chosen[0]
    return PathCommand(result.kinds[index], decision.candidates.path(index), result.mission, result)


def _choose_nearest_frontier(scene: Scene) -> PathCommand:
    goals = generate_frontier_goals(scene)[: None if scene.config.distance_budget else 1]
    paths = generate_candidates(scene, [*goals, *stay(scene)], generators=())
    return _choose_best_path(paths, -np.arange(len(paths.ids), dtype=float))


def _choose_shortest_tour(scene: Scene) -> PathCommand:
    paths = generate_candidates(scene, [*generate_frontier_goals(scene), *stay(scene)], generators=())
    return _choose_best_path(paths, -paths.travel_costs)


def _choose_by_spanning_trees(
    scorer: SpanningTreeScorer, graph: gtsam.NonlinearFactorGraph, scene: Scene
) -> PathCommand:
    paths = generate_candidates(scene)
    gains = scorer.compute_gains(graph, paths, run_sensor_models(scene, paths))
    return _choose_best_path(paths, gains + paths.area_values - paths.travel_costs)


def _choose_random_path(rng: np.random.Generator, scene: Scene) -> PathCommand:
    paths = generate_candidates(scene)
    is_exploring = "frontier" in paths.kinds and paths.rules.requires_motion
    utilities = rng.random(len(paths.ids))
    if not is_exploring:
        utilities += np.isin(paths.kinds, ("recovery", "home", "stay"))
    return _choose_best_path(paths, utilities)


def _choose_best_path(paths: MissionPaths, utilities: FloatArray) -> PathCommand:
    valid_indices = [index for index, rejection in enumerate(paths.rejections) if not rejection]
    index = max(valid_indices, key=utilities.__getitem__, default=-1)
    kind = paths.kinds[index] if valid_indices else "stay"
    return PathCommand(kind, paths.waypoints[paths.path_indices == index], paths.rules.get_status(kind))
