"""Actions whose measurements can fail, and the outcomes over which their scores are averaged.

An event is a set of one action's factors that succeed or fail together. Events are independent.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import NamedTuple, override

import numpy as np

from cbsp_ros.errors import CbspError, InvalidInput
from cbsp_ros.linalg.arrays import BoolArray, FloatArray, IntArray, compute_offsets, concatenate_ranges
from cbsp_ros.scoring.batch import ActionBatch

MAX_ENUMERATED_EVENTS = 3
"""An action with at most this many events has all its outcomes scored; one with more has a systematic sample."""
MAX_OUTCOMES = 2**MAX_ENUMERATED_EVENTS


class Outcomes(NamedTuple):
    """The outcomes of some actions, each as an action of its own.

    Attributes:
        batch: The outcomes, in the order of their actions.
        offsets: Each action's range of outcomes, which is never empty, of shape (action_count + 1,).
        probabilities: Of shape (outcome_count,). Those of one action sum to 1.
    """

    batch: ActionBatch
    offsets: IntArray
    probabilities: FloatArray

    @property
    def action_indices(self) -> IntArray:
        """The action of each outcome."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    def compute_expectation(self, values: FloatArray) -> FloatArray:
        """Return each action's mean of `values`: from the shape (outcome_count, ...) to (action_count, ...)."""
        return np.add.reduceat((values.T * self.probabilities).T, self.offsets[:-1])


@dataclass(frozen=True, eq=False, kw_only=True)
class UncertainBatch(ActionBatch):
    """Actions with factors that can fail. As a plain `ActionBatch`, it is the outcome in which all succeed.

    Attributes:
        factor_events: Each factor's event, or -1 if it is certain, of shape (factor_count,).
        event_probabilities: Each event's probability of success, above 0, of shape (event_count,).
    """

    factor_events: IntArray
    event_probabilities: FloatArray

    @override
    def reject_actions(self, errors: dict[int, CbspError]) -> ActionBatch:
        is_kept = ~np.isin(self.factor_action_indices, list(errors))
        return attach_events(super().reject_actions(errors), self.factor_events[is_kept], self.event_probabilities)

    @override
    def take_actions(self, action_indices: IntArray) -> ActionBatch:
        factors = concatenate_ranges(self.factor_offsets[action_indices], np.diff(self.factor_offsets)[action_indices])
        batch = super().take_actions(action_indices)
        return attach_events(batch, self.factor_events[factors], self.event_probabilities)

    @cached_property
    def outcome_table(self) -> tuple[BoolArray, FloatArray]:
        """Whether each factor succeeds in each of `MAX_OUTCOMES` outcomes, and each action's probability of each."""
        uncertain_factors = np.flatnonzero(self.factor_events >= 0)
        event_count = len(self.event_probabilities)
        codes = self.factor_action_indices[uncertain_factors] * event_count + self.factor_events[uncertain_factors]
        codes, event_rows = np.unique(codes, return_inverse=True)
        event_actions, events = np.divmod(codes, event_count)
        event_successes, weights = _choose_outcomes(event_actions, self.event_probabilities[events], len(self))
        factor_successes = np.ones((len(self.factor_events), MAX_OUTCOMES), bool)
        factor_successes[uncertain_factors] = event_successes[event_rows]
        return factor_successes, weights

    @cached_property
    def outcomes(self) -> Outcomes:
        """The outcomes of `outcome_table` that have a probability above 0."""
        factor_successes, weights = self.outcome_table
        action_indices, columns = np.nonzero(weights)
        factor_counts = np.diff(self.factor_offsets)[action_indices]
        factors = concatenate_ranges(self.factor_offsets[action_indices], factor_counts)
        outcome_indices = np.repeat(np.arange(len(columns)), factor_counts)
        has_succeeded = factor_successes[factors, columns[outcome_indices]]
        batch = _copy_actions(self, action_indices, factors[has_succeeded], outcome_indices[has_succeeded])
        return Outcomes(batch, compute_offsets(np.count_nonzero(weights, axis=1)), weights[action_indices, columns])


def attach_events(batch: ActionBatch, factor_events: IntArray, event_probabilities: FloatArray) -> ActionBatch:
    """Return `batch` with those attributes of an `UncertainBatch`, or as a plain one if every factor is certain."""
    attributes = {field.name: getattr(batch, field.name) for field in fields(ActionBatch)}
    if not (factor_events >= 0).any():
        return ActionBatch(**attributes)
    return UncertainBatch(**attributes, factor_events=factor_events, event_probabilities=event_probabilities)


def concatenate_batches(batches: Sequence[ActionBatch]) -> ActionBatch:
    """Do what `ActionBatch.concatenate` does, and keep the events."""
    factor_events = []
    probabilities = np.zeros(0)
    for batch in batches:
        if isinstance(batch, UncertainBatch):
            factor_events.append(np.where(batch.factor_events < 0, -1, batch.factor_events + len(probabilities)))
            probabilities = np.append(probabilities, batch.event_probabilities)
        else:
            factor_events.append(np.full(batch.factor_offsets[-1], -1))
    return attach_events(ActionBatch.concatenate(batches), np.concatenate(factor_events), probabilities)


