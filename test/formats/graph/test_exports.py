"""Graph files as RTAB-Map, hdl_graph_slam, GTSAM and other programs write them."""

import json
from pathlib import Path

import gtsam
import numpy as np
import pytest

from cbsp_ros import Belief, read_graph
from cbsp_ros.cli.main import main
from cbsp_ros.errors import FileError
from cbsp_ros.formats.graph import load_graph

PLANAR_NOISE = "4 0 0 4 0 9"
SPATIAL_NOISE = "4 0 0 0 0 0 4 0 0 0 0 4 0 0 0 400 0 0 400 0 400"
PLANAR_CHAIN = [f"EDGE_SE2 {key} {key + 1} 1 0 0 {PLANAR_NOISE}" for key in (1, 2, 3)]
SPATIAL_CHAIN = [f"EDGE_SE3:QUAT {key} {key + 1} 1 0 0 0 0 0.6 0.8 {SPATIAL_NOISE}" for key in (1, 2, 3)]
PLANAR_OFFSET = "PARAMS_SE2OFFSET 0 0 0 0"
PLANAR_VERTICES = [f"VERTEX_SE2 {key} {key - 1} 0 0" for key in (1, 2, 3, 4)]
TAG_EDGES = [f"EDGE_SE2 {key} 5 {5 - key} 1 0 {PLANAR_NOISE}" for key in (1, 4)]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_graph(*lines):
    Path("graph.g2o").write_text("\n".join(lines))
    return "graph.g2o"


