import logging

import gtsam
import numpy as np
import pytest

from cbsp_ros import CbspError, limits, read_graph
from cbsp_ros.errors import FileError, LimitExceeded
from cbsp_ros.formats.graph import load_graph

VERTICES = "VERTEX_SE2 0 0 0 0\nVERTEX_SE2 1 1 0 0\nVERTEX_SE2 2 2 0.5 0\n"
EDGES = "EDGE_SE2 0 1 1 0 0 9 1 2 16 3 25\nEDGE_SE2 1 2 1 0.5 0 9 1 2 16 3 25\n"
INFORMATION = np.array([[9.0, 1, 2], [1, 16, 3], [2, 3, 25]])


def format_upper_triangle(matrix):
    return " ".join(map(repr, matrix[np.triu_indices(len(matrix))].tolist()))


def format_pose3(pose):
    return " ".join(map(repr, [*pose.translation().tolist(), *pose.rotation().toQuaternion().coeffs().tolist()]))


def sample_information(size, seed=0):
    root = np.random.default_rng(seed).normal(size=(size, size))
    return root @ root.T + np.eye(size)


def format_edges(tag, numbers):
    return f"{tag} 0 1 1 0 0 {numbers}\n{tag} 1 2 1 0.5 0 {numbers}\n"


@pytest.fixture
def graph_writer(tmp_path):
    def write_graph(text):
        path = tmp_path / "graph.g2o"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write_graph


@pytest.mark.parametrize(
    "text, options",
    [
        (VERTICES + EDGES, {}),
        ("\ufeff" + EDGES + VERTICES, {}),
        ((VERTICES + EDGES).replace("\n", "\r"), {}),
        ((VERTICES + EDGES).replace(".", ",").lower(), {}),
        (("# Büro\n" + VERTICES + "FIX 0 # origin\n" + EDGES).encode("latin-1"), {}),
        (EDGES, {}),
        (format_edges("EDGE2", "9 1 16 25 2 3"), {}),
        (format_edges("EDGE2", format_upper_triangle(INFORMATION)), {"noise": "information"}),
        (format_edges("ODOMETRY", format_upper_triangle(np.linalg.inv(INFORMATION))), {}),
        (format_edges("EDGE_SE2", format_upper_triangle(np.linalg.inv(INFORMATION))), {"noise": "covariance"}),
        (
            format_edges("EDGE2", format_upper_triangle(np.linalg.cholesky(INFORMATION).T)),
            {"noise": "sqrt-information"},
        ),
    ],
)
def test_equivalent_files_give_same_graph(graph_writer, text, options):
    graph, values = read_graph(graph_writer(text), **options)
    assert graph.size() == 3
    assert graph.at(1).noiseModel().information() == pytest.approx(INFORMATION)
    assert gtsam.utilities.extractPose2(values) == pytest.approx(np.array([[0, 0, 0], [1, 0, 0], [2, 0.5, 0]]))


@pytest.mark.parametrize(
    "line, reason",
    [
        ("EDGE_SE2 0 2 nan 0 0 1 0 0 1 0 1", "finite number"),
        ("EDGE_SE2 0 2 1e200 0 0 1 0 0 1 0 1", "finite number"),
        ("EDGE_SE2 0 2 2 0 0 1 0", "7 fields"),
        ("EDGE_SE2 0 -2 2 0 0 1 0 0 1 0 1", "an id"),
        (f"EDGE_SE2 0 {2**64} 2 0 0 1 0 0 1 0 1", "an id"),
        ("EDGE_SE2 0 2 2 0 0 1 5 0 1 0 1", "indefinite"),
        ("EDGE_SE2 0 2 2 0 0 0 0 0 0 0 0", "all zero"),
        ("ODOMETRY 0 2 2 0 0 1 0 0 1 0 0", "singular"),
        ("EDGE2 0 2 2 0 0 1 0 0 1 0 1", "--noise"),
        ("LANDMARK2 0 7 2 0 1 0 1", "--noise"),
        ("BR 0 7 0.1 2 0 1", "not positive"),
        ("EDGE_WORMHOLE 0 2", "not a known"),
        ("VERTEX_SE2 1 7 7 0", "another line"),
        ("VERTEX2 1 7 7 0", "another line"),
        ("EDGE_SE2 1 1 0 0 0 1 0 0 1 0 1", "itself"),
        ("VERTEX_SE3:QUAT 5 0 0 0 0 0 0 1", "began in 2-D"),
        ("FIX 0 44", "does not have"),
    ],
)
def test_invalid_record_is_rejected_with_line_and_reason(graph_writer, line, reason):
    with pytest.raises(FileError, match=rf"graph\.g2o, line 6: .*{reason}"):
        read_graph(graph_writer(VERTICES + EDGES + line))


