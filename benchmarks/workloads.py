"""Graphs and seeded candidate actions for the benchmarks."""

from pathlib import Path

import gtsam
import numpy as np
from scipy.spatial import KDTree

from cbsp_ros import Action, read_graph
from cbsp_ros.exchange.geometry import extract_poses

PLANAR_SIGMAS = [0.1, 0.1, 0.02]
SPATIAL_SIGMAS = [0.02] * 3 + [0.1] * 3
PATH_POSE_COUNT = 20
PATH_CLOSURE_COUNT = 4
NEIGHBOR_COUNT = 25
CITY_PREFIX = "city:"
CITY_BLOCK_LENGTH = 5


class Workload:
    """A graph, and a seeded generator of actions on it.

    Args:
        source: `city:POSE_COUNT`, the name of a data file in GTSAM's wheel, or the path of a graph file.
    """

    def __init__(self, source: str, seed: int = 0) -> None:
        self.name = Path(source).stem
        self.rng = np.random.default_rng(seed)
        self.path = None
        if source.startswith(CITY_PREFIX):
            self.graph, self.values = generate_city(int(source.removeprefix(CITY_PREFIX)), self.rng)
        else:
            self.path = source if Path(source).exists() else gtsam.findExampleDataFile(source)
            self.graph, self.values = read_graph(self.path)
        planar_keys, spatial_keys, poses = extract_poses(self.values)
        self.pose_keys = planar_keys + spatial_keys
        self._position_tree = KDTree(poses[:, :3])
        self._get_pose = self.values.atPose3 if spatial_keys else self.values.atPose2
        self._factor_class = gtsam.BetweenFactorPose3 if spatial_keys else gtsam.BetweenFactorPose2
        self._noise = gtsam.noiseModel.Diagonal.Sigmas(np.array(SPATIAL_SIGMAS if spatial_keys else PLANAR_SIGMAS))

    def create_closures(self, count: int) -> list[Action]:
        """Return loop closures, a third each: between nearby poses, to the robot's pose, and between any two poses."""
        actions = []
        for index in range(count):
            source, any_pose = (self.pose_keys[i] for i in self.rng.choice(len(self.pose_keys) - 1, 2, replace=False))
            target = [self._sample_neighbors(source, 1)[0], self.pose_keys[-1], any_pose][index % 3]
            factor = self._create_between(source, self._get_pose(source), target, self._get_pose(target))
            actions.append(Action(str(index), factor))
        return actions

    def create_paths(self, count: int) -> list[Action]:
        """Return direct paths from the robot to a random pose, with a loop closure at each of their last poses."""
        return [self._create_path(str(index)) for index in range(count)]

    def sample_focus(self, count: int) -> list[int]:
        """Return the keys of `count` random poses, or of half of all poses if that is fewer."""
        indices = self.rng.choice(len(self.pose_keys), min(count, len(self.pose_keys) // 2), replace=False)
        return [self.pose_keys[i] for i in indices]

    def _create_path(self, name: str) -> Action:
        goal_key = self.pose_keys[self.rng.integers(len(self.pose_keys) - 1)]
        closure_keys = self._sample_neighbors(goal_key, PATH_CLOSURE_COUNT)
        start_pose = self._get_pose(self.pose_keys[-1])
        twist = start_pose.logmap(self._get_pose(goal_key))
        factors = []
        new_values = gtsam.Values()
        previous_key = self.pose_keys[-1]
        previous_pose = start_pose
        for step in range(PATH_POSE_COUNT):
            key = gtsam.symbol("n", step)
            pose = start_pose.expmap(twist * (step + 1) / PATH_POSE_COUNT)
            new_values.insert(key, pose)
            factors.append(self._create_between(previous_key, previous_pose, key, pose))
            if step >= PATH_POSE_COUNT - PATH_CLOSURE_COUNT:
                closure_key = closure_keys.pop(0)
                factors.append(self._create_between(closure_key, self._get_pose(closure_key), key, pose))
            previous_key = key
            previous_pose = pose
        return Action(name, factors, new_values)

    def _sample_neighbors(self, key: int, count: int) -> list[int]:
        translation = self._get_pose(key).translation()
        position = np.pad(translation, (0, 3 - len(translation)))
        indices = self._position_tree.query(position, NEIGHBOR_COUNT)[1]
        neighbors = [self.pose_keys[i] for i in indices if self.pose_keys[i] != key]
        return [neighbors[i] for i in self.rng.choice(len(neighbors), count, replace=False)]

    def _create_between(self, source_key: int, source_pose, target_key: int, target_pose) -> gtsam.NonlinearFactor:
        return self._factor_class(source_key, target_key, source_pose.between(target_pose), self._noise)


def generate_city(pose_count: int, rng: np.random.Generator) -> tuple[gtsam.NonlinearFactorGraph, gtsam.Values]:
    """Return a random drive on a street grid, with loop closures to the last two visits of each position."""
    graph = gtsam.NonlinearFactorGraph()
    values = gtsam.Values()
    noise = gtsam.noiseModel.Diagonal.Sigmas(np.array(PLANAR_SIGMAS))
    half_width = CITY_BLOCK_LENGTH * max(2, round(pose_count**0.5 / 10))
    position = 0j  # positions and directions are complex numbers
    direction = 1 + 0j
    poses = []
    visits = {}
    for key in range(pose_count):
        x = position.real + rng.normal(0, 0.1)
        y = position.imag + rng.normal(0, 0.1)
        poses.append(gtsam.Pose2(x, y, np.angle(direction)))
        values.insert(key, poses[key])
        odometry_keys = [key - 1] if key else []
        for source_key in odometry_keys + visits.setdefault(position, [])[-2:]:
            graph.add(gtsam.BetweenFactorPose2(source_key, key, poses[source_key].between(poses[key]), noise))
        visits[position].append(key)
        if position.real % CITY_BLOCK_LENGTH == position.imag % CITY_BLOCK_LENGTH == 0:
            directions = [
                candidate
                for candidate in direction * np.array([1, 1, 1j, -1j])  # straight is twice as likely as each turn
                if max(abs((position + candidate).real), abs((position + candidate).imag)) <= half_width
            ]
            direction = directions[rng.integers(len(directions))]
        position += direction
    graph.addPriorPose2(0, poses[0], noise)
    return graph, values