def get_outcomes(batch: ActionBatch) -> Outcomes:
    """Return the outcomes of any batch. An action without events is its own only outcome."""
    if isinstance(batch, UncertainBatch):
        return batch.outcomes
    return Outcomes(batch, np.arange(len(batch) + 1), np.ones(len(batch)))


def encode_events(batch: UncertainBatch) -> str:
    """Return the events as JSON, since the message `LinearActions` has no field for them."""
    return json.dumps({"events": batch.factor_events.tolist(), "probabilities": batch.event_probabilities.tolist()})


def decode_events(batch: ActionBatch, text: str) -> ActionBatch:
    """Return `batch` with the events of `encode_events`, or raise `InvalidInput` if they do not fit it."""
    try:
        document = json.loads(text)
        events = np.array(document["events"], np.int64).reshape(batch.factor_offsets[-1])
        probabilities = np.array(document["probabilities"], float).ravel()
        used_probabilities = probabilities[events[events >= 0]]
    except (ValueError, TypeError, LookupError, OverflowError) as error:
        raise InvalidInput(f"candidate_events does not describe the candidates' factors: {error}") from None
    if not ((used_probabilities > 0) & (used_probabilities < 1)).all():
        raise InvalidInput("candidate_events has a probability that is not above 0 and below 1")
    return attach_events(batch, events, probabilities)


def _choose_outcomes(
    event_actions: IntArray, probabilities: FloatArray, action_count: int
) -> tuple[BoolArray, FloatArray]:
    """Return whether each event succeeds in each outcome, and each action's probability of each outcome.

    Args:
        event_actions: Each event's action, ascending, of shape (event_count,).
        probabilities: Each event's probability.
        action_count: The number of actions.

    Returns:
        Shapes (event_count, MAX_OUTCOMES) and (action_count, MAX_OUTCOMES). Every event fails in outcome 0.
    """
    event_counts = np.bincount(event_actions, minlength=action_count)
    first_events = compute_offsets(event_counts)[event_actions]
    ranks = np.minimum(np.arange(len(event_actions)) - first_events, MAX_ENUMERATED_EVENTS)
    columns = np.arange(MAX_OUTCOMES)
    successes = (columns >> ranks[:, None]) & 1 == 1
    weights = (columns < 2 ** np.minimum(event_counts, MAX_ENUMERATED_EVENTS)[:, None]).astype(float)
    np.multiply.at(weights, event_actions, np.where(successes, probabilities[:, None], 1 - probabilities[:, None]))

    # Systematic sampling, given that some event succeeds: the events' shares of the samples are laid end to end
    # and wrapped around, so that each sample has a success and each event has its probability, up to rounding.
    is_sampled = event_counts > MAX_ENUMERATED_EVENTS
    sample_count = MAX_OUTCOMES - 1
    any_probabilities = -np.expm1(np.bincount(event_actions, np.log1p(-probabilities), action_count))
    shares = sample_count * probabilities / any_probabilities[event_actions]
    starts = shares.cumsum() - shares
    starts -= starts[first_events]
    rows = is_sampled[event_actions]
    successes[rows, 1:] = (np.arange(sample_count) + 0.5 - starts[rows, None]) % sample_count < shares[rows, None]
    weights[is_sampled, 1:] = any_probabilities[is_sampled, None] / sample_count
    return successes, weights


def _copy_actions(
    batch: ActionBatch, action_indices: IntArray, factors: IntArray, copy_indices: IntArray
) -> ActionBatch:
    """Return a copy, without a path, of each of `action_indices`; `factors[i]` goes to the copy `copy_indices[i]`."""
    existing_count = batch.existing_variable_count
    first_variables = batch.new_variable_offsets[action_indices]
    variable_counts = np.diff(batch.new_variable_offsets)[action_indices]
    new_variables = concatenate_ranges(first_variables, variable_counts)
    new_variable_offsets = compute_offsets(variable_counts)

    jacobian = batch.jacobian.take_factors(factors)
    shifts = np.repeat((new_variable_offsets[:-1] - first_variables)[copy_indices], jacobian.arities)
    jacobian = jacobian._replace(
        dims=np.concatenate([jacobian.dims[:existing_count], jacobian.dims[existing_count + new_variables]]),
        variable_indices=jacobian.variable_indices + shifts * (jacobian.variable_indices >= existing_count),
    )
    index_list = action_indices.tolist()
    errors = {copy: batch.errors[index] for copy, index in enumerate(index_list) if index in batch.errors}
    return replace(
        ActionBatch.create_empty(jacobian.dims, [batch.ids[index] for index in index_list], errors),
        jacobian=jacobian,
        factor_offsets=np.searchsorted(copy_indices, np.arange(len(index_list) + 1)),
        new_variable_offsets=new_variable_offsets,
        is_final=batch.is_final[new_variables],
        costs=batch.costs[action_indices],
        new_keys=None,
    )
