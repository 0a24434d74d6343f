"""Budgets, the worst-case criterion and the exchange step of `place_sensors`, against dense formulas."""

from itertools import combinations

import numpy as np
import pytest

from cbsp_ros import Belief, place_sensors
from cbsp_ros.errors import InvalidInput

CRITERIA = ["entropy", "mutual_information", "variance", "max_variance"]
SITE_COUNT = 12
SIGMA = 0.3


def sample_covariance(seed):
    rng = np.random.default_rng(seed)
    positions = rng.random((SITE_COUNT, 2))
    scales = rng.uniform(0.98, 1.02, SITE_COUNT)
    return np.outer(scales, scales) * np.exp(-np.linalg.norm(positions[:, None] - positions, axis=2) / 0.6)


def compute_total_gain(covariance, criterion, sites):
    sites = list(sites)
    others = np.setdiff1d(np.arange(SITE_COUNT), sites)
    noisy = covariance + SIGMA**2 * np.eye(SITE_COUNT)
    sensed = noisy[np.ix_(sites, sites)]
    before = covariance.diagonal()
    after = (covariance - covariance[:, sites] @ np.linalg.solve(sensed, covariance[sites])).diagonal()
    log_dets = [np.linalg.slogdet(matrix)[1] for matrix in (sensed, noisy[np.ix_(others, others)], noisy)]
    return {
        "entropy": log_dets[0] / 2 - len(sites) * np.log(SIGMA),
        "mutual_information": (log_dets[0] + log_dets[1] - log_dets[2]) / 2,
        "variance": before.sum() - after.sum(),
        "max_variance": before.max() - after.max(),
    }[criterion]


@pytest.mark.parametrize("criterion", CRITERIA)
def test_no_single_replacement_improves_result_of_exchange(criterion):
    improvements = []
    for seed in range(8):
        covariance = sample_covariance(seed)
        belief = Belief.from_covariance(covariance)
        options = {"criterion": criterion, "taken": [0], "excluded": [1]}
        placement = place_sensors(belief, 4, SIGMA, exchange=True, **options)
        sites = {0, *placement.indices.tolist()}
        gain = compute_total_gain(covariance, criterion, sites)
        assert len(sites - {1}) == 5
        assert placement.gains.sum() == pytest.approx(gain - compute_total_gain(covariance, criterion, [0]))
        neighbors = [sites - {old} | {new} for old in sites - {0} for new in set(range(2, SITE_COUNT)) - sites]
        assert max(compute_total_gain(covariance, criterion, neighbor) for neighbor in neighbors) < gain + 1e-5
        improvements.append(placement.gains.sum() - place_sensors(belief, 4, SIGMA, **options).gains.sum())
    assert min(improvements) > -1e-9
    assert max(improvements) > 1e-4


@pytest.mark.parametrize("criterion", CRITERIA)
def test_budget_is_kept_and_result_is_near_brute_force_optimum(criterion):
    for seed in range(4):
        covariance = sample_covariance(seed)
        costs = np.random.default_rng(seed).uniform(1, 3, SITE_COUNT)
        subsets = [subset for size in (1, 2, 3, 4) for subset in combinations(range(SITE_COUNT), size)]
        affordable = [subset for subset in subsets if costs[list(subset)].sum() <= 4.9]
        optimum = max(compute_total_gain(covariance, criterion, subset) for subset in affordable)
        for exchange in (False, True):
            options = {"criterion": criterion, "costs": costs, "budget": 4.9, "exchange": exchange}
            placement = place_sensors(Belief.from_covariance(covariance), sigma=SIGMA, **options)
            assert costs[placement.indices].sum() <= 4.9
            assert (0.8 if exchange else 0.5) * optimum < placement.gains.sum() < optimum + 1e-9
            assert placement.bound is None or placement.bound > optimum - 1e-9


def test_budget_buys_one_valuable_site_rather_than_a_cheap_one():
    placement = place_sensors(Belief.from_covariance(np.diag([0.1, 100])), costs=[0.01, 1], budget=1)
    assert placement.indices.tolist() == [1]


def test_max_variance_covers_independent_regions_that_tie():
    regions = np.kron(np.eye(3), np.full((4, 4), 0.9)) + 0.1 * np.eye(12)
    placement = place_sensors(Belief.from_covariance(1e-12 * regions), 3, 1e-7, criterion="max_variance")
    assert sorted(placement.indices // 4) == [0, 1, 2]


@pytest.mark.parametrize(
    "options, reason",
    [
        ({}, "k must be"),
        ({"k": 1, "costs": 1}, "together"),
        ({"costs": [1, 2, 3], "budget": 5}, "one for each of the 2 sites"),
        ({"costs": [1, -2], "budget": 5}, "got -2"),
        ({"costs": 2, "budget": 1}, "lowest cost, 2"),
        ({"costs": 2, "budget": np.nan}, "got nan"),
    ],
)
def test_invalid_budget_is_rejected(options, reason):
    with pytest.raises(InvalidInput, match=reason):
        place_sensors(Belief.from_covariance(np.eye(2)), **options)
