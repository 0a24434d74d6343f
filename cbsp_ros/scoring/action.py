"""A candidate action, as the user defines it."""

from collections.abc import Iterable, Mapping

import gtsam
import numpy as np
from numpy.typing import ArrayLike

from cbsp_ros.errors import InvalidAction
from cbsp_ros.linalg.arrays import FloatArray

_EMPTY_GRAPH = gtsam.NonlinearFactorGraph()


class Action:
    """Factors that the robot could add, and the values of the new variables that they introduce.

    New variables are private to the action, so two actions may use the same new key.

    Args:
        id: The action's name in results and error messages.
        factors: A GTSAM factor, an iterable of factors or a factor graph.
        new_values: Linearisation point of the new variables.
        final: Keys of the new variables that the objective `final_pose` scores; by default, the new pose with the
            highest key.
        replaces: Factors of the graph that `factors` supersede, such as smart factors that get another observation.
            Each is paired with the first unused one of `factors` that has all its keys, preferably of the same type.

    Attributes:
        blocks: Whitened Jacobian blocks by key for an action made by `from_jacobians`, else None.
        new_keys: The new variables of such an action.

    Raises:
        InvalidAction: `factors`, `new_values` or `replaces` has the wrong type.
    """

    __slots__ = ("blocks", "factors", "final", "id", "new_keys", "new_values", "replaces")

    def __init__(
        self,
        id: str,
        factors: gtsam.NonlinearFactorGraph | gtsam.NonlinearFactor | Iterable[gtsam.NonlinearFactor],
        new_values: gtsam.Values | None = None,
        final: int | Iterable[int] | None = None,
        replaces: gtsam.NonlinearFactor | Iterable[gtsam.NonlinearFactor] | None = None,
    ) -> None:
        self.id = str(id)
        self.factors: gtsam.NonlinearFactorGraph = (
            factors if type(factors) is gtsam.NonlinearFactorGraph else build_factor_graph(self.id, factors)
        )
        if new_values is not None and not isinstance(new_values, gtsam.Values):
            raise InvalidAction(self.id, f"new_values must be gtsam.Values, got {type(new_values).__name__}")
        self.new_values = new_values
        self.final: list[int] | None = None
        if final is not None:
            self.final = list(final) if isinstance(final, Iterable) else [final]
        self.blocks: dict[int, FloatArray] | None = None
        self.new_keys: tuple[int, ...] = ()
        self.replaces: tuple[gtsam.NonlinearFactor, ...] = ()
        if replaces is not None:
            graph = build_factor_graph(self.id, replaces, "replaces")
            self.replaces = tuple(filter(None, map(graph.at, range(graph.size()))))

    @classmethod
    def from_jacobians(
        cls,
        id: str,
        jacobians: Mapping[int, ArrayLike],
        sigmas: ArrayLike = 1.0,
        new_keys: Iterable[int] = (),
        final: int | Iterable[int] | None = None,
    ) -> "Action":
        """Create the linear action z = Σ jacobians[key] x[key] + noise.

        Args:
            id: The action's name.
            jacobians: A block of shape (row_count, dim) for each key; a flat list is one row.
            sigmas: Standard deviation of the independent noise: one number, or one for each row.
            new_keys: The keys in `jacobians` that the action adds.
            final: As for `Action`; by default, the last of `new_keys`.

        Raises:
            InvalidAction: The shapes are inconsistent, or a sigma is not positive and finite.
        """
        action = cls(id, _EMPTY_GRAPH, final=final)
        try:
            blocks = {key: np.array(block, float, ndmin=2) for key, block in jacobians.items()}
            row_sigmas = np.array(sigmas, float).reshape(-1, 1)
        except (TypeError, ValueError, AttributeError) as error:
            raise InvalidAction(action.id, f"jacobians must map each key to a matrix of numbers: {error}") from None
        row_counts = {len(block) if block.ndim == 2 else -1 for block in blocks.values()}
        if len(row_counts) != 1 or -1 in row_counts or len(row_sigmas) not in {1, *row_counts}:
            raise InvalidAction(
                action.id,
                "jacobians must be matrices with the same number of rows, and sigmas one number or one for each row, "
                f"got the shapes {[block.shape for block in blocks.values()]} and {len(row_sigmas)} sigmas",
            )
        if not ((row_sigmas > 0) & (row_sigmas < np.inf)).all():
            raise InvalidAction(action.id, f"sigmas must be positive and finite, got {row_sigmas.ravel()}")
        action.blocks = {key: block / row_sigmas for key, block in blocks.items()}
        action.new_keys = tuple(new_keys)
        return action

    def __repr__(self) -> str:
        return f"Action({self.id!r})"


def build_factor_graph(
    action_id: str, factors: gtsam.NonlinearFactor | Iterable[gtsam.NonlinearFactor], parameter: str = "factors"
) -> gtsam.NonlinearFactorGraph:
    """Return a graph of `factors`, or raise an `InvalidAction` that names `action_id` and `parameter`."""
    graph = gtsam.NonlinearFactorGraph()
    for factor in factors if isinstance(factors, Iterable) else [factors]:
        if not isinstance(factor, gtsam.NonlinearFactor | gtsam.NonlinearFactorGraph):
            raise InvalidAction(action_id, f"{parameter} must be GTSAM nonlinear factors, got {type(factor).__name__}")
        graph.push_back(factor)
    return graph
