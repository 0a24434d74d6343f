import json
from pathlib import Path

import numpy as np
import pytest

from cbsp_ros import Belief, place_sensors
from cbsp_ros.cli.main import main

CELLS = np.indices((3, 4)).reshape(2, -1).T
COVARIANCE = np.exp(-np.linalg.norm(CELLS[:, None] - CELLS, axis=2) / 2) + np.diag(np.arange(12) / 50)
READINGS = np.random.default_rng(0).multivariate_normal(np.zeros(12), COVARIANCE, 60)


@pytest.fixture
def place_command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("field.npy", COVARIANCE)
    for name, unit in (("volts.csv", 1), ("millivolts.csv", 1000)):
        np.savetxt(name, unit * READINGS, delimiter=",", header=",".join(f"s{i}" for i in range(12)), comments="")
    np.savetxt("sites.txt", CELLS, "%.1f")

    def run_place(*arguments):
        assert main(["place", *arguments, "-k", "3"]) == 0
        output = capsys.readouterr().out
        return json.loads(output) if "--json" in arguments else output

    return run_place


@pytest.mark.parametrize("criterion", ["entropy", "mutual_information", "variance", "max_variance"])
def test_place_matches_library_selection(place_command, criterion):
    np.savetxt("sigmas.txt", sigmas := np.linspace(0.1, 1, 12) ** 2)
    arguments = [
        "--criterion",
        criterion,
        "--sigma",
        "sigmas.txt",
        "--taken",
        "1,2",
        "--exclude",
        "5",
        "--exclude",
        "0",
    ]
    report = place_command("field.npy", "--json", *arguments)
    belief = Belief.from_covariance(COVARIANCE)
    expected = place_sensors(belief, 3, sigmas, criterion=criterion, taken=[1, 2], excluded=[0, 5])
    assert report["indices"] == expected.indices.tolist()
    assert report["gains"] == pytest.approx(expected.gains)
    assert report["mean_variance_after"] == pytest.approx(expected.after.mean())


def test_defaults_for_readings_do_not_depend_on_unit(place_command):
    volts = place_command("volts.csv", "--json")
    millivolts = place_command("millivolts.csv", "--json")
    assert volts["criterion"] == "variance"
    assert volts["names"] == millivolts["names"] == [f"s{index}" for index in volts["indices"]]


@pytest.mark.parametrize(
    "arguments",
    [
        ["field.npy", "--exclude", "1"],
        ["field.npy", "--grid", "3x4", "--taken", "0", "--exclude", "1"],
        ["volts.csv", "--coordinates", "sites.txt"],
        ["sites.txt", "--length-scale", "2"],
    ],
)
def test_table_and_plot_show_variance_before_and_after(place_command, arguments):
    report = place_command(*arguments, "--json")
    output = place_command(*arguments, "--plot", "field.svg")
    for variance in (report["mean_variance_before"], report["mean_variance_after"]):
        assert f"{variance:.4g}" in output
        assert f"{variance:.4g} -->" in Path("field.svg").read_text()
    assert ("excluded sites" in Path("field.svg").read_text()) == ("--exclude" in arguments)


def test_budget_uses_cost_column_and_output_states_column_roles(place_command):
    rows = [f"s{index},{x},{y},{1 + index % 3},indoor\n" for index, (x, y) in enumerate(CELLS)]
    Path("sites.csv").write_text("name,x,y,price,type\n" + "".join(reversed(rows)))
    arguments = ["volts.csv", "--coordinates", "sites.csv", "--cost-column", "price", "--budget", "4", "--exchange"]
    report = place_command(*arguments, "--json")
    assert report["costs"] == [1 + index % 3 for index in report["indices"]]
    assert 0 < sum(report["costs"]) <= 4
    output = place_command(*arguments)
    assert "Columns of volts.csv: sites = s0 … s11 (12)." in output
    assert "Columns of sites.csv: cost = price; name = name; x = x; y = y; ignored = type." in output


@pytest.mark.parametrize(
    "arguments, reason",
    [
        (["-k", "13"], "12 free sites"),
        (["-k", "1", "--taken", "hall"], "no site 'hall'"),
        (["-k", "1", "--grid", "5x5"], "12 sites"),
        ([], "-k"),
        (["--budget", "5"], "--cost-column"),
        (["-k", "1", "--name-column", "id"], "a row for each site"),
        (["-k", "1", "--sigma", "0"], "positive"),
        (["-k", "1", "--sigma", "0,5"], "0,5"),
    ],
)
def test_place_rejects_invalid_option_with_exit_code_2(place_command, arguments, reason, capsys):
    assert main(["place", "field.npy", *arguments]) == 2
    assert reason in capsys.readouterr().err
