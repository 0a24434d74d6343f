import json
from dataclasses import replace

import numpy as np
import pytest

from cbsp_ros.cli.main import main
from cbsp_ros.config import Config
from cbsp_ros.planning.grid import OCCUPIED, Grid
from cbsp_ros.sim.navigation import Scenario, run_trial

HALL = Grid(np.pad(np.zeros((58, 88), np.int8), 1, constant_values=OCCUPIED), 0.2)
SCENARIO = Scenario(HALL, np.array([2.0, 3.0, 0.0]), np.array([16.0, 3.0]), np.array([(12.0, 9.0), (14.0, 9.5)]))


@pytest.mark.parametrize("bound", [0.0, 0.35])
def test_arrival_errors_match_predicted_sigma(bound):
    config = Config(max_position_sigma=bound)
    summary = run_trial(SCENARIO, config, config, run_count=24, seed=0).compute_summary()
    assert summary["arrivals"] == 24
    assert summary["arrival_error_m"] == pytest.approx(summary["estimated_sigma_m"], rel=0.35)  # 2.4 standard errors
    if bound:
        assert summary["estimated_sigma_m"] <= bound
        assert summary["length_m"] > 14.3
    else:
        assert summary["estimated_sigma_m"] == pytest.approx(summary["arrival_sigma_m"], rel=0.02)
        assert summary["arrival_sigma_m"] > 0.55


def test_errors_exceed_prediction_if_odometry_is_worse_than_assumed():
    summary = run_trial(SCENARIO, Config(), replace(Config(), odometry_sigma=0.4), 8, 0).compute_summary()
    assert summary["arrival_error_m"] > 1.5 * summary["arrival_sigma_m"]


def test_command_reports_and_draws_both_routes(tmp_path, capsys):
    options = ["--set", "task=navigate", "--set", "max_position_sigma=0.5", "--runs", "1", "--json"]
    assert main(["simulate", *options, "--plot", str(tmp_path / "routes.png")]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["bounded"]["arrival_sigma_m"] <= 0.5 < report["shortest"]["arrival_sigma_m"]
    assert report["bounded"]["length_m"] > report["shortest"]["length_m"]
    assert (tmp_path / "routes.png").stat().st_size > 10_000
