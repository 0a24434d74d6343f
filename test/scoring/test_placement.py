from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from cbsp_ros import Belief, place_sensors
from cbsp_ros.errors import InvalidInput

CRITERIA = ["entropy", "mutual_information", "variance"]


def compute_posterior(covariance, noise_variances, sites):
    reading_covariance = (covariance + np.diag(noise_variances))[np.ix_(sites, sites)]
    return covariance - covariance[:, sites] @ np.linalg.solve(reading_covariance, covariance[sites])


def evaluate_criterion(criterion, covariance, noise_variances, sites):
    """Return the value of `criterion` for the set `sites`, from its definition."""
    reading_covariance = covariance + np.diag(noise_variances)

    def compute_half_log_determinant(subset):
        return np.linalg.slogdet(reading_covariance[np.ix_(subset, subset)])[1] / 2

    if criterion == "entropy":
        return compute_half_log_determinant(sites) - np.log(noise_variances[sites]).sum() / 2
    if criterion == "variance":
        return -np.trace(compute_posterior(covariance, noise_variances, sites))
    return compute_half_log_determinant(sites) + compute_half_log_determinant(
        [site for site in range(len(noise_variances)) if site not in sites]
    )


def place_by_brute_force(criterion, covariance, noise_variances, k, taken=(), excluded=()):
    sites = list(taken)
    gains = []
    for _ in range(k):
        free_sites = [site for site in range(len(noise_variances)) if site not in (*sites, *excluded)]
        marginal_gains = np.array(
            [evaluate_criterion(criterion, covariance, noise_variances, [*sites, site]) for site in free_sites]
        )
        marginal_gains -= evaluate_criterion(criterion, covariance, noise_variances, sites)
        best = np.argmax(marginal_gains > marginal_gains.max() - 1e-10)
        sites.append(free_sites[best])
        gains.append(marginal_gains[best])
    return sites[len(taken) :], gains


def sample_field(rng, size, form):
    root = rng.normal(size=(size, size)) * (rng.random((size, size)) < 0.3)
    information = root @ root.T + np.diag(rng.uniform(0.1, 1, size))
    covariance = np.linalg.inv(information)
    if form == "singular":
        root = rng.normal(size=(size, 3))
        covariance = root @ root.T
    if form in ("covariance", "singular"):
        return Belief.from_covariance(covariance), covariance
    return Belief.from_information(sparse.csr_matrix(information) if form == "sparse" else information), covariance


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("form", ["covariance", "singular", "information", "sparse"])
@settings(max_examples=20, deadline=None, derandomize=True)
@given(seed=st.integers(0, 2**32), size=st.integers(8, 16), k=st.integers(1, 4), fixed_count=st.integers(0, 2))
def test_placement_matches_brute_force_greedy_placement(criterion, form, seed, size, k, fixed_count):
    rng = np.random.default_rng(seed)
    belief, covariance = sample_field(rng, size, form)
    sigma = rng.uniform(0.05, 2, size)
    taken, excluded = rng.permutation(size)[: 2 * fixed_count].reshape(2, -1).tolist()
    placement = place_sensors(belief, k, sigma, criterion=criterion, taken=taken, excluded=excluded)
    sites, gains = place_by_brute_force(criterion, covariance, sigma**2, k, taken, excluded)
    assert placement.indices.tolist() == sites
    assert placement.gains == pytest.approx(gains, abs=1e-9)
    assert placement.before == pytest.approx(np.diag(compute_posterior(covariance, sigma**2, taken)))
    assert placement.after == pytest.approx(np.diag(compute_posterior(covariance, sigma**2, taken + sites)))


@pytest.mark.parametrize("criterion", CRITERIA[:2])
@pytest.mark.parametrize("seed", range(5))
def test_no_sensor_set_exceeds_bound(criterion, seed):
    belief, covariance = sample_field(np.random.default_rng(seed), 9, "covariance")
    noise_variances = np.full(9, 0.25)
    placement = place_sensors(belief, 3, criterion=criterion)
    best = max(
        evaluate_criterion(criterion, covariance, noise_variances, list(sites)) for sites in combinations(range(9), 3)
    )
    assert (
        placement.gains.sum() - 1e-9
        <= best - evaluate_criterion(criterion, covariance, noise_variances, [])
        <= placement.bound + 1e-9
    )
    assert placement.bound <= 3 * placement.gains[0] + 1e-9


def test_variance_criterion_has_no_bound():
    assert place_sensors(Belief.from_covariance(np.eye(3)), 2, criterion="variance").bound is None


def build_line_field(size=41, scale=8):
    return Belief.from_covariance(np.exp(-((np.subtract.outer(np.arange(size), np.arange(size)) / scale) ** 2)))


def test_only_entropy_criterion_prefers_border():
    assert place_sensors(build_line_field(), 2, 0.1).indices[0] == 0
    assert place_sensors(build_line_field(), 1, 0.1, criterion="variance").indices[0] in range(10, 31)
    assert place_sensors(build_line_field(), 1, 0.1, criterion="mutual_information").indices[0] in range(3, 38)


@pytest.mark.parametrize("criterion", ["entropy", "variance"])
def test_nearly_exact_sensors_on_a_singular_field_stay_finite_and_distinct(criterion):
    placement = place_sensors(build_line_field(), 41, 1e-12, criterion=criterion)
    assert sorted(placement.indices) == list(range(41))
    assert np.isfinite(placement.gains).all() and placement.gains.min() >= 0 and placement.after.max() < 1e-9


def test_site_is_not_selected_twice():
    assert place_sensors(Belief.from_covariance(np.diag([1, 100, 1])), 3, sigma=50).indices.tolist() == [1, 0, 2]


@pytest.mark.parametrize(
    "options, pattern",
    [
        ({"k": 0}, "k must"),
        ({"k": 1.5}, "k must"),
        ({"k": 2, "taken": [0], "excluded": [1]}, "the 1 free"),
        ({"sigma": 0}, "positive"),
        ({"sigma": np.nan}, "positive"),
        ({"sigma": [1, 2]}, "each of the 3"),
        ({"taken": [3]}, "from 0 to 2"),
        ({"excluded": [True, False, False]}, "integers"),
        ({"criterion": "best"}, "one of"),
    ],
)
def test_place_sensors_rejects_invalid_arguments(options, pattern):
    with pytest.raises(InvalidInput, match=pattern):
        place_sensors(Belief.from_covariance(np.eye(3)), **{"k": 1, **options})
