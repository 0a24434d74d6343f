import json

import gtsam
import numpy as np
import pytest

from cbsp_ros import read_graph
from cbsp_ros.cli.main import main

NOISE = "100 0 0 100 0 400"
CHAIN = "".join(f"EDGE_SE2 {i} {i + 1} 1 0 0.2 {NOISE}\n" for i in range(6))


@pytest.fixture
def inspect_command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_inspect(text):
        (tmp_path / "graph.g2o").write_text(text)
        assert main(["inspect", "graph.g2o"]) == 0
        output = capsys.readouterr().out
        assert main(["inspect", "graph.g2o", "--json"]) == 0
        return json.loads(capsys.readouterr().out), output

    return run_inspect


def test_inspect_reports_size_components_and_most_uncertain_variable(inspect_command):
    report, output = inspect_command(CHAIN + f"EDGE_SE2 10 11 1 0 0 {NOISE}\nEDGE_SE2_XY 11 20 1 1 50 0 50\n")
    assert [report["graph"][name] for name in ("poses", "landmarks", "states")] == [9, 1, 29]
    assert [list(component.values()) for component in report["pieces"]] == [["0", 7, False], ["10", 3, True]]
    most_uncertain = report["most_uncertain"][0]
    covariance = gtsam.Marginals(*read_graph("graph.g2o")).marginalCovariance(6)
    assert most_uncertain["key"] == "6"
    assert most_uncertain["position_sigma_m"] ** 2 == pytest.approx(np.linalg.eigvalsh(covariance[:2, :2])[1])
    assert most_uncertain["rotation_sigma_rad"] ** 2 == pytest.approx(covariance[2, 2])
    assert "2 connected components" in output
    assert "Nothing in the noise" in output
    assert main(["inspect", "graph.g2o", "--plot", "graph.png"]) == 0


@pytest.mark.parametrize(
    "line, finding",
    [
        ("EDGE_SE2 6 7 1 0 0 1 0 0 1 0 1", "placeholder"),
        ("EDGE_SE2 0 1 1 0 0.2 4 0 0 4 0 0", "singular"),
        ("EDGE_SE2 6 7 1 0 0 1e12 0 0 1e12 0 400", "smaller than is typical"),
        (f"EDGE_SE2 0 1 1 0 0.2 {NOISE}", "counts twice"),
        (f"EDGE_SE2 0 6 20 0 1 {NOISE}", "false match"),
    ],
)
def test_inspect_reports_suspicious_noise_with_line(inspect_command, line, finding):
    report, output = inspect_command(CHAIN + line)
    assert finding in output
    assert [7 in entry["lines"] for entry in report["suspicious_noise"] if finding in entry["text"]] == [True]


def test_inspect_detects_swapped_spatial_noise(inspect_command):
    assert "swapped" in inspect_command("EDGE3 0 1 1 0 0 0 0 0 1e4 0 0 0 0 0 1e4 0 0 0 0 1e4 0 0 0 25 0 0 25 0 25")[1]


def test_inspect_detects_noise_inconsistent_with_residuals(capsys):
    assert main(["inspect", gtsam.findExampleDataFile("w100.graph")]) == 0
    assert "overstates" in capsys.readouterr().out


def test_inspect_names_unconstrained_variable_and_reports_size(inspect_command):
    report, output = inspect_command(CHAIN + "EDGE_BEARING_SE2_XY 2 30 0.5 100")
    assert "variable 30" in output
    assert report["graph"]["poses"] == 7
    assert report["unconstrained_keys"] == ["30"] and report["most_uncertain"][0]["key"] == "6"
