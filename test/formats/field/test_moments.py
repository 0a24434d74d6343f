import numpy as np
import pytest

from cbsp_ros.formats.field.moments import estimate_moments

SITES = np.arange(12)
TRUE_COVARIANCE = np.exp(-np.abs(SITES[:, None] - SITES) / 6)


def sample_readings(row_count, missing_fraction=0.0):
    rng = np.random.default_rng(0)
    readings = rng.multivariate_normal(SITES, TRUE_COVARIANCE, row_count)
    return np.where(rng.random(readings.shape) < missing_fraction, np.nan, readings)


def test_many_rows_give_sample_covariance():
    assert estimate_moments(sample_readings(3000)).covariance == pytest.approx(
        np.cov(sample_readings(3000).T), abs=0.01
    )


def test_missing_values_do_not_weaken_correlations():
    moments = estimate_moments(sample_readings(3000, missing_fraction=0.3))
    assert moments.covariance == pytest.approx(np.cov(sample_readings(3000).T), abs=0.06)
    assert moments.mean == pytest.approx(SITES, abs=0.1)


def test_fewer_rows_than_sites_give_positive_definite_covariance():
    moments = estimate_moments(sample_readings(9, missing_fraction=0.05))
    assert moments.shrinkage > 0.02
    assert np.linalg.eigvalsh(moments.covariance)[0] > 1e-3


def test_site_units_only_scale_covariance():
    units = 10.0 ** (SITES - 6)
    scaled = estimate_moments(sample_readings(50, missing_fraction=0.1) * units).covariance / np.outer(units, units)
    assert scaled == pytest.approx(estimate_moments(sample_readings(50, missing_fraction=0.1)).covariance)
