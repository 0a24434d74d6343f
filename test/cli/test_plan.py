import json

import gtsam
import numpy as np
import pytest
from PIL import Image

from cbsp_ros import Action, Belief, rank, read_graph, select
from cbsp_ros.cli.main import main

GRAPH = gtsam.findExampleDataFile("w100.graph")
ACTIONS = r"""
- {id: "[red]$\\bad{$\e[2J", measurements: [{kind: relative_pose, source_key: 0, target_key: 99, sigmas: [1, 1, 1]}]}
- {id: expensive, cost: 50, measurements: [{kind: pose, source_step: current, sigmas: [0.01, 0.01, 0.01]}]}
- {id: unknown_key, measurements: [{kind: position, source_key: 777, sigmas: [1, 1]}]}
- {id: drive, path: [[1, 1, 0], [2, 2, 0]]}
"""


@pytest.fixture
def plan_command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "actions.yaml").write_text(ACTIONS)

    def run_plan(*arguments, graph=GRAPH):
        assert main(["plan", graph, *arguments]) == 0
        output = capsys.readouterr().out
        return json.loads(output) if "--json" in arguments else output

    return run_plan


def create_closures(values, ids, sigmas):
    noise = gtsam.noiseModel.Diagonal.Sigmas(np.array(sigmas, float))
    pairs = [map(int, name.split("-")) for name in ids]
    factors = [gtsam.BetweenFactorPose2(a, b, values.atPose2(a).between(values.atPose2(b)), noise) for a, b in pairs]
    return list(map(Action, ids, factors))


@pytest.mark.parametrize("arguments, focus", [((), None), (("--focus", "current,5"), [99, 5])])
def test_proposed_closures_match_library_gains_and_selection(plan_command, arguments, focus):
    report = plan_command("--json", "--top", "1000", "--select", "3", "--sigmas", "0.2", "0.1", *arguments)
    graph, values = read_graph(GRAPH)
    ids, gains = zip(*((row["id"], row["gain"]) for row in report["ranking"]))
    belief = Belief.from_graph(graph, values)
    actions = create_closures(values, ids, [0.2, 0.2, 0.1])
    assert len(ids) == report["candidates"] > 20
    assert list(gains) == sorted(gains, reverse=True)
    assert gains == pytest.approx(rank(belief, actions, focus=focus).scores, abs=1e-8)
    assert [action["gain"] for action in report["selected"]] == pytest.approx(select(belief, actions, 3, focus).gains)


def test_supplied_candidates_are_ranked_by_utility_and_invalid_one_is_rejected(plan_command):
    report = plan_command("--json", "--candidates", "actions.yaml")
    graph, values = read_graph(GRAPH)
    expected = rank(Belief.from_graph(graph, values), create_closures(values, ["0-99"], [1, 1, 1])).gain
    assert report["gain"] == pytest.approx(expected)
    assert [row["id"] for row in report["ranking"]] == [report["best"], "drive", "expensive"]
    assert report["rejected"][0]["id"] == "unknown_key"
    assert "777" in report["rejected"][0]["reason"]


def test_action_id_is_not_parsed_as_markup(plan_command):
    output = plan_command("--candidates", "actions.yaml", "--plot", "plan.png")
    assert output.count(r"[red]$\bad{$\x1b[2J") == 2
    assert "\x1b" not in output
    assert (np.array(Image.open("plan.png").convert("RGB")) == (0xD8, 0x1B, 0x60)).all(axis=2).sum() > 50


def test_conservative_method_prints_warning(plan_command):
    assert "wrongly" in plan_command("--method", "conservative", "--plot", "plan.svg")


def test_graph_without_revisit_closes_loops_from_current_pose(plan_command):
    report = plan_command("--json", graph=gtsam.findExampleDataFile("pose3example.txt"))
    assert report["candidates"] == 4
    assert "at any distance" in report["notes"][-1]


@pytest.mark.parametrize(
    "arguments, reason",
    [
        (["absent.g2o"], "absent.g2o"),
        ([GRAPH, "--focus", "x9"], "x9"),
        ([GRAPH, "--current", "1000"], "1000"),
        ([GRAPH, "--radius", "0.000001"], "raise --radius"),
        ([GRAPH, "--sigmas", "0", "1"], "sigma"),
        ([GRAPH, "--select", "2", "--objective", "joint"], "--objective gain"),
        ([GRAPH, "--topic", "graph"], "recordings"),
        ([gtsam.findExampleDataFile("victoria_park.txt"), "--as-is"], "no vertex"),
    ],
)
def test_plan_rejects_invalid_option_with_exit_code_2(arguments, reason, capsys):
    assert main(["plan", *arguments]) == 2
    assert reason in capsys.readouterr().err
