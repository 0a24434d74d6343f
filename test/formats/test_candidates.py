import json

import numpy as np
import pytest

from cbsp_ros.errors import FileError
from cbsp_ros.exchange.measurements import MeasurementKind
from cbsp_ros.exchange.specs import Measurement, Step
from cbsp_ros.formats.candidates import read_candidates

SHORT_FORM = f"""
- id: no
  cost: 1e-1
  path: [[1, 2, {np.pi}]]
  odometry_sigmas: [0.1, 0.01]
  measurements:
    - &range {{kind: Range, source_step: 0, target_key: l3, sigmas: 2e-2}}
    - {{<<: *range, source_step: current, target_key: 010}}
"""
RANGE_MEASUREMENT = {"kind": 3, "source_key": 0, "target_step": -1, "sigmas": [0.02], "covariance": []}
MESSAGE_FORM = {
    "header": {"stamp": {"sec": 0, "nanosec": 0}, "frame_id": "map"},
    "actions": [
        {
            "id": "no",
            "path": [{"position": {"x": 1, "y": 2, "z": 0}, "orientation": {"x": 0, "y": 0, "z": 1, "w": 0}}],
            "odometry_sigmas": [0.1, 0.01],
            "measurements": [
                {**RANGE_MEASUREMENT, "source_step": 0, "target_key": ord("l") << 56 | 3},
                {**RANGE_MEASUREMENT, "source_step": -2, "target_key": 10},
            ],
            "cost": 0.1,
        }
    ],
}


@pytest.fixture
def candidates_reader(tmp_path):
    def read_candidates_text(text):
        (tmp_path / "actions.yaml").write_text(text)
        return read_candidates(tmp_path / "actions.yaml", "map")

    return read_candidates_text


@pytest.mark.parametrize("text", [SHORT_FORM, json.dumps(MESSAGE_FORM), json.dumps(MESSAGE_FORM, indent="\t")])
def test_short_form_equals_message_form(candidates_reader, text):
    (spec,) = candidates_reader(text)
    assert (spec.id, spec.cost, spec.odometry_sigmas) == ("no", 0.1, [0.1, 0.01])
    assert spec.poses == pytest.approx(np.array([[1, 2, 0, 0, 0, 1, 0]]))
    assert spec.measurements == [
        Measurement(MeasurementKind.RANGE, Step(0), ord("l") << 56 | 3, [0.02], []),
        Measurement(MeasurementKind.RANGE, None, 10, [0.02], []),
    ]


def test_json_surrogate_pairs_are_decoded(candidates_reader):
    assert candidates_reader(json.dumps([{"id": "dock 🔋"}]))[0].id == "dock 🔋"


@pytest.mark.parametrize(
    "text, message",
    [
        ("", "no actions"),
        ("actions: []", "no actions"),
        ("- id: a\n  path: [1, 2", "not valid YAML"),
        ("- id: a\n- id: a", "line 2: an earlier action"),
        ("- id: a\n  cost: 1\n  cost: 2", "line 3: 'cost' is given twice"),
        ("- id: a\n  measurments: []", "line 2: .*did you mean measurements"),
        ("- cost: 1", "needs an id"),
        ("- id: a\n  cost: .nan", "line 2: cost must be a finite number"),
        ("- id: a\n  cost: !!python/object/apply:float [1]", "single value"),
        ("- id: a\n  path: [[1, 2]]", "a pose is"),
        ("- id: a\n  measurements: [{kind: gps}]", "kind must be one of"),
        ("- id: a\n  measurements: [{kind: range, source_key: 1}]", "needs a target_key"),
        ("- id: a\n  measurements: [{kind: pose, source_key: 1, source_step: 0}]", "not both"),
        ("- id: a\n  measurements: [{kind: pose, source_key: 1.5}]", "line 2: '1.5' is not a key"),
        ("header: {frame_id: odom}\nactions: [{id: a}]", "the frame is 'odom'"),
        ("&a {<<: *a}", "<<"),
        pytest.param("[" * 100_000, "nest", id="deep"),
        pytest.param(f"- id: a\n  path: [&p [&r [{'0,' * 3000}], {'*r,' * 3000}]]", "aliases", id="alias expansion"),
    ],
)
def test_invalid_file_is_rejected_with_line_and_reason(candidates_reader, text, message):
    with pytest.raises(FileError, match=message):
        candidates_reader(text)
