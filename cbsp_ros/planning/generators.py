"""Generators propose candidates. A generator is any function from a `Scene` to goals and routes."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from cbsp_ros.config import Config
from cbsp_ros.config.paths import GENERATORS
from cbsp_ros.config.settings import split_names
from cbsp_ros.errors import format_key
from cbsp_ros.exchange.geometry import from_planar, to_planar
from cbsp_ros.linalg.arrays import BoolArray, FloatArray
from cbsp_ros.planning.mission import count_nearby
from cbsp_ros.planning.plugins import load_plugins
from cbsp_ros.planning.routes import Goal, Route
from cbsp_ros.planning.scene import Scene

type Generator = Callable[[Scene], Iterable[Goal | Route]]

REVISIT_DISTANCE_SCALE = 5.0
"""Metres of path within which revisit goals have about uniform density; farther away the density falls."""
_FULL_CIRCLE_TOLERANCE = 0.01  # radians


def generate_revisit_goals(scene: Scene) -> list[Goal]:
    """Propose existing poses by farthest-point sampling from the oldest, weighted towards those near the robot."""
    config = scene.config
    if config.is_accuracy_mission:
        return []  # the tour chooses the revisits
    distances = scene.router.compute_distances(scene.base_poses[:, :3])
    rows = np.flatnonzero(np.isfinite(distances) & is_revisit_allowed(scene, scene.base_poses))
    poses = scene.base_poses[rows]
    weights = (REVISIT_DISTANCE_SCALE + distances[rows]) ** -2

    x, y, z = poses[:, :3].T.copy()
    squared_gaps = np.full(len(poses), math.inf)  # to the nearest goal so far
    min_squared_gap = config.pose_spacing**2
    goals: list[Goal] = []
    while len(goals) < config.max_revisits and squared_gaps.max(initial=0) > min_squared_gap:
        i = int(np.argmax(weights * np.where(squared_gaps > min_squared_gap, squared_gaps, 0)))
        np.minimum(squared_gaps, (x - x[i]) ** 2 + (y - y[i]) ** 2 + (z - z[i]) ** 2, out=squared_gaps)
        goals.append(create_revisit_goal(scene, rows[i]))
    return goals


def create_revisit_goal(scene: Scene, row: int) -> Goal:
    """Return the goal at one of `scene.base_poses`."""
    pose = scene.base_poses[row, : 3 if is_omnidirectional(scene.config) else 7]
    return Goal(f"revisit {format_key(scene.estimate.keys[scene.estimate.pose_indices[row]])}", pose, "revisit")


def is_revisit_allowed(scene: Scene, points: FloatArray, is_next: bool = True) -> BoolArray:
    """Return whether no goal has failed at each of `points` (n, 3 or more); if `is_next`, and it adds a key frame."""
    config = scene.config
    is_allowed = ~is_blacklisted(points, scene.blacklist, config)
    is_allowed &= ~scene.mission.is_abandoned(points, config.shun_radius)
    for robot_pose in (scene.robot_pose, scene.key_frame_pose) if is_next else ():
        is_allowed &= np.linalg.norm(points[:, :3] - robot_pose[:3], axis=1) >= config.min_goal_distance
    return is_allowed


def generate_frontier_goals(scene: Scene) -> list[Goal]:
    """Propose the nearest frontiers, and the gaps that seem to block the way to others."""
    frontiers = scene.frontiers
    if frontiers is None:
        return []
    views, areas = frontiers.targets
    kinds = np.where(np.isnan(areas), "recovery", "frontier").tolist()
    sensor_yaw = to_planar(scene.base_T_sensor)[2]  # the sensor, not the base, faces the frontier
    poses = from_planar(views[: scene.config.max_frontiers] - (0, 0, sensor_yaw))
    poses[:, 2] = scene.robot_pose[2]
    if is_omnidirectional(scene.config):
        poses = poses[:, :3]
    goals = [Goal(f"{kind} at {pose[0]:.1f}, {pose[1]:.1f}", pose, kind) for pose, kind in zip(poses, kinds)]
    return list({goal.id: goal for goal in goals}.values())


def generate_home_goal(scene: Scene) -> list[Goal]:
    """Propose the pose at which the mission began, if `return_home` is set."""
    return [Goal("home", scene.home_goal_pose, "home")] if scene.config.return_home else []


def stay(scene: Scene) -> list[Route]:
    """Propose not to move, which has no gain and no cost."""
    return [Route("stay", np.empty((0, 7)), "stay")]


BUILT_IN_GENERATORS: dict[str, Generator] = {
    "stay": stay,
    "frontier": generate_frontier_goals,
    "revisit": generate_revisit_goals,
}


def get_configured_generators(config: Config) -> list[Generator]:
    """Return the built-in generators that `config.generators` names, and then the plug-ins."""
    names = split_names(config.generators)
    generators = [generator for name, generator in BUILT_IN_GENERATORS.items() if name in names]
    return generators + load_plugins("generators", config.generators, GENERATORS)


def is_blacklisted(points: FloatArray, blacklist: FloatArray, config: Config) -> BoolArray:
    """Return whether each of `points` (n, 2 or more) is within `shun_radius` of a position in `blacklist` (m, 2)."""
    return count_nearby(points, blacklist, config.shun_radius) > 0


def is_omnidirectional(config: Config) -> bool:
    """Return whether `field_of_view` is a full circle, so that the robot's heading does not affect measurements."""
    return config.field_of_view > math.tau - _FULL_CIRCLE_TOLERANCE
