"""Scoring and ranking of candidate actions."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from cbsp_ros import limits
from cbsp_ros.belief.belief import Belief
from cbsp_ros.config.decision import METHODS, OBJECTIVES
from cbsp_ros.errors import CbspError, InvalidAction, InvalidInput, UnconstrainedVariable
from cbsp_ros.linalg.arrays import FloatArray, compute_offsets
from cbsp_ros.linalg.block_jacobian import HARD_ROW_WEIGHT, BlockJacobian
from cbsp_ros.linalg.null_space import eliminate_free_directions
from cbsp_ros.linalg.projection import prefetch_separator_covariances
from cbsp_ros.linalg.reduction import ReducedActions, reduce_actions
from cbsp_ros.scoring.action import Action
from cbsp_ros.scoring.amdl import compute_gains_and_scores, compute_signal_to_noise_ratios
from cbsp_ros.scoring.batch import ActionBatch
from cbsp_ros.scoring.focus import Focus
from cbsp_ros.scoring.linearization import estimate_reduced_factor_count, linearize_actions

RELATIVE_TIE_TOLERANCE = 1e-9
ABSOLUTE_TIE_TOLERANCE = 1e-13

_MAX_BOUNDED_INCREASE = 1.0  # nats; an unbounded score grows by ln 10 when the hard rows' weight grows tenfold


@dataclass(frozen=True)
class Ranking:
    """The scores of some actions, and the best one.

    Attributes:
        scores: Values of the objective, of shape (action_count,); higher is better.
        gains: True information gains in nats, of shape (action_count,); None if the conservative method was used
            and is not exact.
        method: The method that was used: "amdl" or "conservative".
        exact: False if that method may have ordered these actions wrongly.
        errors: Why an action could not be scored, by its index; its score and gain are 0. `rank` raises instead.
        best: Index of the highest score among the other actions. Ties, within rounding, go to the lowest index.
        gain: The best action's true gain about the focus in nats, whatever the method and objective.
    """

    scores: FloatArray
    gains: FloatArray | None
    method: str
    exact: bool
    errors: dict[int, CbspError]
    best: int
    gain: float


def rank(
    belief: Belief,
    actions: Iterable[Action] | ActionBatch,
    method: str = "auto",
    objective: str = "gain",
    focus: Iterable[int] | None = None,
) -> Ranking:
    """Score `actions` and find the best.

    Args:
        belief: The prior.
        actions: At least one candidate.
        method: "auto" and "amdl" are exact. "conservative" ignores correlations, which is exact only if each action
            measures one scalar state.
        objective: "gain", "final_pose" or "joint".
        focus: Keys of the variables whose gain counts; None for all. A mapping from each key to a standard deviation
            discounts errors below that.

    Raises:
        CbspError: An argument is invalid, or an action cannot be scored.
    """
    batch = build_batch(belief, actions, mark_final=objective == "final_pose")
    ranking = score_batch(belief, batch, method, objective, Focus.from_keys(belief, focus))
    if ranking.errors:
        raise ranking.errors[min(ranking.errors)]
    return ranking


def build_batch(belief: Belief, actions: Iterable[Action] | ActionBatch, mark_final: bool = False) -> ActionBatch:
    """Check the arguments of `rank` or `select`, and linearise `actions` unless they are a batch already."""
    if not isinstance(belief, Belief):
        raise InvalidInput(
            f"belief must be a Belief, such as Belief.from_graph(graph, values), got {type(belief).__name__}"
        )
    if isinstance(actions, ActionBatch):
        batch = actions
    elif isinstance(actions, Iterable):
        actions = list(actions)
        if belief.values is not None:
            row_count = estimate_reduced_factor_count(actions) * belief.size / len(belief.keys)
            prefetch_separator_covariances(belief.factor, row_count)
        batch = linearize_actions(actions, belief.keys, belief.dims, belief.values, mark_final)
    else:
        raise InvalidInput(f"actions must be a list of actions, got {type(actions).__name__}")
    if not len(batch):
        raise InvalidInput("there are no actions to choose from")
    if not np.array_equal(batch.jacobian.dims[: batch.existing_variable_count], belief.dims):
        raise InvalidInput("the actions were linearised for another belief")
    return batch


def select_best_index(scores: FloatArray) -> int:
    """Return the lowest index whose score equals the maximum within the tie tolerances."""
    max_score = scores.max()
    return int(np.argmax(scores >= max_score - RELATIVE_TIE_TOLERANCE * abs(max_score) - ABSOLUTE_TIE_TOLERANCE))


def score_batch(belief: Belief, batch: ActionBatch, method: str, objective: str, focus: Focus | None) -> Ranking:
    """Do what `rank` does for a non-empty `batch`, but report invalid actions in `errors` instead of raising.

    If every action is invalid, `best` and `gain` are 0.
    """
    for name, value, choices in (("method", method, METHODS), ("objective", objective, OBJECTIVES)):
        if value not in choices:
            raise InvalidInput(f"{name} must be one of {', '.join(choices)}, got {value!r}")
    reduced, errors = reduce_batch(belief, batch, keep_final=objective == "final_pose")
    has_new_variables = bool(len(batch.is_final))
    scores, gains, used_method = _apply_method(belief, reduced, method, objective, focus, has_new_variables)

    for index in np.flatnonzero(~np.isfinite(scores if gains is None else scores + gains)).tolist():
        errors.setdefault(index, InvalidAction(batch.ids[index], "it is too ill-conditioned to be scored"))
    errors = find_unbounded_actions(belief, batch, objective, focus) | errors
    invalid_indices = list(errors)
    scores[invalid_indices] = -np.inf
    best = select_best_index(scores)
    scores[invalid_indices] = 0
    if gains is not None:
        gains[invalid_indices] = 0
        gain = float(gains[best])
    else:
        gain = 0.0 if best in errors else _compute_single_gain(belief, batch, best, focus)
    return Ranking(scores, gains, used_method, gains is not None, errors, best, gain)


def compute_true_gain(
    belief: Belief, batch: ActionBatch, ranking: Ranking, action_index: int, focus: Focus | None
) -> float:
    """Return one action's true gain in nats, from the `ranking` of `batch` if that contains it."""
    if ranking.gains is not None:
        return float(ranking.gains[action_index])
    if action_index == ranking.best:
        return ranking.gain
    return _compute_single_gain(belief, batch, action_index, focus)


