import math

import gtsam
import numpy as np
import pytest
from drives import build_mapper

from cbsp_ros.config import Config
from cbsp_ros.execution.outcome import FinishedRequest, compute_realised_gain, evaluate_outcome
from cbsp_ros.execution.request import NavigationRequest
from cbsp_ros.planning.planner import plan
from cbsp_ros.planning.routes import Goal, Route


@pytest.mark.parametrize("settings", [{}, {"focus": "current"}, {"focus_map": False}])
def test_realised_gain_equals_predicted_gain_when_measurements_match(settings):
    config = Config(pose_spacing=3, prediction_spacing=3, closure_probability=1, closures_per_pose=1, **settings)
    mapper = build_mapper()
    before = mapper.estimate()
    result = plan(before, config, None, [Route("home", np.array([[1, 4, 0], [1, 1, 0]]))], generators=())
    home = gtsam.Pose2(1, 1, -math.pi / 2)
    mapper.move(mapper.pose.between(home), np.sqrt([3 * 0.05**2, 3 * 0.05**2, (3 + math.pi / 2) * 0.02**2]))
    mapper.close_loop(0, mapper.pose_at(0).between(home), [0.05, 0.05, 0.02])
    mapper.update()
    predicted_gain = result.decision.gains[0]
    assert predicted_gain > 0.1
    assert compute_realised_gain(before, mapper.estimate(), result.focus) == pytest.approx(predicted_gain, rel=1e-5)


def test_outcome_reports_removed_variable_instead_of_gain():
    request = NavigationRequest(Goal("g", np.zeros(7)), np.zeros((1, 7)), 2.0, build_mapper().estimate(), None, 0.0)
    smaller_estimate = build_mapper([(0, 0), (1, 0)]).estimate()
    outcome = evaluate_outcome(FinishedRequest(request, "", request.estimate, smaller_estimate))
    assert outcome.succeeded
    assert outcome.reason.startswith("arrived; no realised gain: variable x3")
    assert (outcome.predicted_gain, outcome.realised_gain) == (2.0, 0.0)
