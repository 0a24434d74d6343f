"""Factors that replace others, as the information that they add.

A smart factor with one more observation has the information of the old one plus a positive semidefinite term. The
square root of that term is a set of ordinary rows, so scoring and the messages need no notion of removal.
"""

from collections.abc import Iterable, Sequence

import gtsam
import numpy as np

from cbsp_ros.belief.linearization import describe_factor
from cbsp_ros.errors import InvalidAction, InvalidInput
from cbsp_ros.linalg.arrays import FloatArray, compute_offsets, concatenate_ranges
from cbsp_ros.linalg.block_jacobian import BlockJacobian
from cbsp_ros.scoring.action import Action

# Bounds on a negative eigenvalue of the added information, relative to the largest one of the old factor.
_ROUNDING_TOLERANCE = 1e-12
_TRIANGULATION_TOLERANCE = 0.1  # a smart factor triangulates again, which moves the point at which it is linearised
_MIN_RELATIVE_DIAGONAL = 1e-10  # a smaller diagonal entry may be rounding noise, and is not scaled up to 1


def subtract_replaced_factors(
    actions: Sequence[Action], jacobian: BlockJacobian, replaced_jacobian: BlockJacobian
) -> BlockJacobian:
    """Return `jacobian` with only the added information in each factor that replaces another.

    Args:
        actions: The actions.
        jacobian: All their `factors`, in order.
        replaced_jacobian: All their `replaces`, in order and over the same variables.

    Raises:
        InvalidInput: A replaced factor has no successor, is a hard constraint, or has information that would be lost.
    """
    hard_factors = np.repeat(np.arange(len(jacobian.row_counts)), jacobian.row_counts)[jacobian.hard_rows]
    factor_offsets = compute_offsets([action.factors.size() for action in actions]).tolist()
    replacements = [
        (offset + slot, old_factor)
        for action, offset in zip(actions, factor_offsets)
        for slot, old_factor in zip(_find_successor_slots(action), action.replaces)
    ]
    if replaced_jacobian.hard_rows.size or np.isin(hard_factors, [index for index, _ in replacements]).any():
        raise InvalidInput("a hard constraint (σ = 0) can neither replace a factor nor be replaced")
    matrices = {}
    for old_index, (new_index, old_factor) in enumerate(replacements):
        old_rows = _align_columns(replaced_jacobian, old_index, jacobian, new_index)
        tolerance = _ROUNDING_TOLERANCE if isinstance(old_factor, gtsam.NoiseModelFactor) else _TRIANGULATION_TOLERANCE
        added_rows = _compute_added_rows(jacobian.get_factor_matrix(new_index), old_rows, tolerance)
        if added_rows is None:
            raise InvalidInput(
                f"{describe_factor(old_factor.keys())} has information that its replacement lacks; "
                "an action can only add information"
            )
        matrices[new_index] = added_rows
    return jacobian.replace_factors(matrices)


def check_distinct_replacements(actions: Iterable[Action]) -> None:
    """Raise `InvalidAction` if two of `actions` replace one factor: what they add together is not the sum."""
    actions_by_factor: dict[int, Action] = {}
    for action in actions:
        for factor in action.replaces:
            if (other := actions_by_factor.setdefault(id(factor), action)) is not action:
                reason = f"it cannot be combined with {other.id!r}: both replace {describe_factor(factor.keys())}"
                raise InvalidAction(action.id, reason)


def _find_successor_slots(action: Action) -> list[int]:
    """Return for each replaced factor the first unused factor on at least its keys, preferably of the same type."""
    if not action.replaces:
        return []
    factors = {slot: factor for slot in range(action.factors.size()) if (factor := action.factors.at(slot))}
    unused_keys = {slot: set(factor.keys()) for slot, factor in factors.items()}
    successor_slots = []
    for old_factor in action.replaces:
        old_keys = set(old_factor.keys())
        slots = [slot for slot, keys in unused_keys.items() if keys >= old_keys]
        if not slots:
            raise InvalidInput(f"it replaces {describe_factor(old_factor.keys())}, but has no factor on all those keys")
        successor_slots.append(next((slot for slot in slots if type(factors[slot]) is type(old_factor)), slots[0]))
        del unused_keys[successor_slots[-1]]
    return successor_slots


def _align_columns(source: BlockJacobian, source_index: int, target: BlockJacobian, target_index: int) -> FloatArray:
    """Return a factor of `source` with the columns of a factor of `target`, followed by those that only it has."""
    source_variables = source.get_factor_variables(source_index)
    variables = list(dict.fromkeys([*target.get_factor_variables(target_index), *source_variables]))
    offsets = compute_offsets(source.dims[variables])
    starts = offsets[[variables.index(variable) for variable in source_variables]]
    aligned = np.zeros((source.row_counts[source_index], offsets[-1]))
    aligned[:, concatenate_ranges(starts, source.dims[source_variables])] = source.get_factor_matrix(source_index)
    return aligned


def _compute_added_rows(new_rows: FloatArray, old_rows: FloatArray, tolerance: float) -> FloatArray | None:
    """Return D with DᵀD = NᵀN − OᵀO for the rows N and O, or None if that is indefinite beyond `tolerance`."""
    width = new_rows.shape[1]
    if not old_rows.any():
        return new_rows
    if old_rows.shape[1] > width:
        return None
    diagonal = (new_rows**2).sum(axis=0) + (old_rows**2).sum(axis=0)
    scales = np.sqrt(np.maximum(diagonal, _MIN_RELATIVE_DIAGONAL * diagonal.max()))
    new_rows = new_rows / scales
    old_rows = old_rows / scales
    eigenvalues, eigenvectors = np.linalg.eigh(new_rows.T @ new_rows - old_rows.T @ old_rows)
    noise = max(-eigenvalues[0], 0)
    if noise > tolerance * max(np.linalg.norm(old_rows, 2) ** 2, 1):
        return None
    # A change of the linearisation point adds pairs of eigenvalues of opposite sign, so both are dropped.
    is_significant = eigenvalues > 2 * noise + _ROUNDING_TOLERANCE
    return np.sqrt(eigenvalues[is_significant, None]) * eigenvectors.T[is_significant] * scales
