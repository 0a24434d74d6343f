"""Graphs as visual and landmark front ends produce them, with gains from GTSAM's own elimination."""

from typing import NamedTuple

import gtsam
import numpy as np
from graphs import RandomGraph, create_diagonal_noise
from gtsam.symbol_shorthand import L, X, Z

from cbsp_ros import Action
from cbsp_ros.scoring.reference import compute_reference_scores

WEAK_SIGMA = 1e5
CALIBRATION = gtsam.Cal3_S2(500, 500, 0, 320, 240)
ODOMETRY_NOISE = create_diagonal_noise(*[0.02] * 3, *[0.1] * 3)


class Case(NamedTuple):
    graph: gtsam.NonlinearFactorGraph
    values: gtsam.Values
    actions: list
    gains: np.ndarray
    focus: list | None = None


def add_weak_priors(graph, values, point_keys):
    graph = gtsam.NonlinearFactorGraph(graph)
    for key in point_keys:
        point = values.atVector(key)
        graph.add(gtsam.PriorFactorVector(key, point, gtsam.noiseModel.Isotropic.Sigma(len(point), WEAK_SIGMA)))
    return graph


class CameraGraph:
    """Five cameras with odometry. Each point is seen from the last three, or only from the fourth."""

    def __init__(
        self,
        seed=0,
        once_seen_count=0,
        is_smart=False,
        is_anchored=True,
        pixel_sigma=1.0,
        pixel_error=0.0,
        point_count=10,
    ):
        self.rng = np.random.default_rng(seed)
        self.poses = [self.sample_pose(0.5 * index) for index in range(5)]
        self.points = self.rng.uniform([0, -2, 5], [3, 2, 9], (point_count, 3))
        self.pixel_errors = self.rng.normal(0, pixel_error, (len(self.points), len(self.poses), 2))
        self.pixel_noise = gtsam.noiseModel.Isotropic.Sigma(2, pixel_sigma)
        self.once_seen_keys = [L(index) for index in range(once_seen_count)]
        self.graph = gtsam.NonlinearFactorGraph()
        self.values = gtsam.Values()
        self.smart_factors = []
        for index, pose in enumerate(self.poses):
            self.values.insert(X(index), pose)
            if index:
                self.graph.add(self.create_odometry(index - 1, X(index), pose))
        if is_anchored:
            self.graph.addPriorPose3(X(0), self.poses[0], ODOMETRY_NOISE)
        for index, point in enumerate(self.points):
            pose_indices = [3] if index < once_seen_count else [2, 3, 4]
            if is_smart:
                self.smart_factors.append((self.create_smart_factor(index, pose_indices), pose_indices))
                self.graph.add(self.smart_factors[-1][0])
                continue
            self.values.insert(L(index), point)
            for pose_index in pose_indices:
                self.graph.add(self.create_projection(X(pose_index), self.poses[pose_index], index))

    def sample_pose(self, x):
        return gtsam.Pose3(gtsam.Rot3.Expmap(self.rng.normal(0, 0.05, 3)), self.rng.normal([x, 0, 0], 0.05))

    def create_odometry(self, pose_index, key, pose):
        return gtsam.BetweenFactorPose3(X(pose_index), key, self.poses[pose_index].between(pose), ODOMETRY_NOISE)

    def create_projection(self, key, pose, point_index):
        pixel = gtsam.PinholeCameraCal3_S2(pose, CALIBRATION).project(self.points[point_index])
        return gtsam.GenericProjectionFactorCal3_S2(pixel, self.pixel_noise, key, L(point_index), CALIBRATION)

    def create_smart_factor(self, point_index, pose_indices, parameters=None):
        parameters = parameters or gtsam.SmartProjectionParams()
        factor = gtsam.SmartProjectionPoseFactorCal3_S2(self.pixel_noise, CALIBRATION, parameters)
        for index in pose_indices:
            pixel = gtsam.PinholeCameraCal3_S2(self.poses[index], CALIBRATION).project(self.points[point_index])
            factor.add(pixel + self.pixel_errors[point_index, index], X(index))
        return factor

    def create_view(self, point_indices, key=None):
        """Return an action that adds one camera, which sees some of the points."""
        key = key or Z(0)
        pose = self.sample_pose(2.5)
        new_values = gtsam.Values()
        new_values.insert(key, pose)
        projections = [self.create_projection(key, pose, index) for index in point_indices]
        return Action(f"view {point_indices}", [self.create_odometry(4, key, pose), *projections], new_values)

    def create_smart_view(self):
        """Return an action that extends every smart factor, and its gain with the old factors removed."""
        view = self.create_view([])
        camera = gtsam.PinholeCameraCal3_S2(view.new_values.atPose3(Z(0)), CALIBRATION)
        for index, (old_factor, pose_indices) in enumerate(self.smart_factors):
            triangulation = old_factor.point(self.values)
            extended = self.create_smart_factor(index, pose_indices)
            extended.add(camera.project(triangulation.get() if triangulation.valid() else self.points[index]), Z(0))
            view.factors.add(extended)
        replaced = [factor for factor, _ in self.smart_factors]
        posterior = gtsam.NonlinearFactorGraph(self.graph)
        posterior.resize(self.graph.size() - len(replaced))
        posterior.push_back(view.factors)
        values = gtsam.Values(self.values)
        values.insert(view.new_values)
        size = self.values.dim()
        before = np.linalg.inv(self.graph.linearize(self.values).hessian()[0])
        after = np.linalg.inv(posterior.linearize(values).hessian()[0])[:size, :size]
        gain = (np.linalg.slogdet(before)[1] - np.linalg.slogdet(after)[1]) / 2
        return Action("extend", view.factors, view.new_values, replaces=replaced), gain


def build_once_seen_case():
    problem = CameraGraph(once_seen_count=3)
    actions = [problem.create_view(indices) for indices in (range(10), range(3), range(3, 10), [0, 5])]
    actions.append(Action("same ray", problem.create_projection(X(3), problem.poses[3], 0)))
    actions.append(Action("second ray", problem.create_projection(X(0), problem.poses[0], 0)))
    focus = [key for key in problem.graph.keyVector() if key not in problem.once_seen_keys]
    weak_graph = add_weak_priors(problem.graph, problem.values, problem.once_seen_keys)
    gains = compute_reference_scores(weak_graph, problem.values, actions, focus=focus)
    return Case(problem.graph, problem.values, actions, gains, focus)


def build_smart_case():
    problem = CameraGraph(once_seen_count=4, is_smart=True)
    actions, gains = zip(problem.create_smart_view())
    return Case(problem.graph, problem.values, list(actions), np.array(gains))


def build_surveyed_case():
    problem = RandomGraph()
    problem.true_values[L(50)] = np.array([9.0, 4])
    problem.values.insert(L(50), problem.true_values[L(50)])
    problem.graph.add(gtsam.PriorFactorPoint2(L(50), problem.true_values[L(50)], create_diagonal_noise(0.01, 0.01)))
    actions = [Action("survey mark", problem.create_bearing_range(X(29), L(50))), *problem.create_closures(2)]
    gains = compute_reference_scores(problem.graph, problem.values, actions)
    return Case(problem.graph, problem.values, actions, gains)


CASES = {"seen once": build_once_seen_case, "smart factors": build_smart_case, "surveyed": build_surveyed_case}
