import json
from pathlib import Path

import gtsam
import numpy as np
import pytest

from cbsp_ros import read_graph
from cbsp_ros.cli.main import main

GRAPH = gtsam.findExampleDataFile("w100.graph")
NOISE = "4 0 0 4 0 9"


@pytest.fixture
def prune_command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_prune(graph, keep, *options):
        assert main(["prune", graph, "--keep", keep, "--output", "pruned.g2o", "--json", *options]) == 0
        return json.loads(capsys.readouterr().out)

    return run_prune


def format_edge(source, target):
    return f"EDGE_SE2 {source} {target} {target - source} 0 0 {NOISE}\r\n"


def test_pruned_file_opens_in_gtsam_and_beats_20_random_sets(prune_command):
    report = prune_command(GRAPH, "10%")
    assert (report["closures"], report["kept"]) == (201, 20)
    pruned_graph, pruned_values = gtsam.load2D("pruned.g2o")
    assert (pruned_graph.size(), pruned_values.size()) == (99 + 20, 100)

    graph, values = read_graph(GRAPH)
    closures = {}
    information = np.zeros((300, 300))
    for factor in map(graph.at, range(graph.size())):
        states = (3 * np.array(factor.keys())[:, None] + np.arange(3)).ravel()
        jacobian = np.zeros((3, 300))
        jacobian[:, states] = factor.linearize(values).jacobian()[0]
        if np.ptp(factor.keys()) > 1:
            closures[tuple(factor.keys())] = jacobian
        else:
            information += jacobian.T @ jacobian

    def compute_gain(jacobians):
        rows = np.vstack(jacobians)
        return np.linalg.slogdet(np.eye(len(rows)) + rows @ np.linalg.solve(information, rows.T))[1] / 2

    kept_pairs = {tuple(pruned_graph.at(index).keys()) for index in range(pruned_graph.size())} & closures.keys()
    assert report["gain"] == pytest.approx(compute_gain([closures[pair] for pair in kept_pairs]), rel=1e-6)
    assert report["full_gain"] == pytest.approx(compute_gain(list(closures.values())), rel=1e-6)
    rng = np.random.default_rng(0)
    random_gains = [compute_gain(rng.permutation(list(closures.values()))[:20]) for _ in range(20)]
    assert max(random_gains) < report["gain"] <= report["bound"]


def test_tolerance_prefers_long_loop_to_stiff_short_one(prune_command):
    stiff_closure = "EDGE_SE2 0 2 2 0 0 1e8 0 0 1e8 0 1e8\n"
    odometry = "".join(format_edge(key, key + 1) for key in range(30))
    Path("graph.g2o").write_text(stiff_closure + format_edge(0, 30) + odometry)
    assert prune_command("graph.g2o", "1")["kept_lines"] == [1]
    assert prune_command("graph.g2o", "1", "--tolerance", "1")["kept_lines"] == [2]


def test_kept_records_are_copied_byte_for_byte_and_removed_switches_go(prune_command):
    switchable = f"VERTEX_SWITCH 9 1\nEDGE_SWITCH_PRIOR 9 1 1.0\nEDGE_SE2_SWITCHABLE 1 3 9 2 0 0 {NOISE}\n"
    kept = (
        "".join(format_edge(key, key + 1) for key in range(5)) + format_edge(0, 5) + f"EDGE_PRIOR_SE2 0 0 0 0 {NOISE}"
    )
    comment = "# Büro\r".encode("latin-1")
    Path("graph.g2o").write_bytes(f"\ufeff{format_edge(0, 2)}{switchable}".encode() + comment + kept.encode())
    assert prune_command("graph.g2o", "1")["closures"] == 3
    assert Path("pruned.g2o").read_bytes() == "\ufeff".encode() + comment + kept.encode()
    assert prune_command("graph.g2o", "99")["fraction"] == 1
    assert Path("pruned.g2o").read_bytes() == Path("graph.g2o").read_bytes()


def test_closure_that_connects_two_sessions_is_kept(prune_command, capsys):
    pairs = [(0, 1), (1, 2), (3, 4), (4, 5), (0, 2), (0, 5), (1, 4)]
    Path("graph.g2o").write_text("".join(format_edge(*pair) for pair in pairs))
    report = prune_command("graph.g2o", "1")
    assert (report["bridges"], report["kept_lines"]) == (1, [6])
    assert main(["prune", "graph.g2o", "--keep", "0", "--output", "none.g2o"]) == 2
    assert "keep at least" in capsys.readouterr().err
    assert not Path("none.g2o").exists()


def test_prune_does_not_overwrite_its_input(prune_command, capsys):
    Path("graph.g2o").write_text(format_edge(0, 1))
    assert main(["prune", "graph.g2o", "--keep", "0", "--output", "graph.g2o"]) == 2
    assert "would overwrite" in capsys.readouterr().err