@pytest.mark.parametrize("text, reason", [("", "no edges"), (VERTICES, "no edges"), (EDGES.encode("utf-16"), "UTF-8")])
def test_file_without_graph_is_rejected(graph_writer, text, reason):
    with pytest.raises(FileError, match=reason):
        read_graph(graph_writer(text))


def test_error_names_missing_file_or_directory(tmp_path):
    for path in (tmp_path / "absent.g2o", tmp_path):
        with pytest.raises(CbspError, match=path.name):
            read_graph(path)


def test_oversized_file_is_rejected_before_reading(tmp_path):
    with open(tmp_path / "huge.g2o", "wb") as file:
        file.truncate(limits.MAX_FILE_BYTES + 1)
    with pytest.raises(LimitExceeded, match="bytes"):
        read_graph(tmp_path / "huge.g2o")


def test_ignored_records_are_logged(graph_writer, caplog):
    with caplog.at_level(logging.WARNING):
        _, values = read_graph(graph_writer(VERTICES + EDGES + "VERTEX_SE2 9 0 0 0\nEQUIV 0 2\n"))
    assert values.size() == 3
    assert "1 EQUIV" in caplog.text
    assert "in no edge" in caplog.text


def test_repair_keeps_diagonal_of_indefinite_matrix(graph_writer):
    graph_file = load_graph(graph_writer("EDGE_SE2 0 1 1 0 0 2 5 0 3 0 4\n" + EDGES), repair=True)
    assert graph_file.factors[0].noiseModel().information() == pytest.approx(np.diag([2, 3, 4]))
    assert graph_file.factors[1].noiseModel().information() == pytest.approx(INFORMATION)
    assert "1 EDGE_SE2" in graph_file.model.notes[0]


def test_semidefinite_information_is_kept(graph_writer):
    graph, _ = read_graph(graph_writer(EDGES + "EDGE_SE2 0 2 2 0.5 0 4 0 0 4 0 0"))
    assert graph.at(2).noiseModel().information() == pytest.approx(np.diag([4, 4, 0]))


def test_factors_keep_line_order(graph_writer):
    graph_file = load_graph(
        graph_writer("ODOMETRY 0 1 1 0 0 1 0 0 1 0 1\nLANDMARK 1 5 1 1 1 0 1\nODOMETRY 1 2 1 0 0 1 0 0 1 0 1")
    )
    assert [factor.keys() for factor in graph_file.factors] == [[0, 1], [1, 5], [1, 2]]


def test_symbol_ids_are_preserved(graph_writer):
    first = gtsam.symbol("a", 1)
    second = gtsam.symbol("a", 2)
    assert list(read_graph(graph_writer(f"EDGE_SE2 {first} {second} 1 0 0 1 0 0 1 0 1"))[1].keys()) == [first, second]


def test_landmarks_that_share_ids_with_poses_get_symbols(graph_writer):
    _, values = read_graph(graph_writer(VERTICES + EDGES + "VERTEX_XY 1 0 0\nEDGE_SE2_XY 2 1 1 1 1 0 1"))
    assert values.atPoint2(gtsam.symbol("l", 1)) == pytest.approx([3, 1.5])


def test_only_components_with_gauge_freedom_get_anchor(graph_writer):
    other_components = (
        "EDGE_SE2 5 6 1 0 0 1 0 0 1 0 1\nEDGE_SE2 8 9 1 0 0 1 0 0 1 0 1\nEDGE_PRIOR_SE2 9 4 4 0 1 0 0 1 0 1"
    )
    graph_file = load_graph(graph_writer(EDGES + other_components))
    assert [anchor.keys() for anchor in graph_file.anchors] == [[0], [5]]
    assert graph_file.optimize()[1].atPose2(8).translation() == pytest.approx([3, 4])


def test_fixed_vertices_keep_their_values(graph_writer):
    _, values = read_graph(graph_writer(VERTICES.replace("2 2 0.5", "2 3 0.5") + EDGES + "FIX 0 2"))
    assert gtsam.utilities.extractPose2(values)[[0, 2]] == pytest.approx(np.array([[0, 0, 0], [3, 0.5, 0]]), abs=1e-8)


