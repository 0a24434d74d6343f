from pathlib import Path

import pytest
import yaml

from cbsp_ros.adapters.slam_toolbox_parameters import diagnose_loop_closing
from cbsp_ros.exchange.diagnostics import Finding

SHIPPED_FILE = Path(__file__).parents[2] / "config" / "slam_toolbox.yaml"


@pytest.mark.parametrize(
    ("parameters", "level", "text"),
    [
        ({}, "warning", "nodes 0.9 m apart at most 7 lie within"),
        ({"do_loop_closing": False}, "problem", "do_loop_closing is false"),
        ({"check_min_dist_and_heading_precisely": True}, "ok", "close loops"),
        (yaml.safe_load(SHIPPED_FILE.read_text())["slam_toolbox"]["ros__parameters"], "ok", "close loops"),
    ],
    ids=["stock", "disabled", "precise spacing", "shipped"],
)
def test_finding_states_whether_loops_can_close(parameters, level, text):
    finding = Finding(*diagnose_loop_closing("/slam_toolbox", parameters))
    assert finding.level == level
    assert text in finding.text
