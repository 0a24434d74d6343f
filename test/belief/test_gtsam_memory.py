"""These tests fail when a GTSAM release changes its memory layout."""

from functools import cache

import gtsam
import numpy as np
import pytest
from graphs import RandomGraph

from cbsp_ros import Belief
from cbsp_ros.belief import gtsam_memory


def test_installed_gtsam_has_expected_layout():
    assert gtsam_memory.find_jacobian_type_info()


def test_keys_and_addresses_match_python_api():
    graph = RandomGraph().graph
    graph.remove(3)
    graph.push_back(graph.at(0))
    offsets, keys = gtsam_memory.read_factor_keys(graph)
    expected = [graph.at(slot).keys() if slot != 3 else [] for slot in range(graph.size())]
    assert [factor_keys.tolist() for factor_keys in np.split(keys, offsets[1:-1])] == expected
    addresses = gtsam_memory.read_factor_addresses(graph)
    assert addresses[3] == 0
    assert addresses[-1] == addresses[0]
    assert len(set(addresses)) == graph.size() - 1


def test_custom_factor_is_detected():
    problem = RandomGraph()
    assert not gtsam_memory.may_call_python(problem.graph)
    problem.graph.add(gtsam.CustomFactor(problem.sample_noise(1), [problem.pose_keys[0]], lambda *_: np.zeros(1)))
    assert gtsam_memory.may_call_python(problem.graph)


@pytest.mark.parametrize("offset_name", ["_ITEMS", "_COLUMN_OFFSETS", "_ROW_COUNT", "_ROW_START", "_NOISE_MODEL"])
def test_different_layout_is_detected(offset_name, monkeypatch):
    monkeypatch.setattr(gtsam_memory, offset_name, getattr(gtsam_memory, offset_name) + 1)
    assert not gtsam_memory._verify_layout()


def test_failed_layout_check_logs_slow_path_once(monkeypatch, caplog):
    problem = RandomGraph()
    expected = Belief.from_graph(problem.graph, problem.values).entropy()
    assert "slow path" not in caplog.text
    monkeypatch.setattr(gtsam_memory, "_ROW_COUNT", gtsam_memory._ROW_COUNT + 1)
    uncached = gtsam_memory.find_jacobian_type_info.__wrapped__
    monkeypatch.setattr(gtsam_memory, "find_jacobian_type_info", cache(uncached))
    for _ in range(2):
        assert Belief.from_graph(problem.graph, problem.values).entropy() == pytest.approx(expected)
    assert caplog.text.count("slow path is in use") == 1
