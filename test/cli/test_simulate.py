import json

import gtsam
import numpy as np
import pytest
from PIL import Image

from cbsp_ros.cli.main import main
from cbsp_ros.cli.simulate import create_settings


@pytest.fixture
def map_path(tmp_path):
    Image.fromarray(np.full((80, 140), 254, np.uint8)).save(tmp_path / "hall.pgm")
    path = tmp_path / "$hall_{[b].yaml"
    path.write_text("image: hall.pgm\nresolution: 0.1\norigin: [1, 2, 0.4]\noccupied_thresh: 0.65\nfree_thresh: 0.2\n")
    return str(path)


def test_simulate_writes_json_plot_and_animation(map_path, tmp_path, capsys):
    output_options = ["--plot", str(tmp_path / "run.png"), "--gif", str(tmp_path / "run.gif")]
    output_options += ["--output-directory", str(tmp_path / "new" / "run")]
    assert main(["simulate", "--map", map_path, "--seed", "2", "--json", *output_options]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["coverage"] > 0.95
    assert 0 < report["ate_m"] < 1
    assert report["distance_m"] == pytest.approx(sum(action["distance_m"] for action in report["actions"]))
    with Image.open(tmp_path / "run.gif") as animation, Image.open(tmp_path / "run.png") as plot:
        assert animation.n_frames == report["decisions"] + 1
        assert plot.width > 1000
    estimate, truth = (np.loadtxt(tmp_path / "new" / "run" / f"{name}.tum") for name in ("estimate", "ground_truth"))
    assert np.sqrt(np.square(estimate - truth)[:, 1:3].sum(axis=1).mean()) == pytest.approx(report["ate_m"])
    graph, values = gtsam.readG2o(str(tmp_path / "new" / "run" / "graph.g2o"))
    assert graph.size() == report["poses"] - 1 + report["closures"]
    assert gtsam.utilities.extractPose2(values)[:, :2] == pytest.approx(estimate[:, 1:3], abs=1e-3)


def test_output_directory_that_is_a_file_is_refused_before_the_run(map_path, capsys):
    with pytest.raises(SystemExit):
        main(["simulate", "--output-directory", f"{map_path}/run"])
    assert "writable directory" in capsys.readouterr().err


def test_set_overrides_parameter(map_path, capsys):
    assert main(["simulate", "--map", map_path, "--set", "generators=stay", "--set", "finish_exploring=false"]) == 0
    assert ["decisions", "0"] in [line.split() for line in capsys.readouterr().out.splitlines()]


@pytest.mark.parametrize(
    ("assignments", "simulator_assignments", "expected_spacings"),
    [
        (["pose_spacing=1"], [], (1, 1)),
        ([], ["pose_spacing=2"], (0.5, 2)),
        (["pose_spacing=1"], ["pose_spacing=2"], (1, 2)),
    ],
)
def test_set_describes_robot_to_both_and_simulator_set_to_simulator(
    assignments, simulator_assignments, expected_spacings
):
    config, robot_settings = create_settings("cbsp", assignments, simulator_assignments)
    assert (config.pose_spacing, robot_settings.pose_spacing) == expected_spacings


def test_simulator_set_changes_the_run(map_path, capsys):
    options = ["--simulator-set", "closure_probability=0", "--simulator-set", "field_of_view=2", "--json"]
    assert main(["simulate", "--map", map_path, "--set", "sensor_range=3", *options]) == 0
    output = capsys.readouterr()
    assert json.loads(output.out)["closures"] == 0
    assert "free_thresh" in output.err  # this map has no walls


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (["--map", "absent.yaml"], "absent.yaml"),
        (["--set", "speed=3"], "no parameter 'speed'"),
        (["--simulator-set", "travel_cost=3"], "no parameter 'travel_cost'"),
        (["--set", "travel_cost=cheap"], "float"),
        (["--set", "travel_cost=-1"], "travel_cost"),
        (["--set", "focus=l7"], "l7"),
    ],
)
def test_simulate_rejects_invalid_option_with_exit_code_2(options, reason, capsys):
    assert main(["simulate", *options]) == 2
    assert reason in capsys.readouterr().err
