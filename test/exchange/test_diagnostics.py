import numpy as np
import pytest
import slam_systems as slam

from cbsp_ros import read_graph
from cbsp_ros.exchange.diagnostics import diagnose_estimate
from cbsp_ros.exchange.estimate import Estimate


def diagnose_sphere(modify_edges=lambda edges: edges, anchored=True):
    pose_graph = slam.load_public_graph("sphere2500.txt", 120)
    graph, values = slam.build_gtsam_graph(slam.PoseGraph(pose_graph.poses, modify_edges(pose_graph.edges)))
    if not anchored:
        graph.remove(graph.size() - 1)
    return diagnose_estimate(Estimate.from_graph(graph, values))


def test_valid_estimate_has_no_findings():
    assert diagnose_sphere() == []


@pytest.mark.parametrize("name", ["3d/parking-garage.g2o", "3d/sphere2500.g2o", "2d/intel.g2o"])
def test_public_graphs_have_no_findings(shared_directory, name):
    assert diagnose_estimate(Estimate.from_graph(*read_graph(shared_directory / "data" / name))) == []


def test_swapped_axes_are_detected():
    [finding] = diagnose_sphere(
        lambda edges: [edge._replace(covariance=np.roll(edge.covariance, 3, (0, 1))) for edge in edges]
    )
    assert finding.level == "warning" and "axis-swapped" in finding.text


def test_zero_covariance_finding_names_factor():
    [finding] = diagnose_sphere(lambda edges: [edges[0]._replace(covariance=1e-20 * np.eye(6)), *edges[1:]])
    assert finding.level == "problem" and "on 0 and 1, have a zero covariance" in finding.text


def test_missing_anchor_is_reported():
    [finding] = diagnose_sphere(anchored=False)
    assert finding.level == "problem" and "not fully constrained" in finding.text


def test_disconnected_graph_is_reported():
    finding, unanchored = diagnose_sphere(
        lambda edges: [edge for edge in edges if (edge.source < 113) == (edge.target < 113)]
    )
    assert "2 connected components" in finding.text and "7 of 120 variables; 0, for example" in finding.text
    assert "not fully constrained" in unanchored.text
