import numpy as np
import pytest
from drives import build_mapper, build_room_grid

from cbsp_ros.config import Config
from cbsp_ros.planning.generation import generate_candidates
from cbsp_ros.planning.prediction import run_sensor_models
from cbsp_ros.planning.routes import Route
from cbsp_ros.planning.scene import Scene
from cbsp_ros.sim.laplacian import SpanningTreeScorer


def compute_log_tree_count(edges):
    """Apply the matrix-tree theorem to the dense Laplacian of (source, target, weight) edges."""
    nodes, endpoints = np.unique([edge[:2] for edge in edges], return_inverse=True)
    sources, targets = endpoints.reshape(-1, 2).T
    incidence = np.eye(len(nodes))[sources] - np.eye(len(nodes))[targets]
    laplacian = incidence.T * [edge[2] for edge in edges] @ incidence
    return np.linalg.slogdet(laplacian[1:, 1:])[1]


def test_gains_equal_increase_in_log_tree_count_over_odometry():
    mapper = build_mapper()
    scorer = SpanningTreeScorer()
    loop = Route("loop", np.array([[1, 4, 0], [1, 1, 0], [12, 1, 0], [12, 5, 0], [1, 3, 0]]))
    edges = [(i, i + 1, (0.05 * 0.05 * 0.02) ** (-2 / 3)) for i in range(mapper.pose_count - 1)]
    for old_index in (20, 16):  # the graph grows between calls
        mapper.close_loop(old_index, mapper.pose_at(old_index).between(mapper.pose), [0.5, 0.5, 0.5])
        mapper.update()
        edges.append((old_index, mapper.pose_count - 1, 4.0))
        scene = Scene(mapper.estimate(), Config(closure_probability=1), build_room_grid())
        paths = generate_candidates(scene, [loop])
        table = run_sensor_models(scene, paths)
        weights = np.diagonal(table.whiteners, axis1=1, axis2=2).prod(axis=1) ** (2 / 3)
        expected = []
        for path_index in range(len(paths.ids)):
            rows = np.flatnonzero(table.action_indices == path_index)
            new_edges = [(table.sources[i], table.targets[i], weights[i]) for i in rows]
            odometry_edges = new_edges[: (paths.path_indices == path_index).sum()]
            increase = compute_log_tree_count(edges + new_edges) - compute_log_tree_count(edges + odometry_edges)
            expected.append(1.5 * increase)
        assert max(expected) > 10
        assert scorer.compute_gains(mapper.smoother.graph, paths, table) == pytest.approx(expected, abs=1e-8)