@pytest.mark.parametrize(
    "lines",
    [
        [PLANAR_OFFSET, *(f"{edge} 0" for edge in PLANAR_CHAIN), *(f"{edge} 8" for edge in TAG_EDGES)],
        [PLANAR_OFFSET, "VERTEX_SE2 5 4 1 0", *PLANAR_VERTICES, *PLANAR_CHAIN, *TAG_EDGES],
        [PLANAR_OFFSET, *TAG_EDGES, *PLANAR_CHAIN],
        ["PARAMS_SE3OFFSET 0 0 0 0 0 0 0 1", *SPATIAL_CHAIN, f"EDGE_SE3 4 5 1 0 0 0 0 0 1 {SPATIAL_NOISE}"],
    ],
    ids=["link types", "vertex first", "links first", "EDGE_SE3"],
)
def test_rtabmap_tag_is_neither_current_pose_nor_closure_candidate(lines, capsys):
    assert main(["plan", write_graph(*lines), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["current"] == "4"
    assert {action["id"] for action in report["ranking"]} == {"1-4", "2-4", "3-4"}
    assert any("tags" in note for note in report["notes"])


@pytest.mark.parametrize(
    "lines", [[PLANAR_OFFSET, *PLANAR_VERTICES, *PLANAR_CHAIN, *TAG_EDGES], [*TAG_EDGES, *PLANAR_CHAIN]]
)
def test_last_pose_with_closure_is_not_a_tag(lines):
    assert load_graph(write_graph(*lines)).model.current_key == 5


def test_extra_field_is_a_link_type_only_in_rtabmap_files():
    with pytest.raises(FileError, match="12 fields"):
        load_graph(write_graph(*(f"{edge} 0" for edge in PLANAR_CHAIN)))


def test_switch_scales_its_edge_and_may_share_an_id_with_a_pose():
    lines = [
        line
        for switch_id, value in ((4, 0.5), (5, 0))
        for line in (
            f"VERTEX_SWITCH {switch_id} {value}",
            f"EDGE_SWITCH_PRIOR {switch_id} 1 1.0",
            f"EDGE_SE2_SWITCHABLE 1 4 {switch_id} 3 0 0 {PLANAR_NOISE}",
        )
    ]
    graph_file = load_graph(write_graph(*PLANAR_CHAIN, *lines))
    assert (len(graph_file.factors), graph_file.start.size()) == (4, 4)
    assert graph_file.factors[3].noiseModel().information() == pytest.approx(np.diag([1, 1, 2.25]))
    with pytest.raises(FileError, match=r"line 4: .*no VERTEX_SWITCH"):
        load_graph(write_graph(*PLANAR_CHAIN, lines[2]))


def format_priors(tag, poses):
    """Return exact measurements of `poses` by key, with the information diag(1, 2, 3)."""
    lines = []
    for key, pose in poses.items():
        numbers = {
            "EDGE_SE3_PRIORXY": pose.translation()[:2],
            "EDGE_SE3_PRIORVEC": [0, 0, -1, *pose.rotation().unrotate(np.array([0, 0, -1.0]))],
            "EDGE_SE3_PRIORQUAT": np.roll(pose.rotation().toQuaternion().coeffs(), 1),
        }.get(tag, pose.translation())
        lines.append(f"{tag} {key} {' '.join(map(str, numbers))} {'1 0 2' if len(numbers) == 2 else '1 0 0 2 0 3'}")
    return lines


@pytest.mark.parametrize(
    "tags, anchored_direction_count",
    [
        (["EDGE_POINTXYZ_PRIOR"], 0),
        (["EDGE_SE3_PRIORXYZ"], 0),
        (["EDGE_SE3_PRIORXY"], 3),
        (["EDGE_SE3_PRIORVEC"], 4),
        (["EDGE_SE3_PRIORQUAT"], 3),
        (["EDGE_SE3_PRIORXY", "EDGE_SE3_PRIORVEC"], 1),
    ],
)
def test_partial_priors_have_exact_jacobians_and_only_free_directions_are_anchored(tags, anchored_direction_count):
    step = gtsam.Pose3(gtsam.Rot3.Quaternion(0.8, 0, 0, 0.6), np.array([1.0, 0, 0]))
    poses = {1: gtsam.Pose3(gtsam.Rot3.Yaw(1), np.array([500.0, 20, 0]))}
    for key in (2, 3, 4):
        poses[key] = poses[key - 1] * step
    graph_file = load_graph(write_graph(*SPATIAL_CHAIN, *(line for tag in tags for line in format_priors(tag, poses))))
    graph, values = graph_file.optimize()
    assert graph.error(values) < 1e-9
    ranks = [np.linalg.matrix_rank(anchor.noiseModel().information()) for anchor in graph_file.anchors]
    assert sum(ranks) == anchored_direction_count
    assert Belief.from_graph(graph, values).variances().max() < 100

    def evaluate_factor(method, tangent):
        perturbed = gtsam.Values()
        perturbed.insert(4, values.atPose3(4) * gtsam.Pose3.Expmap(np.full(6, 0.2)) * gtsam.Pose3.Expmap(tangent))
        return method(perturbed)

    prior = graph_file.factors[-1]
    differences = [
        evaluate_factor(prior.whitenedError, delta) - evaluate_factor(prior.whitenedError, -delta)
        for delta in 1e-5 * np.eye(6)
    ]
    jacobian = evaluate_factor(prior.linearize, np.zeros(6)).jacobian()[0]
    assert jacobian == pytest.approx(np.transpose(differences) / 2e-5, abs=1e-6)


def test_unknown_records_name_the_option_that_skips_them():
    path = write_graph(
        *SPATIAL_CHAIN, "VERTEX_PLANE 9 0 0 1 0 0 0 0", "FIX 9", "EDGE_SE3_PLANE 1 9 0 0 1 0 1 0 0 1 0 1"
    )
    with pytest.raises(FileError, match=r"line 4: .*--ignore-records VERTEX_PLANE,EDGE_SE3_PLANE"):
        load_graph(path)
    graph_file = load_graph(path, ignore_records=["VERTEX_PLANE", "edge_se3_plane"])
    assert len(graph_file.factors) == 3
    assert "1 EDGE_SE3_PLANE records were ignored as requested" in graph_file.model.notes


def test_edges_without_information_need_sigmas():
    path = write_graph(*(edge.removesuffix(SPATIAL_NOISE) for edge in SPATIAL_CHAIN))
    with pytest.raises(FileError, match=r"line 1: .*no information matrix.*--edge-sigmas"):
        load_graph(path)
    sigmas = load_graph(path, edge_sigmas=(0.5, 0.1)).factors[0].noiseModel().sigmas()
    assert sigmas == pytest.approx([0.1] * 3 + [0.5] * 3)


def test_pyfg_is_named():
    with pytest.raises(FileError, match=r"line 1: this is a PyFG file.*--noise covariance"):
        load_graph(write_graph("VERTEX_SE2 0.0 A0 0 0 0", "EDGE_RANGE 1.0 A0 L0 2 0.1"))


def test_noise_gtsam_restores_what_gtsam_wrote_and_the_convention_is_stated(caplog):
    root = np.random.default_rng(0).normal(size=(6, 6))
    information = root @ root.T + np.eye(6)
    graph = gtsam.NonlinearFactorGraph()
    graph.add(gtsam.BetweenFactorPose3(0, 1, gtsam.Pose3(), gtsam.noiseModel.Gaussian.Information(information)))
    gtsam.writeG2o(graph, gtsam.Values(), "graph.g2o")
    actual = read_graph("graph.g2o", noise="gtsam")[0].at(0).noiseModel().information()
    assert actual == pytest.approx(information, abs=1e-4)
    assert "GTSAM's convention" in caplog.text
    assert "--noise gtsam" in load_graph("graph.g2o").model.notes[0]
