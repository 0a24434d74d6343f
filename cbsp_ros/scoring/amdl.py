"""The augmented matrix determinant lemma in square-root form, for all three objectives.

`reduce_actions` leaves rows B on the existing variables, and a triangle T with rows S for the new ones.
With g(Σ) = ½ ln|I + B Σ Bᵀ|:

- Lemma 1, `joint`: ½ ln(|Λ⁺| / |Λ|) = g(Σ) + ln|T|.
- Lemma 2, `final_pose`: the final variables have the covariance T⁻¹(I + S Σ⁺ Sᵀ)T⁻ᵀ, and that middle determinant
  is the increase of g when S is stacked under B.
- Lemma 3, `gain`: g(Σ) minus g of the covariance conditioned on the focus; without a focus, g(Σ).
"""

import numpy as np

from cbsp_ros.belief.belief import LOG_2_PI_E, Belief
from cbsp_ros.linalg.arrays import FloatArray, IntArray, sum_segments
from cbsp_ros.linalg.block_jacobian import BlockJacobian
from cbsp_ros.linalg.determinants import compute_log_pivots
from cbsp_ros.linalg.reduction import ReducedActions
from cbsp_ros.scoring.focus import Focus


def compute_gains_and_scores(
    belief: Belief, reduced: ReducedActions, objective: str, focus: Focus | None
) -> tuple[FloatArray, FloatArray]:
    """Return each action's information gain and its value of `objective`.

    Args:
        belief: The prior.
        reduced: The actions, with their new variables eliminated.
        objective: "gain", "joint" or "final_pose".
        focus: The variables that the gains are about; None for all existing variables.

    Returns:
        The gains and the scores, in nats, each of shape (action_count,).
    """
    total_gains, final_increments = _compute_log_determinants(belief, reduced.rows, reduced.kept_row_counts)
    gains = total_gains if focus is None else total_gains - _compute_unfocused_gains(belief, reduced, focus)
    gains = np.maximum(gains, 0)
    if objective == "gain":
        return gains, gains
    if objective == "joint":
        return gains, total_gains + reduced.other_log_determinants

    scores = reduced.kept_log_determinants - final_increments - reduced.kept_row_counts * LOG_2_PI_E / 2
    ends_at_current_pose = reduced.kept_row_counts == 0
    if ends_at_current_pose.any():
        current_keys = belief.keys[[belief.current_index]]
        current_gains = total_gains - _compute_unfocused_gains(belief, reduced, Focus(belief.build_mask(current_keys)))
        scores[ends_at_current_pose] = current_gains[ends_at_current_pose] - belief.entropy(current_keys)
    return gains, scores


def compute_signal_to_noise_ratios(belief: Belief, rows: BlockJacobian) -> FloatArray | None:
    """Return a²Σ_ii for each action if each measures at most one scalar state i, with the weight a; else None.

    Args:
        belief: The prior, with the covariance Σ.
        rows: One whitened factor for each action.
    """
    if rows.arities.max() > 1:
        return None
    action_count = len(rows.row_counts)
    nonzero_indices = np.flatnonzero(rows.entries)
    action_indices = np.repeat(np.arange(action_count), np.diff(rows.entry_offsets))[nonzero_indices]
    variable_indices = rows.variable_indices[rows.block_offsets[action_indices]]
    columns = (nonzero_indices - rows.entry_offsets[action_indices]) % rows.dims[variable_indices]
    state_indices = belief.state_offsets[variable_indices] + columns
    if (np.diff(state_indices)[np.diff(action_indices) == 0] != 0).any():
        return None
    terms = rows.entries[nonzero_indices] ** 2 * belief.variances()[state_indices]
    return np.bincount(action_indices, terms, action_count).astype(float)


def _compute_log_determinants(
    belief: Belief, rows: BlockJacobian, kept_row_counts: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Return g for each action's rows B, and its increase by the rows S, which are the last `kept_row_counts`."""
    segment_lengths = np.column_stack([rows.row_counts - kept_row_counts, kept_row_counts]).ravel()
    sums = sum_segments(compute_log_pivots(belief.factor, rows), segment_lengths)
    return sums[::2], sums[1::2]


def _compute_unfocused_gains(belief: Belief, reduced: ReducedActions, focus: Focus) -> FloatArray:
    """Return the part of g that carries no information about the `focus`."""
    conditioned_belief = focus.condition_belief(belief)
    return _compute_log_determinants(conditioned_belief, focus.condition_rows(reduced.rows), reduced.kept_row_counts)[0]
