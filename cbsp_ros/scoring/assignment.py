"""The assignment of one action to each robot of a team, by their joint gain."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from cbsp_ros.belief.belief import Belief
from cbsp_ros.errors import InvalidInput
from cbsp_ros.linalg.arrays import (
    FloatArray,
    IntArray,
    as_int_array,
    compute_diagonal_indices,
    compute_offsets,
    concatenate_ranges,
    sum_segments,
)
from cbsp_ros.linalg.block_jacobian import BlockJacobian
from cbsp_ros.linalg.determinants import compute_log_pivots, downdate_projections, factorize_projections
from cbsp_ros.linalg.projection import project_covariance
from cbsp_ros.linalg.threads import limit_blas_threads
from cbsp_ros.scoring.action import Action
from cbsp_ros.scoring.focus import Focus
from cbsp_ros.scoring.ranking import build_batch, compute_joint_gain, reduce_valid_batch, select_best_index
from cbsp_ros.scoring.replacement import check_distinct_replacements

_BEAM_EVALUATIONS = 4000  # the beam's width is this over the number of actions
_MAX_BEAM_WIDTH = 64
_MAX_SWEEPS = 10
_MAX_CACHED_ENTRIES = 30_000_000  # of cross-covariances

type _Choices = tuple[tuple[int, int], ...]
"""Pairs of a robot and the index of its action."""


@dataclass(frozen=True)
class Assignment:
    """The result of `assign_actions`.

    Attributes:
        indices: For each robot, the index of its action in its own list.
        gain: The exact gain of those actions together, in nats.
    """

    indices: IntArray
    gain: float


def assign_actions(
    belief: Belief,
    actions_by_robot: Iterable[Iterable[Action]] | Mapping[object, Iterable[Action]],
    focus: Iterable[int] | None = None,
) -> Assignment:
    """Choose one action for each robot so that their joint gain is high.

    A beam search adds one robot at a time, and is exhaustive for small problems. Then each robot in turn changes to
    its best action given all the others, until none improves.

    Args:
        belief: The prior that the robots share.
        actions_by_robot: At least one candidate for each robot. The robots of a mapping are in its order.
        focus: As for `rank`.

    Raises:
        CbspError: An argument is invalid, or an action cannot be scored.
    """
    action_lists = _parse_action_lists(actions_by_robot)
    batch = build_batch(belief, chain.from_iterable(action_lists))
    resolved_focus = Focus.from_keys(belief, focus)
    rows = reduce_valid_batch(belief, batch, resolved_focus)
    action_offsets = compute_offsets([len(actions) for actions in action_lists])
    with limit_blas_threads():
        search = _AssignmentSearch(belief, rows, action_offsets, resolved_focus)
        beam_width = min(max(_BEAM_EVALUATIONS // len(batch), 1), _MAX_BEAM_WIDTH)
        choices = search.run_coordinate_ascent(search.run_beam_search(beam_width))
    indices = as_int_array([index for _, index in sorted(choices)])
    check_distinct_replacements(actions[index] for actions, index in zip(action_lists, indices))
    gain = compute_joint_gain(belief, batch.take_actions(action_offsets[:-1] + indices), resolved_focus)
    return Assignment(indices, gain)


def _parse_action_lists(actions_by_robot: object) -> list[list[Action]]:
    if isinstance(actions_by_robot, Mapping):
        actions_by_robot = actions_by_robot.values()
    if not isinstance(actions_by_robot, Iterable):
        raise InvalidInput(f"actions_by_robot must be a list of lists, got {type(actions_by_robot).__name__}")
    action_lists = []
    for robot, actions in enumerate(actions_by_robot):
        if not isinstance(actions, Iterable):
            raise InvalidInput(f"actions_by_robot[{robot}] must be a list of actions, got {type(actions).__name__}")
        action_lists.append(list(actions))
        if not action_lists[-1]:
            raise InvalidInput(f"actions_by_robot[{robot}] is empty: every robot needs an action")
    if not action_lists:
        raise InvalidInput("actions_by_robot is empty: there are no robots")
    return action_lists


class _AssignmentSearch:
    """Searches over `_Choices`, given the reduced `rows` of all actions and each robot's range of them."""

    def __init__(self, belief: Belief, rows: BlockJacobian, action_offsets: IntArray, focus: Focus | None) -> None:
        self._robot_count = len(action_offsets) - 1
        self._total = _ConditionalGains(belief, rows, action_offsets)
        self._unfocused = None
        if focus:
            self._unfocused = _ConditionalGains(
                focus.condition_belief(belief), focus.condition_rows(rows), action_offsets
            )

    def run_beam_search(self, width: int) -> _Choices:
        """Extend the `width` best partial assignments by one robot at a time, from the highest single gain down."""
        max_gains = np.array([self._compute_gains(robot, ()).max() for robot in range(self._robot_count)])
        beam: list[_Choices] = [()]
        totals = np.zeros(1)
        for robot in np.argsort(-max_gains, kind="stable").tolist():
            extended = totals[:, None] + [self._compute_gains(robot, choices) for choices in beam]
            parents, indices = np.unravel_index(np.argsort(-extended, None, kind="stable")[:width], extended.shape)
            beam = [(*beam[parent], (robot, index)) for parent, index in zip(parents.tolist(), indices.tolist())]
            totals = extended[parents, indices]
        return beam[0]

    def run_coordinate_ascent(self, choices: _Choices) -> _Choices:
        """Give each robot in turn its best action given the others, until a whole sweep changes nothing."""
        optimal_count = 1  # the robot that was added last already has its best action
        for _ in range(_MAX_SWEEPS * self._robot_count):
            if optimal_count == self._robot_count:
                break
            robot, index = choices[0]
            gains = self._compute_gains(robot, choices[1:])
            best_index = select_best_index(gains)
            is_improved = select_best_index(gains[[index, best_index]]) == 1
            optimal_count = 1 if is_improved else optimal_count + 1
            choices = (*choices[1:], (robot, best_index if is_improved else index))
        return choices

    def _compute_gains(self, robot: int, choices: _Choices) -> FloatArray:
        gains = self._total.compute_gains(robot, choices)
        if self._unfocused:
            gains -= self._unfocused.compute_gains(robot, choices)
        if not np.isfinite(gains).all():
            index = np.argmin(np.isfinite(gains))
            raise InvalidInput(f"actions_by_robot[{robot}][{index}] is too ill-conditioned to be scored")
        return gains