def compute_joint_gain(belief: Belief, batch: ActionBatch, focus: Focus | None) -> float:
    """Return the gain in nats of performing all actions of `batch`, which must be valid."""
    reduced = reduce_actions(
        batch.jacobian.soften_hard_rows(),
        batch.existing_variable_count,
        batch.factor_offsets[[0, -1]],
        batch.new_variable_offsets[[0, -1]],
        np.zeros_like(batch.is_final),
    )
    if belief.free_directions:
        reduced = eliminate_free_directions(reduced, belief.free_directions)
    return float(compute_gains_and_scores(belief, reduced, "gain", focus)[0][0])


def reduce_valid_batch(belief: Belief, batch: ActionBatch, focus: Focus | None) -> BlockJacobian:
    """Return the reduced rows of each action, or raise the error of the first action that has no finite gain."""
    reduced, errors = reduce_batch(belief, batch)
    errors = find_unbounded_actions(belief, batch, "gain", focus) | errors
    if errors:
        raise errors[min(errors)]
    return reduced.rows


def reduce_batch(
    belief: Belief, batch: ActionBatch, keep_final: bool = False, hard_row_weight: float = HARD_ROW_WEIGHT
) -> tuple[ReducedActions, dict[int, CbspError]]:
    """Eliminate the actions' new variables, and the free directions of `belief` that they observe.

    Args:
        belief: The prior.
        batch: The actions.
        keep_final: Whether to keep the rows of the final variables, for the objective `final_pose`.
        hard_row_weight: The relative weight of rows with σ = 0.

    Returns:
        The reduced rows, and by action index the batch's errors and those of oversized or unconstrained actions.
    """
    batch = batch.reject_actions(_find_oversized_actions(batch))
    reduced = reduce_actions(
        batch.jacobian.soften_hard_rows(hard_row_weight),
        batch.existing_variable_count,
        batch.factor_offsets,
        batch.new_variable_offsets,
        batch.is_final & keep_final,
    )
    if belief.free_directions:
        reduced = eliminate_free_directions(reduced, belief.free_directions)
    errors = dict(batch.errors)
    for index in np.flatnonzero(reduced.unconstrained_variables >= 0).tolist():
        new_index = reduced.unconstrained_variables[index] - batch.existing_variable_count
        if batch.new_keys is None:
            reason = (
                f"its new variable number {new_index - batch.new_variable_offsets[index]} is not fully constrained: "
                "add odometry or another observation of it"
            )
            errors.setdefault(index, InvalidAction(batch.ids[index], reason))
        else:
            hint = f"action {batch.ids[index]!r} adds it, and needs odometry or another observation of it"
            errors.setdefault(index, UnconstrainedVariable(int(batch.new_keys[new_index]), hint))
    return reduced, errors


