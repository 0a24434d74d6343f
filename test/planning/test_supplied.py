import math
from dataclasses import replace

import gtsam
import numpy as np
import pytest
from drives import build_mapper, build_room_grid
from gtsam.symbol_shorthand import L, X

from cbsp_ros import Action, Belief, rank
from cbsp_ros.config import Config
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.exchange.geometry import from_planar
from cbsp_ros.exchange.measurements import MeasurementKind
from cbsp_ros.exchange.specs import ActionSpec, Measurement, Step, linearize_specs
from cbsp_ros.formats.candidates import read_candidates
from cbsp_ros.planning.planner import plan
from cbsp_ros.planning.routes import Route

PATH = from_planar([[1, 3, -math.pi / 2], [1, 1, -math.pi / 2]])
OPTICAL_AXES = gtsam.Pose3(gtsam.Rot3.Quaternion(0.5, -0.5, 0.5, -0.5), [0.0, 0.0, 0.0])
CAMERA_POSE = "0.3 0.1 0.5 0.1 -0.2 0.4"
BASE_T_CAMERA = gtsam.Pose3(gtsam.Rot3.RzRyRx(0.1, -0.2, 0.4), [0.3, 0.1, 0.5])


def decide(specs, estimate=None, grid=None, proposals=(), **settings):
    estimate = estimate or build_mapper().estimate()
    return plan(estimate, Config(**settings), grid, proposals, specs, generators=()).decision


def build_landmark_graph(points):
    """Return one uncertain Pose3 at the origin, and landmarks with priors."""
    graph = gtsam.NonlinearFactorGraph()
    values = gtsam.Values()
    values.insert(X(0), gtsam.Pose3())
    graph.addPriorPose3(X(0), gtsam.Pose3(), gtsam.noiseModel.Diagonal.Sigmas([0.1, 0.2, 0.3, 0.4, 0.5, 0.6]))
    for index, point in enumerate(np.array(points, float)):
        values.insert(L(index), point)
        graph.addPriorPoint3(L(index), point, gtsam.noiseModel.Diagonal.Sigmas([0.1, 0.05, 0.02]))
    return graph, values


def compute_gtsam_gain(graph, values, factors):
    """Return the gain of `factors` on X(1), which is half a metre ahead."""
    pose = gtsam.Pose3(gtsam.Rot3(), [0.5, 0, 0])
    noise = gtsam.noiseModel.Diagonal.Sigmas(np.repeat([0.02, 0.05], 3) * math.sqrt(0.5))
    new_values = gtsam.Values()
    new_values.insert(X(1), pose)
    action = Action("step", [gtsam.BetweenFactorPose3(X(0), X(1), pose, noise), *factors], new_values)
    return rank(Belief.from_graph(graph, values), [action]).gain


def create_projection_factor(values, key, focal_length):
    calibration = gtsam.Cal3_S2(focal_length, focal_length, 0, 0, 0)
    base_T_optical = BASE_T_CAMERA.compose(OPTICAL_AXES)
    camera = gtsam.PinholeCameraCal3_S2(gtsam.Pose3(gtsam.Rot3(), [0.5, 0, 0]).compose(base_T_optical), calibration)
    noise = gtsam.noiseModel.Isotropic.Sigma(2, 2.0)
    pixel = camera.project(values.atPoint3(key))
    return gtsam.GenericProjectionFactorCal3_S2(pixel, noise, X(1), key, calibration, base_T_optical)


def test_predicted_path_has_gain_and_cost_of_same_route():
    spec = ActionSpec("supplied", path=PATH, cost=0.25, predict=True)
    route = Route("route", np.array([[1, 4, 0], [1, 3, 0], [1, 1, 0]]))
    decision = decide([spec], grid=build_room_grid(), proposals=[route], prediction_spacing=1.0)
    assert decision.gains[1] == pytest.approx(decision.gains[0])
    assert decision.gains[1] > 0.01
    assert decision.candidates.costs[1] == pytest.approx(0.25 + 3 * Config.travel_cost)


def test_stated_measurement_refers_to_step_of_subdivided_path():
    fix = Measurement(MeasurementKind.POSITION, Step(1), sigmas=[0.1, 0.1])
    spec = ActionSpec("exact", [fix], PATH)
    decision = decide([replace(spec, id="predicted", predict=True), spec], sensors="", prediction_spacing=0.5)
    assert decision.candidates.ids == ["predicted", "exact"]
    assert len(decision.candidates.path(0)) == 6
    assert decision.gains[0] == pytest.approx(decision.gains[1], rel=0.02)