class _ConditionalGains:
    """Computes ½ ln|I + B Σ⁺ Bᵀ| for one robot's actions, where Σ⁺ is conditioned on some actions of the others."""

    def __init__(self, belief: Belief, rows: BlockJacobian, action_offsets: IntArray) -> None:
        self._belief = belief
        self._rows = rows
        self._action_offsets = action_offsets
        self._row_offsets = compute_offsets(rows.row_counts)
        self._projection_offsets = compute_offsets(rows.row_counts**2)
        self._projections, magnitudes = project_covariance(belief.factor, rows, use_selected_inverse=True)
        diagonal_indices = compute_diagonal_indices(rows.row_counts)
        self._projections[diagonal_indices] += 1
        self._magnitudes = np.maximum(magnitudes, self._projections[diagonal_indices])

        def compute_cross_covariance(action: int) -> FloatArray:
            return belief.factor.compute_cross_covariance(rows.take_factors(np.array([action])), rows)

        cache_size = _MAX_CACHED_ENTRIES // max(int(rows.row_counts.max() * self._row_offsets[-1]), 1)
        self._get_cross_covariance = lru_cache(max(cache_size, len(action_offsets)))(compute_cross_covariance)

    def compute_gains(self, robot: int, choices: _Choices) -> FloatArray:
        """Return the gain of each action of `robot` given `choices`, by a downdate unless that is inaccurate."""
        start, end = self._action_offsets[robot : robot + 2]
        given = as_int_array([self._action_offsets[other] + index for other, index in choices])
        row_counts = self._rows.row_counts[start:end]
        log_pivots = self._compute_downdated_log_pivots(start, end, given)
        if log_pivots is None:
            belief = self._belief.add_rows(self._rows.take_factors(given))
            log_pivots = compute_log_pivots(belief.factor, self._rows.take_factors(np.arange(start, end)))
        return sum_segments(log_pivots, row_counts)

    def _compute_downdated_log_pivots(self, start: int, end: int, given: IntArray) -> FloatArray | None:
        """Return the log-pivots of the actions from `start` to `end`, or None if too many digits cancel."""
        row_counts = self._rows.row_counts[start:end]
        row_range = slice(self._row_offsets[start], self._row_offsets[end])
        projections = self._projections[self._projection_offsets[start] : self._projection_offsets[end]].copy()
        given_rows = concatenate_ranges(self._row_offsets[given], self._rows.row_counts[given])
        if given_rows.size and projections.size:
            cross_covariances = [self._get_cross_covariance(action) for action in given.tolist()]
            joint = np.concatenate([block[:, given_rows] for block in cross_covariances]) + np.eye(len(given_rows))
            if factorize_projections(as_int_array([len(joint)]), joint.ravel(), self._magnitudes[given_rows])[1].size:
                return None
            cross_covariance = np.concatenate([block[:, row_range] for block in cross_covariances])
            inverse_root = solve_triangular(cholesky(joint), np.eye(len(joint)), trans="T")
            downdate_projections(row_counts, projections, inverse_root @ cross_covariance)
        log_pivots, inaccurate = factorize_projections(row_counts, projections, self._magnitudes[row_range])
        return None if inaccurate.size else log_pivots
