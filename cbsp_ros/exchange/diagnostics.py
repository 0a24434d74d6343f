"""Detection of common publisher mistakes in an estimate that passed validation."""

from typing import NamedTuple

import numpy as np

from cbsp_ros.errors import CbspError, format_key
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.exchange.variables import VariableKind
from cbsp_ros.linalg.arrays import compute_offsets

MAX_ROTATION_NOISE_RATIO = 3.0
"""Radians of noise per metre of noise above which the axes appear swapped; real sensors are far below 1."""
MIN_PLAUSIBLE_SIGMA = 1e-8
"""A smaller σ on a measurement between variables is taken to be a clamped zero."""


class Finding(NamedTuple):
    """One diagnostic for the user; `level` is "problem", "warning" or "ok"."""

    level: str
    text: str


def diagnose_estimate(estimate: Estimate) -> list[Finding]:
    """Return a finding for each sign of zero noise, swapped axes, a disconnected graph or a singular belief."""
    findings = [*_diagnose_zero_noise(estimate), *_diagnose_swapped_axes(estimate), *_diagnose_connectivity(estimate)]
    try:
        estimate.belief.entropy()
    except CbspError as error:
        findings.append(Finding("problem", f"The planner cannot use the estimate: {error}"))
    return findings


def _diagnose_zero_noise(estimate: Estimate) -> list[Finding]:
    jacobian = estimate.jacobian
    factor_count = len(jacobian.row_counts)
    row_factors = np.repeat(np.arange(factor_count), jacobian.row_counts)
    row_norms = jacobian.compute_row_norms()
    is_exact_row = row_norms > 1 / MIN_PLAUSIBLE_SIGMA
    is_exact_row[jacobian.hard_rows] = True
    is_relative = (jacobian.arities > 1) & (jacobian.row_counts > 0)
    findings = []
    for is_affected, description in (
        (np.bincount(row_factors, is_exact_row, factor_count) > 0, "a zero covariance, so they count as exact"),
        (np.bincount(row_factors, row_norms, factor_count) == 0, "zero information, so they have no effect"),
    ):
        factors = np.flatnonzero(is_affected & is_relative)
        if factors.size:
            example_keys = estimate.keys[jacobian.take_factors(factors[:1]).variable_indices[:2]]
            text = (
                f"{len(factors):,} of {is_relative.sum():,} factors, such as the one on "
                f"{' and '.join(map(format_key, example_keys))}, have {description}. Give them their real noise."
            )
            findings.append(Finding("problem", text))
    return findings


def _diagnose_swapped_axes(estimate: Estimate) -> list[Finding]:
    """Compare the weights of rotation and translation in the factors between two spatial poses."""
    jacobian = estimate.jacobian
    is_pose3_block = estimate.kinds[jacobian.variable_indices] == VariableKind.POSE3
    pose3_counts = np.diff(compute_offsets(is_pose3_block)[jacobian.block_offsets])
    factors = np.flatnonzero((jacobian.arities == 2) & (pose3_counts == 2) & (jacobian.row_counts == 6))
    if not factors.size:
        return []
    # The axes are: factor, row, variable, rotation or translation, coordinate.
    column_norms = np.linalg.norm(jacobian.take_factors(factors).entries.reshape(-1, 6, 2, 2, 3), axis=1)
    # The source's rotation columns include a lever arm, so use the smaller of the two variables' weights.
    rotation_weight, translation_weight = np.median(np.median(column_norms, axis=3).min(axis=1), axis=0)
    if not 0 < MAX_ROTATION_NOISE_RATIO * rotation_weight < translation_weight:
        return []
    text = (
        f"The covariances look axis-swapped: a typical factor has σ = {1 / rotation_weight:.2g} rad but "
        f"{1 / translation_weight:.2g} m. "
        "GTSAM puts rotation first and ROS puts translation first; for Kimera, set covariance_order."
    )
    return [Finding("warning", text)]


def _diagnose_connectivity(estimate: Estimate) -> list[Finding]:
    mask = estimate.robot_component_mask.copy()
    mask[estimate.landmark_indices] = True  # surveyed landmarks need no connection
    if mask.all():
        return []
    text = (
        f"The graph is disconnected, with {len(np.unique(estimate.component_labels)):,} connected components. "
        f"The planner routes in the robot's, with {mask.sum():,} of {len(mask):,} variables; "
        f"{format_key(estimate.keys[~mask][0])}, for example, is outside it until a loop closes."
    )
    return [Finding("warning", text)]
