"""The first stage of planning: turn goals and routes into collision-free paths with costs."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from cbsp_ros import limits
from cbsp_ros.config.settings import split_names
from cbsp_ros.errors import InvalidInput, format_key
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.exchange.geometry import to_planar
from cbsp_ros.linalg.arrays import FloatArray
from cbsp_ros.planning.generators import Generator, generate_home_goal, get_configured_generators, is_blacklisted
from cbsp_ros.planning.mission_rules import MissionRules
from cbsp_ros.planning.paths import Paths, discretize_paths
from cbsp_ros.planning.plugins import validate_proposals
from cbsp_ros.planning.routes import Goal, Route, compute_arc_lengths
from cbsp_ros.planning.routing.grid_router import GridRouter
from cbsp_ros.planning.scene import Scene
from cbsp_ros.planning.tours.tour_planner import TourPlanner

MIN_SEGMENT_LENGTH = 1e-6
"""Metres: a corner that is closer than this to the previous one on every axis is dropped."""
MIN_QUATERNION_NORM = 1e-6


@dataclass(frozen=True, eq=False)
class MissionPaths(Paths):
    """Generated candidates, with the rules of the mission that gave their costs."""

    rules: MissionRules


def generate_candidates(
    scene: Scene, proposals: Iterable[Goal | Route] = (), generators: Iterable[Generator] | None = None
) -> MissionPaths:
    """Return the paths of the generators' goals and routes, then those of `proposals`, then the way home.

    A goal or route that cannot be driven keeps its index, with no waypoints and a rejection.

    Args:
        scene: The planning inputs.
        proposals: The user's goals and routes.
        generators: By default those that `config.generators` names; `proposals` then count only if it names `goals`.

    Raises:
        InvalidInput: If the estimate's current key is not a pose, or there are more than `MAX_PATHS` candidates.
    """
    config = scene.config
    check_current_pose(scene.estimate)
    if generators is None:
        generators = get_configured_generators(config)
        proposals = proposals if "goals" in split_names(config.generators) else ()
    generated = [proposal for generator in generators for proposal in validate_proposals(generator(scene))]
    tour_planner = TourPlanner(scene)
    for name, propose in (("frontier", tour_planner.propose_viewpoints), ("revisit", tour_planner.propose_revisits)):
        if generators and name in split_names(config.generators):
            generated_ids = {proposal.id for proposal in generated}
            generated += [goal for goal in propose() if goal.id not in generated_ids]
    proposals = generated + list(proposals)
    if not any(proposal.kind == "home" for proposal in proposals):
        proposals += generate_home_goal(scene)
    path_count = len(proposals)
    limits.check_limit("candidate paths", path_count, limits.MAX_PATHS)

    corners = [np.empty((0, 3))] * path_count
    rejections = [""] * path_count
    goals = np.tile(scene.robot_pose, (path_count, 1))
    final_orientations = np.full((path_count, 4), math.nan)
    for index, proposal in enumerate(proposals):
        try:
            poses = _validate_poses(proposal, scene)
            if len(poses):
                goals[index, :3] = poses[-1, :3]
                final_orientations[index] = _normalize_orientation(poses[-1], scene)
                corners[index] = _find_corners(proposal, poses[:, :3], scene)
        except InvalidInput as error:
            rejections[index] = str(error)
    geometry = discretize_paths(scene, corners, final_orientations)
    has_waypoints = np.diff(geometry.waypoint_offsets) > 0
    goals[has_waypoints] = geometry.waypoints[geometry.waypoint_offsets[1:][has_waypoints] - 1]

    kinds = [proposal.kind for proposal in proposals]
    areas = np.zeros(path_count)
    if scene.grid is not None and isinstance(router := scene.router, GridRouter):
        view_poses = to_planar(scene.compute_sensor_poses(geometry.waypoints[geometry.views]))
        areas = router.traversability.compute_unseen_areas(
            view_poses, geometry.path_indices[geometry.views], path_count
        )
    rules = MissionRules(scene, tour_planner, kinds, goals, geometry.distances, areas, rejections)
    return MissionPaths(
        **vars(geometry),
        ids=[proposal.id for proposal in proposals],
        kinds=kinds,
        rejections=rules.rejections,
        goals=goals,
        areas=areas,
        area_values=rules.area_values,
        travel_costs=rules.travel_costs,
        rules=rules,
    )


def check_current_pose(estimate: Estimate) -> None:
    """Raise `InvalidInput` unless the estimate's current key is a pose, from which paths can start."""
    if not (estimate.pose_indices == estimate.current_index).any():
        raise InvalidInput(
            f"current_key must name a Pose2 or Pose3 to generate candidates, got {format_key(estimate.current_key)}"
        )


