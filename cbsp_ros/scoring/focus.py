"""The variables that a gain is about, with optional tolerances.

With a tolerance σ, the gain is about y = x_F + noise of that σ: ½ ln(|Σ_F + σ²| / |Σ⁺_F + σ²|). It equals the gain
about all variables minus the same action's gain given y, so errors far below σ contribute nothing.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from cbsp_ros.belief.belief import Belief
from cbsp_ros.errors import InvalidInput, format_key
from cbsp_ros.linalg.arrays import BoolArray, FloatArray
from cbsp_ros.linalg.block_jacobian import BlockJacobian
from cbsp_ros.linalg.null_space import eliminate_free_directions
from cbsp_ros.linalg.reduction import ReducedActions

MIN_SIGMA = 1e-100
MAX_SIGMA = 1e100
"""Between these, a standard deviation's square and inverse square are finite."""


@dataclass(frozen=True, eq=False)
class Focus:
    """A focus, resolved for one belief.

    Attributes:
        mask: Whether each variable is in the focus, of shape (variable_count,).
        priors: A prior on each of those variables with its tolerance as σ; None without tolerances.
    """

    mask: BoolArray
    priors: BlockJacobian | None = None

    @classmethod
    def from_keys(cls, belief: Belief, keys: Iterable[int] | None) -> "Focus | None":
        """Resolve a user's `focus` argument; return None if it covers all variables without tolerances.

        Args:
            belief: The belief that has these variables.
            keys: None, keys, or a mapping from key to tolerance: one σ, or one for each tangent axis.

        Raises:
            InvalidInput: `keys` is empty, or a tolerance is invalid.
            UnknownKey: A key is not in `belief`.
        """
        if keys is None:
            return None
        mask = belief.build_mask(keys if isinstance(keys, Iterable) else [keys])
        if not mask.any():
            raise InvalidInput("the focus is empty: name some keys, or pass None for all variables")
        if not isinstance(keys, Mapping):
            return None if mask.all() else cls(mask)
        indices = belief.key_index.get_indices(list(keys))
        sigmas = [_parse_tolerance(key, keys[key], dim) for key, dim in zip(keys, belief.dims[indices].tolist())]
        priors = BlockJacobian.create_identity(belief.dims, indices).scale_rows(1 / np.concatenate(sigmas))
        if belief.free_directions:
            counts = np.zeros_like(indices)
            reduced = ReducedActions(priors, counts, np.zeros(len(indices)), np.zeros(len(indices)), counts - 1)
            priors = eliminate_free_directions(reduced, belief.free_directions).rows
        return cls(mask, priors)

    def condition_belief(self, belief: Belief) -> Belief:
        """Return `belief` conditioned on the focus variables, exactly or to within their tolerances."""
        if self.priors is None:
            return belief.condition_on(self.mask)
        return belief.add_rows(self.priors)

    def condition_rows(self, rows: BlockJacobian) -> BlockJacobian:
        """Return the measurement `rows` that apply to the result of `condition_belief`."""
        return rows.clear_columns(self.mask) if self.priors is None else rows


def _parse_tolerance(key: int, tolerance: object, dim: int) -> FloatArray:
    try:
        sigmas = np.broadcast_to(np.asarray(tolerance, float), dim)
        if sigmas.min() > MIN_SIGMA and sigmas.max() < MAX_SIGMA:
            return sigmas
    except (TypeError, ValueError):
        pass
    raise InvalidInput(
        f"the tolerance of {format_key(key)} must be one finite number above 0, or {dim} of them, got {tolerance!r}"
    )
