"""An iSAM2 that stays usable after an invalid update."""

import math
import re
from collections.abc import Iterable

import gtsam
import numpy as np

from cbsp_ros.errors import InvalidInput, UnconstrainedVariable, UnknownKey, format_key

RANK_TOLERANCE = 1e-11
"""A pivot this small relative to its column's norm is rounding error, not information."""
GTSAM_ERRORS = (RuntimeError, ValueError, IndexError, TypeError)
_UNCONSTRAINED_HINT = "add a prior or another measurement of it in the same update"


class GuardedIsam:
    """iSAM2 with atomic updates and QR elimination, which accepts every well-posed graph.

    Attributes:
        isam: The underlying solver. It is replaced after an update fails inside it.
        graph: Every accepted factor. Read-only.
        values: The current estimate. Read-only.
    """

    def __init__(self, relinearize_threshold: float = 0.05) -> None:
        self._parameters = gtsam.ISAM2Params()
        self._parameters.setFactorization("QR")
        self._parameters.setRelinearizeThreshold(relinearize_threshold)
        self._parameters.relinearizeSkip = 1
        self.isam = gtsam.ISAM2(self._parameters)
        self.graph = gtsam.NonlinearFactorGraph()
        self.values = gtsam.Values()

    def update(
        self,
        factors: gtsam.NonlinearFactorGraph | Iterable[gtsam.NonlinearFactor] = (),
        new_values: gtsam.Values | None = None,
    ) -> None:
        """Add `factors` and the initial values of their new variables; with neither, run one more iteration.

        Raises:
            CbspError: If the update is invalid. The estimate is then unchanged.
        """
        if isinstance(factors, gtsam.NonlinearFactorGraph):
            factors = map(factors.at, range(factors.size()))
        new_factors = gtsam.NonlinearFactorGraph()
        for factor in factors:
            if factor is not None:
                new_factors.push_back(factor)
        new_values = gtsam.Values() if new_values is None else new_values
        _validate_update(new_factors, new_values, self.values)
        try:
            self.isam.update(new_factors, new_values)
            values = self.isam.calculateEstimate()
        except GTSAM_ERRORS as error:
            self.isam = gtsam.ISAM2(self._parameters)  # an ISAM2 is unusable after it has thrown
            self.isam.update(self.graph, self.values)
            raise InvalidInput(f"iSAM2 refused the update, which was undone: {_summarize_error(error)}") from error
        self.graph.push_back(new_factors)
        self.values = values


def _validate_update(factors: gtsam.NonlinearFactorGraph, new_values: gtsam.Values, old_values: gtsam.Values) -> None:
    new_keys = set(new_values.keys())
    factor_keys = set(factors.keyVector())
    for key in new_keys:
        if old_values.exists(key):
            raise InvalidInput(f"variable {format_key(key)} already has a value: new_values must hold only new keys")
        if key not in factor_keys:
            raise UnconstrainedVariable(key, _UNCONSTRAINED_HINT)
    old_keys = factor_keys - new_keys
    for key in old_keys:
        if not old_values.exists(key):
            raise UnknownKey(key)
    values = old_values.extract(list(old_keys))
    values.insert(new_values)
    linear_graph = gtsam.GaussianFactorGraph()
    for index in range(factors.size()):
        linear_graph.push_back(_linearize_factor(factors.at(index), values))
    if new_keys:
        _check_full_rank(linear_graph, new_keys, values.dims())


def _linearize_factor(factor: gtsam.NonlinearFactor, values: gtsam.Values) -> gtsam.GaussianFactor:
    try:
        linear_factor = factor.linearize(values)
        if linear_factor is None or math.isfinite(linear_factor.augmentedJacobian().sum()):
            return linear_factor
        reason = "its measurement, its noise or a value is not finite"
    except GTSAM_ERRORS as error:
        reason = _summarize_error(error)
    raise InvalidInput(f"the factor on {', '.join(map(format_key, factor.keys()))} cannot be used: {reason}")


def _check_full_rank(linear_graph: gtsam.GaussianFactorGraph, new_keys: set[int], dims: dict[int, int]) -> None:
    """Raise unless the new variables are determined given the old ones, which are determined already."""
    squared_column_norms = {key: np.zeros(dims[key]) for key in new_keys}
    for factor in filter(None, map(linear_graph.at, range(linear_graph.size()))):
        factor_norms = np.square(factor.augmentedJacobian()).sum(axis=0)
        offset = 0
        for key in factor.keys():  # noqa: SIM118 (a factor is not a mapping)
            if key in new_keys:
                squared_column_norms[key] += factor_norms[offset : offset + dims[key]]
            offset += dims[key]
    for key in dims.keys() - new_keys:
        linear_graph.add(key, np.eye(dims[key]), np.zeros(dims[key]), gtsam.noiseModel.Unit.Create(dims[key]))
    try:
        bayes_net = linear_graph.eliminateSequential(gtsam.Ordering.OrderingType.COLAMD, gtsam.EliminateQR)
    except RuntimeError as error:
        match = re.search(r"near variable\s+(\d+)", str(error))
        key = int(match[1]) if match and int(match[1]) in new_keys else min(new_keys)
        raise UnconstrainedVariable(key, _UNCONSTRAINED_HINT) from None
    for conditional in map(bayes_net.at, range(bayes_net.size())):
        key = conditional.firstFrontalKey()
        if key not in new_keys:
            continue
        if (np.square(conditional.R().diagonal()) <= RANK_TOLERANCE**2 * squared_column_norms[key]).any():
            raise UnconstrainedVariable(key, _UNCONSTRAINED_HINT)


def _summarize_error(error: Exception) -> str:
    """Return the first paragraph of a GTSAM error message on one line."""
    return " ".join(str(error).strip().split("\n\n")[0].split())
