"""The mean and covariance of a field from past readings, which may have missing values and fewer rows than sites."""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotri

from cbsp_ros.linalg.threads import limit_blas_threads

SHRINKAGE_GRID = np.geomspace(1e-4, 1, 25)
FOLD_COUNT = 5
MAX_ITERATIONS = 30
CORRELATION_TOLERANCE = 1e-3
"""Expectation-maximisation stops when no correlation changes by this much."""


class Moments(NamedTuple):
    """Estimated moments of a field.

    Attributes:
        mean: Of shape (site_count,).
        covariance: Positive definite, of shape (site_count, site_count).
        shrinkage: The fraction by which the correlations were shrunk towards zero.
    """

    mean: np.ndarray
    covariance: np.ndarray
    shrinkage: float


def estimate_moments(readings: np.ndarray) -> Moments:
    """Estimate the mean and a shrunk covariance, imputing missing values by expectation-maximisation.

    The shrinkage is cross-validated on blocks of consecutive rows. Readings are correlated in time, so a closed-form
    estimate that assumes independent rows shrinks too little.

    Args:
        readings: Of shape (time_count, site_count), with NaN for missing values. No column may be constant.
    """
    center = np.nanmean(readings, axis=0)
    scale = np.nanstd(readings, axis=0)
    is_missing = np.isnan(readings)
    standardized = np.where(is_missing, 0.0, (readings - center) / scale)
    row_count = len(standardized)
    shrinkage = _select_shrinkage(standardized)
    mean = np.zeros(len(scale))
    covariance = _shrink_covariance(standardized.T @ standardized / row_count, shrinkage)
    for _ in range(MAX_ITERATIONS if is_missing.any() else 0):
        imputation_covariance = _impute_missing_values(
            standardized, is_missing, mean, _symmetrize(_invert_upper(covariance))
        )
        mean = standardized.mean(axis=0)
        scatter = (standardized - mean).T @ (standardized - mean) + imputation_covariance
        previous_covariance = covariance
        covariance = _shrink_covariance(scatter / row_count, shrinkage)
        if np.abs(covariance - previous_covariance).max() < CORRELATION_TOLERANCE:
            break
    bessel_correction = row_count / (row_count - 1)
    return Moments(center + scale * mean, bessel_correction * np.outer(scale, scale) * covariance, shrinkage)


def _shrink_covariance(covariance: np.ndarray, shrinkage: float) -> np.ndarray:
    return (1 - shrinkage) * (covariance + covariance.T) / 2 + shrinkage * np.eye(len(covariance))


def _select_shrinkage(standardized: np.ndarray) -> float:
    """Return the shrinkage with the highest Gaussian likelihood of held-out blocks of rows."""
    losses = np.zeros(len(SHRINKAGE_GRID))
    for fold in np.array_split(np.arange(len(standardized)), FOLD_COUNT):
        training = np.delete(standardized, fold, axis=0)
        held_out = standardized[fold] - training.mean(axis=0)
        _, singular_values, axes = np.linalg.svd(training - training.mean(axis=0), full_matrices=False)
        axis_squares = ((held_out @ axes.T) ** 2).sum(axis=0)
        variances = np.outer(1 - SHRINKAGE_GRID, singular_values**2 / len(training)) + SHRINKAGE_GRID[:, None]
        losses += (axis_squares / variances + len(fold) * np.log(variances)).sum(axis=1)
        null_space_squares = (held_out**2).sum() - axis_squares.sum()
        null_space_dim = standardized.shape[1] - len(singular_values)
        losses += null_space_squares / SHRINKAGE_GRID + len(fold) * null_space_dim * np.log(SHRINKAGE_GRID)
    return float(SHRINKAGE_GRID[losses.argmin()])


def _impute_missing_values(
    readings: np.ndarray, is_missing: np.ndarray, mean: np.ndarray, information: np.ndarray
) -> np.ndarray:
    """Overwrite missing readings with their conditional means, and return the sum of their conditional covariances."""
    covariance_sum = np.zeros_like(information)
    incomplete_rows = np.flatnonzero(is_missing.any(axis=1))
    gradients = np.where(is_missing[incomplete_rows], 0.0, readings[incomplete_rows] - mean) @ information
    with limit_blas_threads():
        for row, gradient in zip(incomplete_rows, gradients):
            sites = np.flatnonzero(is_missing[row])
            block = (sites[:, None] * len(information) + sites).ravel()
            upper = _invert_upper(information.take(block).reshape(len(sites), -1))
            site_gradient = gradient[sites]
            correction = upper @ site_gradient + site_gradient @ upper - upper.diagonal() * site_gradient
            readings[row, sites] = mean[sites] - correction
            np.add.at(covariance_sum.ravel(), block, upper.ravel())
    return _symmetrize(covariance_sum)


def _invert_upper(matrix: np.ndarray) -> np.ndarray:
    """Return the upper triangle of the inverse of a positive definite matrix, in a third of the time of LU."""
    return dpotri(dpotrf(matrix.T, lower=True)[0], lower=True, overwrite_c=True)[0].T


def _symmetrize(upper: np.ndarray) -> np.ndarray:
    return upper + np.triu(upper, 1).T
