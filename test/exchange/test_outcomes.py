import itertools

import numpy as np
import pytest
from drives import build_mapper, build_room_grid

from cbsp_ros import rank
from cbsp_ros.config import Config
from cbsp_ros.errors import InvalidInput
from cbsp_ros.exchange.geometry import from_planar
from cbsp_ros.exchange.measurements import MeasurementKind
from cbsp_ros.exchange.outcomes import attach_events, decode_events, encode_events
from cbsp_ros.exchange.specs import ActionSpec, Measurement, Step, linearize_specs
from cbsp_ros.planning.planner import plan
from cbsp_ros.planning.prediction import reject_candidates
from cbsp_ros.planning.routes import Route
from cbsp_ros.planning.scoring import score_candidates

PATH = from_planar([[1, 3, 0], [1, 2, 0]])
REVISIT = Route("revisit", np.array([[1, 4, 0], [1, 1, 0], [4, 1, 0]]))


def create_closures(estimate, count):
    keys = estimate.keys[: 5 * count : 5].tolist()
    return [Measurement(MeasurementKind.RELATIVE_POSE, Step(i % 2), key, [0.1] * 3) for i, key in enumerate(keys)]


def create_uncertain_batch(estimate, probability_lists):
    """Return an action for each list, with one closure of each probability."""
    specs = [ActionSpec(str(i), create_closures(estimate, len(row)), PATH) for i, row in enumerate(probability_lists)]
    event_ids = itertools.count()
    events = [event for row in probability_lists for event in [-1, -1, *itertools.islice(event_ids, len(row))]]
    return attach_events(linearize_specs(estimate, specs), np.array(events), np.concatenate(probability_lists))


def enumerate_expected_score(estimate, probabilities, objective="gain"):
    closures = create_closures(estimate, len(probabilities))
    masks = np.array(list(itertools.product([False, True], repeat=len(closures))), bool)
    specs = [ActionSpec(str(mask), list(itertools.compress(closures, mask)), PATH) for mask in masks]
    weights = np.where(masks, probabilities, 1 - np.array(probabilities)).prod(axis=1)
    return weights @ rank(estimate.belief, linearize_specs(estimate, specs), objective=objective).scores


@pytest.mark.parametrize("objective", ["gain", "final_pose", "joint"])
def test_up_to_three_events_give_exact_expectation(objective):
    estimate = build_mapper().estimate()
    probability_lists = [[0.3], [], [0.9, 0.02], [0.5, 0.2, 0.8]]
    ranking = score_candidates(
        estimate, create_uncertain_batch(estimate, probability_lists), Config(objective=objective)
    )
    expected = [enumerate_expected_score(estimate, row, objective) for row in probability_lists]
    assert ranking.scores == pytest.approx(expected)
    assert ranking.best == np.argmax(expected)


@pytest.mark.parametrize("max_probability", [0.02, 0.4, 0.95])
def test_sampled_outcomes_are_near_exact_expectation(max_probability):
    estimate = build_mapper().estimate()
    rng = np.random.default_rng(0)
    probability_lists = [rng.uniform(0.001, max_probability, count) for count in (4, 5, 6, 8)]
    ranking = score_candidates(estimate, create_uncertain_batch(estimate, probability_lists), Config())
    expected = [enumerate_expected_score(estimate, row) for row in probability_lists]
    assert ranking.gains == pytest.approx(expected, rel=0.15)


def test_rejection_and_subset_keep_events():
    estimate = build_mapper().estimate()
    batch = create_uncertain_batch(estimate, [[0.3], [0.9, 0.02], [0.5]])
    gains = score_candidates(estimate, batch, Config()).gains
    ranking = score_candidates(estimate, reject_candidates(batch, {1: "blocked"}), Config())
    assert list(ranking.errors) == [1]
    assert ranking.gains == pytest.approx(gains * [1, 0, 1])
    assert score_candidates(estimate, batch.take_actions(np.array([2, 0])), Config()).gains == pytest.approx(
        gains[[2, 0]]
    )


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("probability", [0.01, 0.5])
def test_gain_of_one_revisit_is_proportional_to_its_probability(probability, count):
    estimate = build_mapper().estimate()
    supplied = linearize_specs(estimate, [ActionSpec("exact", create_closures(estimate, 1), PATH, cost=10.0)])
    certain, uncertain = (
        plan(estimate, Config(closure_probability=value, count=count), build_room_grid(), [REVISIT], supplied, (), ())
        for value in (1.0, probability)
    )
    assert certain.decision.gains.min() > 0.01
    assert uncertain.decision.gains == pytest.approx(certain.decision.gains * [probability, 1])
    assert uncertain.decision.chosen_gains[0] == pytest.approx(uncertain.decision.gains[0])


@pytest.mark.parametrize(("old", "new"), [("[-1, -1, 0]", "[0]"), ("0]", "7]"), ("0.3", "1.5"), ("{", ""), ("ev", "")])
def test_decode_events_rejects_corrupt_text(old, new):
    batch = create_uncertain_batch(build_mapper().estimate(), [[0.3]])
    with pytest.raises(InvalidInput, match="candidate_events"):
        decode_events(batch, encode_events(batch).replace(old, new))
