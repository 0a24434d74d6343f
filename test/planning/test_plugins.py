import numpy as np
import pytest
from drives import build_mapper, build_room_grid

from cbsp_ros.config import Config
from cbsp_ros.config.plugins import find_entry_points
from cbsp_ros.errors import InvalidInput
from cbsp_ros.exchange.measurements import MeasurementKind
from cbsp_ros.planning.planner import plan
from cbsp_ros.planning.routes import Goal
from cbsp_ros.planning.sensors import measured

VALID_ARGUMENTS = {"views": [0], "kind": MeasurementKind.RANGE, "targets": [0], "sigmas": [0.1]}


def plan_with(**options):
    return plan(build_mapper().estimate(), Config(), build_room_grid(), **options)


@pytest.mark.parametrize(
    ("changes", "expected_text"),
    [
        ({"targets": [-1]}, "targets must be from 0"),
        ({"targets": [999]}, "targets must be from 0"),
        ({"targets": [90]}, "another path"),
        ({"targets": [0.5]}, "targets must be integers"),
        ({"targets": [0, 1]}, "one shape"),
        ({"views": [-1]}, "views must be indices"),
        ({"views": [9999]}, "views must be indices"),
        ({"kind": 9}, "kind must be"),
        ({"sigmas": [0.1, 0.1]}, "sigmas must be 1"),
        ({"sigmas": [0.0]}, "sigmas must be 1"),
        ({"expected": np.nan}, "expected must be"),
        ({"expected": -1}, "expected must be"),
        ({"mounting": np.zeros(7)}, "mounting"),
    ],
)
def test_invalid_measured_arguments_are_rejected(changes, expected_text):
    with pytest.raises(InvalidInput, match=expected_text):
        plan_with(sensors=[lambda scene, paths: measured(scene, paths, **VALID_ARGUMENTS | changes)])


@pytest.mark.parametrize(
    ("changes", "expected_text"),
    [
        ({"action_indices": np.array([99])}, "action_indices must be from 0"),
        ({"sources": np.array([-1])}, "sources must be from 0"),
        ({"kinds": np.array([-1])}, "kinds must be from 0"),
        ({"sources": [3]}, "sources must be an array"),
        ({"whiteners": np.eye(3)}, "whiteners must be an array"),
        ({"whiteners": np.full((1, 3, 3), np.inf)}, "whiteners must be finite"),
        ({"probabilities": None}, "both events and probabilities"),
        ({"probabilities": np.array([1.5])}, "probabilities must be above 0"),
    ],
)
def test_invalid_table_is_rejected(changes, expected_text):
    with pytest.raises(InvalidInput, match=expected_text):
        plan_with(sensors=[lambda scene, paths: measured(scene, paths, **VALID_ARGUMENTS)._replace(**changes)])


def test_sensor_without_measurements_is_valid():
    result = plan_with(sensors=[lambda scene, paths: measured(scene, paths, [], MeasurementKind.RANGE, [], [0.1])])
    assert not result.decision.gains.any()


@pytest.mark.parametrize("result", [None, [(1, 2, 0)], [Goal(3, np.zeros(3))], Goal("goal", np.zeros(3))])
def test_invalid_generator_result_is_rejected(result):
    with pytest.raises(InvalidInput, match=r"a generator must|non-empty str"):
        plan_with(generators=[lambda _: result])


@pytest.fixture
def broken_package(tmp_path, monkeypatch):
    (tmp_path / "broken_plugin.py").write_text("def divide(scene, paths):\n    return 1 / 0\n")
    (tmp_path / "broken_plugin-1.dist-info").mkdir()
    (tmp_path / "broken_plugin-1.dist-info/METADATA").write_text("Name: broken_plugin\n")
    entry_points = "[cbsp_ros.sensors]\ndivide = broken_plugin:divide\nabsent = absent_module:predict\n"
    (tmp_path / "broken_plugin-1.dist-info/entry_points.txt").write_text(entry_points)
    monkeypatch.syspath_prepend(tmp_path)
    find_entry_points.cache_clear()
    yield
    find_entry_points.cache_clear()


@pytest.mark.usefixtures("broken_package")
@pytest.mark.parametrize(("name", "expected_text"), [("divide", "ZeroDivisionError"), ("absent", "absent_module")])
def test_failing_plugin_is_named(name, expected_text):
    with pytest.raises(InvalidInput, match=f"plug-in '{name}' in sensors failed.*{expected_text}"):
        plan(build_mapper().estimate(), Config(sensors=name))


@pytest.mark.usefixtures("broken_package")
@pytest.mark.parametrize("name", ["broken_plugin:divide", "broken_plugin.py", "broken_plugin"])
def test_only_registered_names_are_accepted(name):
    with pytest.raises(InvalidInput, match=r"sensors must list some of .*divide"):
        Config(sensors=name)