@pytest.mark.parametrize(
    ("changes", "expected_text"),
    [
        ({}, "obstacle"),
        ({"path": ()}, "no path"),
        ({"path": np.zeros((1, 7))}, "quaternion"),
        ({"odometry_sigmas": (0.1, 0.1)}, "odometry_sigmas"),
        ({"path": PATH[:1], "measurements": [Measurement(1, Step(1), sigmas=[1, 1])]}, "step 1"),
    ],
)
def test_invalid_predicted_path_is_rejected_alone(changes, expected_text):
    invalid = replace(ActionSpec("invalid", path=PATH, predict=True), **changes)
    decision = decide([invalid, ActionSpec("valid", path=PATH[:1], predict=True)], grid=build_room_grid(with_wall=True))
    assert expected_text in decision.rejections[0]
    assert not decision.rejections[1]


def test_linearize_specs_rejects_request_for_prediction():
    batch = linearize_specs(build_mapper().estimate(), [ActionSpec("path", path=PATH, predict=True)])
    assert "only the planner" in str(batch.errors[0])


def test_camera_gain_equals_gtsam_for_landmarks_in_image():
    visible = [(5, 2, 1), (4, 0.5, 1.5), (6, 4, 2)]
    graph, values = build_landmark_graph([*visible, (-3, 0, 0), (4, -3, 1), (4, 1.5, -2), (15, 6, 3)])
    focal_length = 320 / math.tan(0.6)
    expected = compute_gtsam_gain(
        graph, values, [create_projection_factor(values, L(i), focal_length) for i in range(3)]
    )
    stated = [Measurement(MeasurementKind.PROJECTION, Step(0), L(i), [2 / focal_length] * 2) for i in range(3)]
    path = from_planar([[0.5, 0, 0]])
    decision = decide(
        [ActionSpec("predicted", path=path, predict=True), ActionSpec("stated", stated, path)],
        Estimate.from_graph(graph, values),
        sensors="camera",
        camera_pose=CAMERA_POSE,
        camera_pixel_sigma=2.0,
        landmark_probability=1.0,
        focus_map=False,
    )
    assert decision.gains == pytest.approx([expected] * 2)


def test_planar_projection_is_a_bearing():
    estimate = build_mapper(landmarks=[(0.0, 1.0)]).estimate()
    path = from_planar([[2, 4, -math.pi / 2 + 0.5]])
    projection = Measurement(MeasurementKind.PROJECTION, Step(0), L(0), [0.01 / math.cos(0.5) ** 2])
    bearing = Measurement(MeasurementKind.BEARING_RANGE, Step(0), L(0), [0.01, 1e9])
    behind = ActionSpec("behind", [projection], from_planar([[2, 4, 1.5]]))
    decision = decide(
        [ActionSpec("pixel", [projection], path), ActionSpec("bearing", [bearing], path), behind], estimate
    )
    assert decision.gains[0] == pytest.approx(decision.gains[1])
    assert "behind its camera" in decision.rejections[2]


def test_beacon_gain_equals_gtsam_for_beacons_in_range():
    graph, values = build_landmark_graph([(5, 2, 1), (-8, 1, 2), (30, 0, 0)])
    noise = gtsam.noiseModel.Isotropic.Sigma(1, 0.1)
    expected = compute_gtsam_gain(graph, values, [gtsam.RangeFactor3D(X(1), L(i), 1.0, noise) for i in range(2)])
    spec = ActionSpec("step", path=from_planar([[0.5, 0, 0]]), predict=True)
    decision = decide([spec], Estimate.from_graph(graph, values), sensors="beacons", field_of_view=1.0, focus_map=False)
    assert decision.gains == pytest.approx([expected])


def test_candidate_file_asks_for_prediction(tmp_path):
    (tmp_path / "actions.yaml").write_text("- {id: look, path: [[1, 1, 0]], measurements: [{kind: predicted}]}")
    (spec,) = read_candidates(tmp_path / "actions.yaml")
    assert (spec.predict, spec.measurements) == (True, [])
