"""Small seeded factor graphs, actions on them, and dense reference computations."""

import gtsam
import numpy as np
from gtsam.symbol_shorthand import L, X, Z

from cbsp_ros import Action


def create_diagonal_noise(*sigmas):
    return gtsam.noiseModel.Diagonal.Sigmas(np.array(sigmas, float))


def sample_covariance(rng, size, scale=0.1):
    """Return a covariance with strong correlations and unequal axes."""
    root = rng.normal(size=(size, size)) + 2 * np.eye(size)
    return scale**2 * (root @ root.T + 0.1 * np.eye(size))


class RandomGraph:
    """A random walk with loop closures and landmarks. Measurements are exact, and noise models are correlated."""

    def __init__(self, seed=0, spatial=False, pose_count=30, closure_count=10, landmark_count=4, prior_sigma=0.1):
        self.rng = np.random.default_rng(seed)
        self.spatial = spatial
        self.dim = 6 if spatial else 3
        self.point_dim = 3 if spatial else 2
        self.graph = gtsam.NonlinearFactorGraph()
        self.values = gtsam.Values()
        self.pose_keys = [X(i) for i in range(pose_count)]
        self.landmark_keys = [L(i) for i in range(landmark_count)]
        self.true_values = {X(0): self.sample_step()}
        for previous_key, key in zip(self.pose_keys, self.pose_keys[1:]):
            self.true_values[key] = self.true_values[previous_key].compose(self.sample_step())
            self.graph.add(self.create_between(previous_key, key))
        for _ in range(closure_count):
            self.graph.add(self.create_between(*self.sample_pose_keys(2)))
        for key in self.landmark_keys:
            self.true_values[key] = self.rng.normal(size=self.point_dim) * 5
            for pose_key in self.sample_pose_keys(2):
                self.graph.add(self.create_bearing_range(pose_key, key))
        for key, value in self.true_values.items():
            self.values.insert(key, value)
        if prior_sigma is not None:
            self.graph.add(self.create_prior(X(0), create_diagonal_noise(*[prior_sigma] * self.dim)))

    def sample_step(self):
        pose_class = gtsam.Pose3 if self.spatial else gtsam.Pose2
        return pose_class.Expmap(self.rng.normal(size=self.dim))

    def sample_pose_keys(self, count):
        return [self.pose_keys[i] for i in self.rng.choice(len(self.pose_keys), count, replace=False)]

    def sample_noise(self, size):
        return gtsam.noiseModel.Gaussian.Covariance(sample_covariance(self.rng, size))

    def create_prior(self, key, noise=None):
        factor_class = gtsam.PriorFactorPose3 if self.spatial else gtsam.PriorFactorPose2
        return factor_class(key, self.true_values[key], noise or self.sample_noise(self.dim))

    def create_between(self, source_key, target_key, noise=None):
        factor_class = gtsam.BetweenFactorPose3 if self.spatial else gtsam.BetweenFactorPose2
        measured = self.true_values[source_key].between(self.true_values[target_key])
        return factor_class(source_key, target_key, measured, noise or self.sample_noise(self.dim))

    def create_bearing_range(self, pose_key, landmark_key, noise=None):
        factor_class = gtsam.BearingRangeFactor3D if self.spatial else gtsam.BearingRangeFactor2D
        pose = self.true_values[pose_key]
        point = self.true_values[landmark_key]
        noise = noise or self.sample_noise(self.point_dim)
        return factor_class(pose_key, landmark_key, pose.bearing(point), pose.range(point), noise)

    def create_closures(self, count):
        """Return loop-closure actions. Every second one ends at the newest pose."""
        pairs = [self.sample_pose_keys(2) for _ in range(count)]
        actions = []
        for index, (source_key, target_key) in enumerate(pairs):
            if index % 2 and source_key != self.pose_keys[-1]:
                target_key = self.pose_keys[-1]
            actions.append(Action(f"closure {index}", self.create_between(source_key, target_key)))
        return actions

    def create_path(self, name, step_count=4, closure_count=2, with_landmark=False):
        """Return an action that adds poses after the newest one, with its factors in random order."""
        factors = []
        new_values = gtsam.Values()
        last_key = self.pose_keys[-1]
        for key in map(Z, range(step_count)):
            self.true_values[key] = self.true_values[last_key].compose(self.sample_step())
            new_values.insert(key, self.true_values[key])
            factors.append(self.create_between(last_key, key))
            last_key = key
        for existing_key in self.sample_pose_keys(closure_count):
            factors.append(self.create_between(existing_key, Z(int(self.rng.integers(step_count)))))
        if with_landmark:
            self.true_values[L(999)] = self.rng.normal(size=self.point_dim)
            new_values.insert(L(999), self.true_values[L(999)])
            factors += [self.create_bearing_range(key, L(999)) for key in (Z(0), last_key, self.pose_keys[0])]
        return Action(name, [factors[i] for i in self.rng.permutation(len(factors))], new_values)

    def create_actions(self):
        """Return a mix of paths, loop closures and a position fix."""
        paths = [self.create_path(f"path {i}", 1 + 2 * i, i, with_landmark=i == 2) for i in range(4)]
        return [paths[3], *self.create_closures(3), *paths[:3], Action("fix", self.create_prior(self.pose_keys[5]))]

    def build_isam(self):
        parameters = gtsam.ISAM2Params()
        parameters.setFactorization("QR")
        isam = gtsam.ISAM2(parameters)
        isam.update(self.graph, self.values)
        return isam


def compute_dense_covariance(graph, values):
    """Return Σ by dense QR, and the state indices of each key."""
    root = np.linalg.inv(np.linalg.qr(graph.linearize(values).jacobian()[0], "r"))
    dims = values.dims()
    ends = np.cumsum([dims[key] for key in graph.keyVector()])
    return root @ root.T, {key: np.arange(end - dims[key], end) for key, end in zip(graph.keyVector(), ends)}


def compute_dense_entropy(graph, values, keys):
    covariance, states_by_key = compute_dense_covariance(graph, values)
    states = np.concatenate([states_by_key[key] for key in keys])
    return np.linalg.slogdet(2 * np.pi * np.e * covariance[np.ix_(states, states)])[1] / 2


def apply_actions(graph, values, *actions):
    """Return copies of the graph and the values with the actions' factors and new values added."""
    graph = gtsam.NonlinearFactorGraph(graph)
    values = gtsam.Values(values)
    for action in actions:
        graph.push_back(action.factors)
        values.insert(action.new_values or gtsam.Values())
    return graph, values


def compute_dense_gains(graph, values, actions, focus=None):
    keys = focus or graph.keyVector()
    posterior_entropies = [compute_dense_entropy(*apply_actions(graph, values, action), keys) for action in actions]
    return compute_dense_entropy(graph, values, keys) - np.array(posterior_entropies)
