"""A Gaussian belief over keyed variables."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, override

import gtsam
import numpy as np
from numpy.typing import ArrayLike

from cbsp_ros import limits
from cbsp_ros.belief.dissection import analyze_with_dissection
from cbsp_ros.belief.keys import LANDMARK_SYMBOL, KeyArray, KeyIndex, has_symbol
from cbsp_ros.belief.linearization import (
    SparsityPattern,
    VariableLayout,
    extract_keyed_jacobian,
    run_on_pool_thread,
    start_linearization,
)
from cbsp_ros.errors import InvalidInput, UnconstrainedVariable, UnknownKey
from cbsp_ros.linalg.arrays import BoolArray, FloatArray, IntArray, compute_offsets, concatenate_ranges
from cbsp_ros.linalg.block_jacobian import BlockJacobian
from cbsp_ros.linalg.factorization import (
    SingularMatrix,
    add_unary_factors,
    factorize_by_cholesky,
    factorize_by_qr,
    factorize_information,
    factorize_jacobian,
    fix_variables,
    wrap_dense_triangle,
)
from cbsp_ros.linalg.null_space import add_free_direction_priors, find_free_directions
from cbsp_ros.linalg.square_root import SquareRootFactor
from cbsp_ros.linalg.tree import EliminationTree, SpeculativeAnalysis

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

LOG_2_PI_E = float(np.log(2 * np.pi * np.e))

_MAX_SOLVE_ENTRIES = 2_000_000  # of the columns of Σ that `joint_marginal` computes at once
_MIN_CONSERVATIVE_VARIANCE = 1e-100
_MIN_FREE_PROJECTION = 1e-20  # a smaller entry of the projector on the free directions is rounding error


class Belief:
    """A Gaussian over all variables, stored as the square-root information factor R with Λ = RᵀR and Σ = Λ⁻¹.

    Create one with a `from_...` method. It is a snapshot: later changes to its inputs do not affect it. Scalar states
    are numbered variable by variable in the order of `keys`. Each variable uses GTSAM's tangent space, in the body
    frame: (x, y, yaw) for a `Pose2`, and rotation before translation for a `Pose3`, in metres and radians.

    A direction of one variable that no factor constrains, such as the depth of a landmark that was seen once, is free.
    `variances`, `marginals`, `joint_marginal` and `entropy` are infinite there. `factor`, `jacobian`, `square_root` and
    `covariance_times` include an arbitrary prior on it, which changes nothing about the other directions.

    Attributes:
        keys: The key of each variable, of shape (variable_count,).
        dims: The tangent dimension of each variable, of shape (variable_count,).
        size: The number of scalar states.
        state_offsets: Each variable's range of states, of shape (variable_count + 1,).
        key_index: The lookup from keys to variable indices.
        values: The linearisation point, or None if the belief was not created from GTSAM values.
        free_directions: A unary factor with orthonormal rows for each variable that has any; None if none has.
        is_dense: Whether Σ itself is stored.
    """

    free_directions: BlockJacobian | None = None
    is_dense = False

    def __init__(self, keys: KeyArray, dims: IntArray, values: gtsam.Values | None = None) -> None:
        self.keys = keys
        self.dims = dims
        self.values = values
        self.state_offsets = compute_offsets(dims)
        self.size = int(self.state_offsets[-1])
        self.key_index = KeyIndex(keys)
        self._jacobian: BlockJacobian | None = None
        self._last_conditional: tuple[bytes, Belief] | None = None

    @classmethod
    def from_isam2(cls, isam: gtsam.ISAM2, current_key: int | None = None) -> "Belief":
        """Like `from_graph`, for iSAM2's factors at its current estimate, which its linearisation point lags behind."""
        return cls._from_gtsam(isam.getFactorsUnsafe(), isam.calculateEstimate, current_key)

    @classmethod
    def from_graph(
        cls, graph: gtsam.NonlinearFactorGraph, values: gtsam.Values, current_key: int | None = None
    ) -> "Belief":
        """Linearise a factor graph and factorise it.

        Args:
            graph: Any GTSAM factors.
            values: The linearisation point. Values that no factor involves are left out of the belief.
            current_key: The robot's pose; by default the pose with the highest key whose symbol is not `l`.

        Raises:
            UnknownKey: A factor's variable has no value, or `current_key` is not in the graph.
            UnconstrainedVariable: Several variables can move together, as in a connected component with no anchor.
            InvalidInput: The graph is empty or too large, or a factor is not finite.
        """
        if not isinstance(graph, gtsam.NonlinearFactorGraph) or not isinstance(values, gtsam.Values):
            raise InvalidInput(
                "graph must be a gtsam.NonlinearFactorGraph and values a gtsam.Values, "
                f"got {type(graph).__name__} and {type(values).__name__}"
            )
        return cls._from_gtsam(graph, lambda: gtsam.Values(values), current_key)

    @classmethod
    def _from_gtsam(
        cls, graph: gtsam.NonlinearFactorGraph, copy_values: Callable[[], gtsam.Values], current_key: int | None
    ) -> "Belief":
        """Run the symbolic analysis while GTSAM linearises, since linearisation seldom changes the pattern."""

        def read_values() -> tuple[gtsam.Values, VariableLayout]:
            values = copy_values()
            return values, VariableLayout.from_values(values)

        values, layout = run_on_pool_thread(graph, read_values)
        expected_pattern = SparsityPattern.from_graph(graph, layout).drop_unused_variables()
        linearization = start_linearization(graph, values)
        analysis = SpeculativeAnalysis(expected_pattern)
        keys, jacobian = extract_keyed_jacobian(linearization.get_result(), layout)
        tree = analysis.get_tree(jacobian)
        return cls.from_jacobian(keys, jacobian, values, current_key, tree and analyze_with_dissection(jacobian, tree))

    @classmethod
    def from_jacobian(
        cls,
        keys: KeyArray,
        jacobian: BlockJacobian,
        values: gtsam.Values | None = None,
        current_key: int | None = None,
        tree: EliminationTree | None = None,
    ) -> "Belief":
        """Factorise a whitened Jacobian, whose arrays are not validated.

        Args:
            keys: The key of each variable of `jacobian`.
            jacobian: A, with Λ = AᵀA.
            values: The linearisation point.
            current_key: The robot's pose.
            tree: The elimination tree for the pattern of `jacobian`, if it is available.

        Raises:
            UnconstrainedVariable: A has a null vector that is not a free direction of one variable, or A is zero.
        """
        if not len(keys):
            raise InvalidInput("the graph is empty: add a variable and a prior on it")
        belief = cls(keys, jacobian.dims, values)
        if current_key is not None:
            belief.current_index = int(belief.key_index.get_indices([current_key])[0])
        try:
            belief._factorize(jacobian.soften_hard_rows(), tree or analyze_with_dissection(jacobian))
        except SingularMatrix as error:
            raise _create_unconstrained_error(keys, jacobian, error.variable_index) from None
        return belief

    def _factorize(self, jacobian: BlockJacobian, tree: EliminationTree) -> None:
        """Set `factor` and `jacobian`. Free directions are searched for only if Cholesky fails."""
        factor = factorize_by_cholesky(jacobian, tree)
        if factor is None:
            free_directions = find_free_directions(jacobian)
            if 0 < free_directions.row_counts.sum() < self.size:
                self.free_directions = free_directions
                tree = add_unary_factors(tree, len(jacobian.row_counts), free_directions.variable_indices)
                jacobian = add_free_direction_priors(jacobian, free_directions)
                factor = factorize_by_cholesky(jacobian, tree)
        self._jacobian = jacobian
        self.factor = factor or factorize_by_qr(jacobian, tree)

    @classmethod
    def from_information(
        cls, information: Any, keys: Iterable[int] | None = None, dims: Iterable[int] | None = None
    ) -> "Belief":
        """Factorise an information matrix.

        Args:
            information: The symmetric positive definite Λ, dense or SciPy sparse, of shape (size, size).
            keys: The key of each variable; by default 0, 1, 2 and so on.
            dims: The dimension of each variable; by default 1.

        Raises:
            UnconstrainedVariable: Λ is singular or indefinite.
            InvalidInput: Λ is not square, finite and symmetric, or `keys` and `dims` do not match it.
        """
        from cbsp_ros.belief import matrices  # imports scipy.sparse, which is slow

        information = matrices.validate_symmetric_matrix(information, "information matrix")
        belief = cls(*matrices.resolve_variables(information.shape[0], keys, dims))
        try:
            belief.factor = factorize_information(belief.dims, information)
        except SingularMatrix as error:
            hint = "the information matrix is singular or indefinite there; add a prior"
            raise UnconstrainedVariable(int(belief.keys[error.variable_index]), hint) from None
        return belief

    @classmethod
    def from_covariance(
        cls, covariance: Any, keys: Iterable[int] | None = None, dims: Iterable[int] | None = None
    ) -> "Belief":
        """Store a covariance as a dense matrix.

        Args:
            covariance: The symmetric Σ, of shape (size, size). It may be numerically singular.
            keys: The key of each variable; by default 0, 1, 2 and so on.
            dims: The dimension of each variable; by default 1.

        Raises:
            InvalidInput: Σ is not square, finite and positive semidefinite, or `keys` and `dims` do not match it.
        """
        from cbsp_ros.belief import matrices  # imports scipy.sparse, which is slow

        covariance = matrices.validate_symmetric_matrix(covariance, "covariance")
        if not isinstance(covariance, np.ndarray):
            limits.check_limit("rows in the covariance", covariance.shape[0], limits.MAX_DENSE_STATES)
            covariance = covariance.toarray()
        key_array, dim_array = matrices.resolve_variables(len(covariance), keys, dims)
        return _CovarianceBelief(key_array, dim_array, covariance, matrices.compute_covariance_root(covariance))

    @cached_property
    def factor(self) -> SquareRootFactor:
        """R, in the form that kernels use."""
        return factorize_jacobian(self.jacobian)

    @property
    def jacobian(self) -> BlockJacobian:
        """A Jacobian A with Λ = AᵀA."""
        return self._jacobian or self.factor.to_jacobian()

    @cached_property
    def current_index(self) -> int:
        """The index of the robot's pose: `current_key`, else the default of `find_newest_pose`."""
        pose_keys = [] if self.values is None else get_pose_keys(self.values)
        indices = self.key_index.find_indices(np.array(pose_keys, np.uint64))
        return find_newest_pose(self.keys, indices[indices >= 0])

    @cached_property
    def free_mask(self) -> BoolArray:
        """Whether each variable has a free direction."""
        mask = np.zeros(len(self.keys), bool)
        if self.free_directions:
            mask[self.free_directions.variable_indices] = True
        return mask

    @cached_property
    def _covariance_band(self) -> FloatArray:
        """The factor's `covariance_band` in the limit of no prior on the free directions."""
        if not self.free_directions:
            return self.factor.covariance_band
        band = self.factor.covariance_band.copy()
        for index, variable in enumerate(self.free_directions.variable_indices.tolist()):
            directions = self.free_directions.get_factor_matrix(index)
            projector = directions.T @ directions
            rows, columns = np.nonzero(np.abs(np.triu(projector)) > _MIN_FREE_PROJECTION)
            position = self.factor.tree.variable_positions[variable]
            band[position + rows, columns - rows] = np.inf * projector[rows, columns]
        return band

    @cached_property
    def conservative(self) -> "Belief":
        """The belief without correlations, Σ_c = diag(n Σ_ii) over all n scalar states."""
        identity = BlockJacobian.create_identity(self.dims, np.arange(len(self.dims)))
        variances = self.variances()
        if self.free_directions:
            variances = self.factor.covariance_band[self.factor.state_positions, 0]
        weights = 1 / np.sqrt(np.maximum(self.size * variances, _MIN_CONSERVATIVE_VARIANCE))
        current_key = int(self.keys[self.current_index])
        return Belief.from_jacobian(self.keys, identity.scale_rows(weights), current_key=current_key)

    def build_mask(self, keys: Iterable[int]) -> BoolArray:
        """Return for each variable whether it is in `keys`, or raise `UnknownKey`."""
        mask = np.zeros(len(self.keys), bool)
        mask[self.key_index.get_indices(keys)] = True
        return mask

    def get_state_indices(self, keys: Iterable[int]) -> IntArray:
        """Return the indices of the scalar states of `keys`, in that order, or raise `UnknownKey`."""
        indices = self.key_index.get_indices(keys)
        return concatenate_ranges(self.state_offsets[indices], self.dims[indices])

    def square_root(self) -> tuple["csr_matrix", IntArray]:
        """Return the upper triangular R, of shape (size, size), and `ordering` with RᵀR = Λ[ordering][:, ordering]."""
        return self.factor.to_sparse_matrix(), np.argsort(self.factor.state_positions)

    def entropy(self, keys: Iterable[int] | None = None) -> float:
        """Return the differential entropy, in nats, of the marginal over `keys`, or by default of all variables."""
        mask = np.ones(len(self.keys), bool) if keys is None else self.build_mask(keys)
        if self.free_mask[mask].any():
            return np.inf
        # |Σ_keys| = |Λ_others| / |Λ|, which needs no inverse.
        others = 0.0 if mask.all() else self.condition_on(mask).compute_half_log_determinant()
        return others - self.compute_half_log_determinant() + int(self.dims[mask].sum()) * LOG_2_PI_E / 2

    def compute_half_log_determinant(self) -> float:
        """Return ½ ln|Λ|, which includes the priors on free directions."""
        return float(np.log(self.factor.get_pivots()).sum())

    def variances(self) -> FloatArray:
        """Return the diagonal of Σ, of shape (size,)."""
        return self._covariance_band[self.factor.state_positions, 0]

    def marginals(self) -> Mapping[int, FloatArray]:
        """Return each variable's covariance, of shape (dim, dim), by key. An unknown key raises `UnknownKey`."""
        marginals = Marginals()
        for dim in np.flatnonzero(np.bincount(self.dims)):
            variables = np.flatnonzero(self.dims == dim)
            axes = np.arange(dim)
            band_rows = self.factor.tree.variable_positions[variables, None, None] + np.minimum.outer(axes, axes)
            band_columns = abs(axes[:, None] - axes)
            marginals.update(zip(self.keys[variables].tolist(), self._covariance_band[band_rows, band_columns]))
        return marginals

    def joint_marginal(self, keys: Iterable[int]) -> FloatArray:
        """Return the joint covariance of some variables, with its blocks in the order of `keys`.

        Raises:
            UnknownKey: A key is not in the belief.
            LimitExceeded: The result would have more than `limits.MAX_DENSE_STATES` rows.
        """
        states = self.get_state_indices(keys)
        positions = self.factor.state_positions[states]
        limits.check_limit("states in a joint marginal", len(positions), limits.MAX_DENSE_STATES)
        batches = np.array_split(positions, 1 + len(positions) * self.size // _MAX_SOLVE_ENTRIES)
        joint = np.concatenate([self.factor.compute_covariance_columns(batch)[positions] for batch in batches], axis=1)
        variables = np.searchsorted(self.state_offsets, states, "right") - 1
        if self.free_mask[variables].any():
            rows, columns = np.nonzero(variables[:, None] == variables)
            band_rows = np.minimum(positions[rows], positions[columns])
            joint[rows, columns] = self._covariance_band[band_rows, abs(positions[rows] - positions[columns])]
        return (joint + joint.T) / 2

    def covariance_times(self, matrix: ArrayLike) -> FloatArray:
        """Return Σ `matrix`, for a `matrix` of shape (size,) or (size, column_count)."""
        matrix = np.asarray(matrix, float)
        vectors = np.empty((self.size, matrix.size // self.size))
        vectors[self.factor.state_positions] = matrix.reshape(self.size, -1)
        return self.factor.solve_in_place(vectors)[self.factor.state_positions].reshape(matrix.shape)

    def add_rows(self, rows: BlockJacobian) -> "Belief":
        """Return the belief given whitened `rows` on its variables. They must be zero on the free directions."""
        if not rows.entries.size:
            return self
        jacobian = BlockJacobian.concatenate(self.dims, [self.jacobian, rows])
        posterior = Belief.from_jacobian(self.keys, jacobian, self.values)
        posterior.free_directions = self.free_directions
        if "current_index" in vars(self):
            posterior.current_index = self.current_index
        return posterior

    def condition_on(self, mask: BoolArray) -> "Belief":
        """Return the belief conditioned on the variables in `mask`, whose own covariance becomes I.

        The most recent result is cached.
        """
        if not self._last_conditional or self._last_conditional[0] != mask.tobytes():
            jacobian, tree = fix_variables(self.jacobian, mask, self.factor.tree if self._jacobian else None)
            self._last_conditional = mask.tobytes(), Belief.from_jacobian(self.keys, jacobian, tree=tree)
        return self._last_conditional[1]


class _CovarianceBelief(Belief):
    """A belief that stores Σ = U Uᵀ, and computes R = U⁻¹ only on demand."""

    is_dense = True

    def __init__(self, keys: KeyArray, dims: IntArray, covariance: FloatArray, covariance_root: FloatArray) -> None:
        super().__init__(keys, dims)
        self._covariance = covariance
        self._covariance_root = covariance_root

    @cached_property
    @override
    def factor(self) -> SquareRootFactor:
        from scipy.linalg.lapack import dtrtri

        return wrap_dense_triangle(self.dims, dtrtri(self._covariance_root)[0])

    @override
    def variances(self) -> FloatArray:
        return self._covariance.diagonal().copy()

    @override
    def marginals(self) -> Mapping[int, FloatArray]:
        slices = map(slice, self.state_offsets[:-1], self.state_offsets[1:])
        return Marginals(zip(self.keys.tolist(), (self._covariance[states, states].copy() for states in slices)))

    @override
    def joint_marginal(self, keys: Iterable[int]) -> FloatArray:
        states = self.get_state_indices(keys)
        return self._covariance[np.ix_(states, states)]

    @override
    def covariance_times(self, matrix: ArrayLike) -> FloatArray:
        return self._covariance @ np.asarray(matrix, float)


class Marginals(dict[int, FloatArray]):
    """Covariance blocks by key. A missing key raises `UnknownKey`."""

    def __missing__(self, key: int) -> FloatArray:
        raise UnknownKey(key)


def get_pose_keys(values: gtsam.Values) -> list[int]:
    """Return the keys of all `Pose2` and `Pose3` values, ascending."""
    return sorted(gtsam.utilities.allPose2s(values).keys() + gtsam.utilities.allPose3s(values).keys())


def find_newest_pose(keys: KeyArray, pose_indices: IntArray) -> int:
    """Return the last of `pose_indices` into `keys` that is not a landmark, else the last one, else the last index."""
    robot_indices = pose_indices[~has_symbol(keys[pose_indices], LANDMARK_SYMBOL)]
    return int(next((indices[-1] for indices in (robot_indices, pose_indices) if indices.size), len(keys) - 1))


def _create_unconstrained_error(keys: KeyArray, jacobian: BlockJacobian, variable_index: int) -> UnconstrainedVariable:
    labels = jacobian.label_components()
    component_mask = labels == labels[variable_index]
    variables_with_priors = jacobian.variable_indices[jacobian.block_offsets[:-1][jacobian.arities == 1]]
    component_size = component_mask.sum()
    if component_mask[variables_with_priors].any() or component_size == 1:
        hint = "add a prior or another observation of it"
    else:
        hint = f"its connected component, of {component_size} variables, has no anchor; add a prior on one of them"
    return UnconstrainedVariable(int(keys[variable_index]), hint)