@pytest.mark.parametrize("prior_count, anchor_dims, heading", [(2, [], np.pi / 2), (1, [1], 0)])
def test_position_priors_align_map_and_remaining_gauge_is_anchored(graph_writer, prior_count, anchor_dims, heading):
    priors = ["EDGE_PRIOR_SE2_XY 0 10 10 1 0 1", "EDGE_PRIOR_SE2_XY 2 9.5 12 1 0 1"]
    graph_file = load_graph(graph_writer(EDGES + "\n".join(priors[:prior_count])))
    assert [anchor.dim() for anchor in graph_file.anchors] == anchor_dims
    assert graph_file.optimize()[1].atPose2(0).equals(gtsam.Pose2(10, 10, heading), 1e-6)


def test_bearing_only_landmark_is_triangulated(graph_writer):
    bearings = f"EDGE_BEARING_SE2_XY 0 7 {np.pi / 4} 100\nEDGE_BEARING_SE2_XY 1 7 {np.pi / 2} 100\nBR 1 8 0 2 0.1 0.5"
    graph, values = read_graph(graph_writer(EDGES + bearings))
    assert [*values.atPoint2(7), *values.atPoint2(8)] == pytest.approx([1, 1, 3, 0], abs=1e-6)
    assert graph.at(4).noiseModel().sigmas() == pytest.approx([0.1, 0.5])


@pytest.mark.parametrize("record", ["between", "prior", "sighting"])
def test_spatial_errors_match_g2o_definition(graph_writer, record):
    rng = np.random.default_rng(1)
    first, second, offset = (gtsam.Pose3.Expmap(rng.normal(size=6)) for _ in range(3))
    perturbation = gtsam.Pose3.Expmap(1e-5 * rng.normal(size=6))
    error = np.r_[perturbation.translation(), perturbation.rotation().toQuaternion().coeffs()[:3]]
    information = sample_information(6)
    text = f"PARAMS_SE3OFFSET 3 {format_pose3(offset)}\nVERTEX_SE3:QUAT 0 {format_pose3(first)}\n"
    if record == "between":
        text += f"VERTEX_SE3:QUAT 1 {format_pose3(second)}\n"
        text += f"EDGE_SE3:QUAT 0 1 {format_pose3(first.between(second) * perturbation.inverse())} "
    elif record == "prior":
        text += f"EDGE_SE3_PRIOR 0 3 {format_pose3(first * offset * perturbation.inverse())} "
    else:
        error = error[:3]
        information = sample_information(3)
        text += "VERTEX_TRACKXYZ 1 1 2 3\nEDGE_SE3_TRACKXYZ 0 1 3 "
        text += "".join(f"{number} " for number in (first * offset).transformTo(np.array([1.0, 2, 3])) - error)
    graph_file = load_graph(graph_writer(text + format_upper_triangle(information)), relax=False)
    assert 2 * graph_file.factors[0].error(graph_file.start) == pytest.approx(
        error @ information @ error, rel=1e-3, abs=0
    )


def test_euler_angles_are_roll_pitch_yaw_with_translation_first(graph_writer):
    graph, _ = read_graph(
        graph_writer(f"EDGE3 0 1 1 2 3 0.1 0.2 0.3 {format_upper_triangle(np.diag([1.0, 2, 3, 4, 5, 6]))}")
    )
    assert graph.at(0).measured().equals(gtsam.Pose3(gtsam.Rot3.Ypr(0.3, 0.2, 0.1), np.array([1.0, 2, 3])), 1e-9)
    assert graph.at(0).noiseModel().information() == pytest.approx(np.diag([4, 5, 6, 1, 2, 3]))


@pytest.mark.parametrize("name, chi_squared", [("victoria_park.txt", 6184.12), ("sphere2500.txt", 728.99)])
def test_files_without_vertices_reach_global_optimum(name, chi_squared):
    graph, values = read_graph(gtsam.findExampleDataFile(name))
    assert 2 * graph.error(values) == pytest.approx(chi_squared, rel=1e-4)


@pytest.mark.parametrize("name, chi_squared", [("MIT_with_FIX", 41.207), ("input_INTEL_g2o", 215.84)])
def test_poor_initial_guess_or_stiff_edges_reach_global_optimum(shared_directory, name, chi_squared):
    graph, values = read_graph(shared_directory / f"data/2d/{name}.g2o")
    assert 2 * graph.error(values) == pytest.approx(chi_squared, rel=1e-4)


def test_long_chain_does_not_overflow_stack(graph_writer):
    chain = "".join(f"EDGE_SE2 {i} {i + 1} 1 0 0 100 0 0 100 0 1000\n" for i in range(100_000))
    assert read_graph(graph_writer(chain))[1].atPose2(100_000).equals(gtsam.Pose2(100_000, 0, 0), 1e-3)