def find_proposal_corners(proposal: Goal | Route, scene: Scene) -> tuple[FloatArray, FloatArray]:
    """Return one path's arguments of `discretize_paths`, or raise `InvalidInput` with its rejection."""
    poses = _validate_poses(proposal, scene)
    if not len(poses):
        raise InvalidInput("it has no poses")
    return _find_corners(proposal, poses[:, :3], scene), np.full(4, _normalize_orientation(poses[-1], scene))


def _validate_poses(proposal: Goal | Route, scene: Scene) -> FloatArray:
    """Return a goal's pose or a route's poses as rows, or raise `InvalidInput` with the rejection."""
    if isinstance(proposal, Route) and proposal.rejection:
        raise InvalidInput(proposal.rejection)
    poses = np.array([proposal.pose] if isinstance(proposal, Goal) else proposal.poses, dtype=float)
    if not len(poses):
        return poses
    if poses.ndim != 2 or poses.shape[1] not in (3, 7) or not np.isfinite(poses).all():
        raise InvalidInput("a pose must be 3 or 7 finite numbers: x y z, and optionally qx qy qz qw")
    if scene.estimate.is_planar:
        poses[:, 2] = 0
    if np.abs(poses[:, :3] - scene.robot_pose[:3]).max() > limits.MAX_PATH_LENGTH:
        raise InvalidInput(f"it is farther from the robot than the limit of {limits.MAX_PATH_LENGTH:,} m")
    return poses


def _normalize_orientation(pose: FloatArray, scene: Scene) -> FloatArray | float:
    """Return a pose's unit quaternion, or NaN if it has none or it is zero, as in a default-initialised message."""
    quaternion = pose[3:]
    if scene.estimate.is_planar and len(quaternion):
        quaternion = quaternion * (0, 0, 1, 1)
    norm = math.hypot(*quaternion)
    return quaternion / norm if norm > MIN_QUATERNION_NORM else math.nan


def _find_corners(proposal: Goal | Route, points: FloatArray, scene: Scene) -> FloatArray:
    """Return the corners (k, 3) of the path from the robot, with no two consecutive ones equal."""
    if proposal.kind == "home" and scene.mission.is_abandoned(points[-1:], scene.config.shun_radius)[0]:
        raise InvalidInput("driving there failed repeatedly")
    if len(scene.blacklist) and is_blacklisted(points[-1:], scene.blacklist, scene.config)[0]:
        raise InvalidInput("it is within shun_radius of a blacklisted goal, which failed recently")
    robot_position = scene.robot_pose[None, :3]
    corners = _find_path(points[0], scene) if isinstance(proposal, Goal) else _connect_route(points, scene)
    is_distinct = np.abs(np.diff(corners, axis=0, prepend=robot_position)).max(axis=1) > MIN_SEGMENT_LENGTH
    return corners[is_distinct] if is_distinct.any() else robot_position


def _find_path(point: FloatArray, scene: Scene) -> FloatArray:
    corners = scene.router.find_path(point)
    if corners is None:
        raise InvalidInput(scene.router.failure_reason)
    return corners


def _connect_route(points: FloatArray, scene: Scene) -> FloatArray:
    """Return a route from where it first passes the robot, or else preceded by a path to its start."""
    robot_position = scene.robot_pose[None, :3]
    arc_lengths = compute_arc_lengths(points)
    if arc_lengths[-1] > limits.MAX_PATH_LENGTH:
        raise InvalidInput(f"it is longer than the limit of {limits.MAX_PATH_LENGTH:,} m")

    segments = np.diff(points, axis=0, append=points[-1:])
    squared_lengths = np.maximum((segments**2).sum(axis=1), MIN_SEGMENT_LENGTH**2)
    fractions = np.clip(((robot_position - points) * segments).sum(axis=1) / squared_lengths, 0, 1)
    distances = np.linalg.norm(points + fractions[:, None] * segments - robot_position, axis=1)
    is_near = distances <= scene.config.goal_tolerance
    if is_near.any():
        start = int(is_near.argmax())
        start += int(np.argmax(np.diff(distances[start:], append=math.inf) >= 0))  # the first local minimum
        start = min(start + (fractions[start] > 0), len(points) - 1)
        approach = robot_position
        points = points[start:]
        arc_lengths = arc_lengths[start:]
    else:
        approach = np.concatenate([robot_position, _find_path(points[0], scene)])
    if scene.router.has_collision(np.concatenate([approach, points])):
        raise InvalidInput("it passes an obstacle by less than robot_radius")

    # Downsample: a grid planner's route turns at every cell, which would inflate the predicted odometry noise.
    is_kept = np.diff(arc_lengths // (scene.config.pose_spacing / 2), append=math.inf) > 0
    return np.concatenate([approach[1:], points[is_kept]])