def find_unbounded_actions(
    belief: Belief, batch: ActionBatch, objective: str, focus: Focus | None
) -> dict[int, CbspError]:
    """Return an error, by index, for each action whose gain or score diverges with the weight of its hard rows."""
    jacobian = batch.jacobian
    if not jacobian.hard_rows.size:
        return {}
    indices = np.unique(np.repeat(batch.factor_action_indices, jacobian.row_counts)[jacobian.hard_rows])
    hard_batch = batch.take_actions(indices)

    def score_with_weight(weight: float) -> FloatArray:
        reduced, _ = reduce_batch(belief, hard_batch, objective == "final_pose", weight)
        return np.array(compute_gains_and_scores(belief, reduced, objective, focus))

    increases = (score_with_weight(HARD_ROW_WEIGHT) - score_with_weight(HARD_ROW_WEIGHT / 10)).max(axis=0)
    reason = "a hard constraint (σ = 0) makes its score infinite; give it a small positive σ"
    unbounded_indices = indices[increases > _MAX_BOUNDED_INCREASE].tolist()
    return {index: InvalidAction(batch.ids[index], reason) for index in unbounded_indices}


def _find_oversized_actions(batch: ActionBatch) -> dict[int, CbspError]:
    jacobian = batch.jacobian
    row_counts = np.diff(compute_offsets(jacobian.row_counts)[batch.factor_offsets])
    column_offsets = compute_offsets(jacobian.dims[jacobian.variable_indices])
    column_counts = np.diff(column_offsets[jacobian.block_offsets[batch.factor_offsets]])
    is_oversized = (row_counts > limits.MAX_ACTION_ROWS) | (column_counts > limits.MAX_ACTION_COLUMNS)
    return {
        index: InvalidAction(
            batch.ids[index],
            f"its {row_counts[index]:,} rows and {column_counts[index]:,} columns exceed "
            f"the limit of {limits.MAX_ACTION_ROWS:,} rows and {limits.MAX_ACTION_COLUMNS:,} columns",
        )
        for index in np.flatnonzero(is_oversized).tolist()
    }


def _apply_method(
    belief: Belief, reduced: ReducedActions, method: str, objective: str, focus: Focus | None, has_new_variables: bool
) -> tuple[FloatArray, FloatArray | None, str]:
    """Return the scores, the true gains or None if the method is not exact, and the method that was used."""
    may_be_scalar = method != "amdl" and objective != "final_pose" and focus is None and not has_new_variables
    may_be_scalar &= not belief.free_directions
    if may_be_scalar and (ratios := compute_signal_to_noise_ratios(belief, reduced.rows)) is not None:
        gains = np.log1p(ratios) / 2
        scores = gains if method == "auto" else np.log1p(belief.size * ratios) / 2
        return scores, gains, "conservative"
    if method == "conservative":
        return compute_gains_and_scores(belief.conservative, reduced, objective, focus)[1], None, "conservative"
    gains, scores = compute_gains_and_scores(belief, reduced, objective, focus)
    return scores, gains, "amdl"


def _compute_single_gain(belief: Belief, batch: ActionBatch, action_index: int, focus: Focus | None) -> float:
    return score_batch(belief, batch.take_actions(np.array([action_index])), "amdl", "gain", focus).gain
