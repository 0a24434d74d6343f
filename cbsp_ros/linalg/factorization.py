"""Compute R from a Jacobian or an information matrix: by Cholesky where its measured error is small, else by QR."""

from typing import TYPE_CHECKING

import numpy as np

from cbsp_ros.linalg import multifrontal
from cbsp_ros.linalg.arrays import BoolArray, FloatArray, IntArray, compute_offsets
from cbsp_ros.linalg.block_jacobian import BlockJacobian
from cbsp_ros.linalg.error_estimate import estimate_factor_error
from cbsp_ros.linalg.memory import allocate_work_array
from cbsp_ros.linalg.square_root import SquareRootFactor
from cbsp_ros.linalg.tree import EliminationTree, analyze_pattern, run_subtree_tasks

if TYPE_CHECKING:
    from scipy.sparse import coo_matrix

MAX_CHOLESKY_ERROR = 5e-8
"""The largest estimated error at which a Cholesky factor is accepted. A gain's error is at most about half, in nats."""

# If A is rank-deficient, some pivots are rounding noise and the estimated error of QR is of the order of 1.
_RANK_CHECK_ERROR = 1e-4
_SINGULAR_ERROR = 1e-2
_NULL_PIVOT_RATIO = 1e3  # a relative pivot within this factor of the smallest one counts as zero
_MIN_ROUNDING_MULTIPLE = 20  # of ε, for a small matrix
_EPSILON = float(np.finfo(float).eps)


class SingularMatrix(ArithmeticError):
    """The matrix is singular.

    Attributes:
        variable_index: A variable on which a null vector is not zero.
    """

    def __init__(self, variable_index: int) -> None:
        super().__init__(variable_index)
        self.variable_index = variable_index


def factorize_jacobian(jacobian: BlockJacobian, tree: EliminationTree | None = None) -> SquareRootFactor:
    """Return R for Λ = AᵀA.

    Args:
        jacobian: A. Its hard rows are softened.
        tree: The tree for the pattern of A, if it is available.

    Raises:
        SingularMatrix: A does not have full column rank.
        LimitExceeded: R would be too large.
    """
    jacobian = jacobian.soften_hard_rows()
    tree = tree or analyze_pattern(jacobian)
    return factorize_by_cholesky(jacobian, tree) or factorize_by_qr(jacobian, tree)


def factorize_by_cholesky(jacobian: BlockJacobian, tree: EliminationTree) -> SquareRootFactor | None:
    """Return R for a Jacobian without hard rows, or None if Cholesky fails or is inaccurate."""
    entries = allocate_work_array(tree.panel_offsets[-1])
    factor = SquareRootFactor(jacobian.dims, tree, entries, is_well_conditioned=True)
    failed_position = _run_cholesky(factor, jacobian, is_prefilled=False)
    return factor if failed_position < 0 and estimate_factor_error(factor, jacobian) < MAX_CHOLESKY_ERROR else None


def factorize_by_qr(jacobian: BlockJacobian, tree: EliminationTree) -> SquareRootFactor:
    """Return R for a Jacobian without hard rows, or raise `SingularMatrix`."""
    factor = _run_qr(jacobian, tree, allocate_work_array(tree.panel_offsets[-1]))
    if not estimate_factor_error(factor, jacobian) < _RANK_CHECK_ERROR:
        _check_rank(jacobian, factor)
    return factor


def add_unary_factors(tree: EliminationTree, factor_count: int, variables: IntArray) -> EliminationTree:
    """Return the tree of a Jacobian with `factor_count` factors after one is appended on each of `variables`."""
    order = np.argsort(tree.variable_nodes[variables])
    nodes = tree.variable_nodes[variables[order]]
    return tree._replace(
        factor_offsets=tree.factor_offsets + np.searchsorted(nodes, np.arange(len(tree.factor_offsets))),
        factor_indices=np.insert(tree.factor_indices, tree.factor_offsets[nodes], factor_count + order),
    )


def fix_variables(
    jacobian: BlockJacobian, is_fixed: BoolArray, tree: EliminationTree | None = None
) -> tuple[BlockJacobian, EliminationTree | None]:
    """Condition on some variables: clear their columns, and append a unit prior on each.

    Args:
        jacobian: A.
        is_fixed: The variables to condition on, of shape (variable_count,).
        tree: The tree for the pattern of A, if it is available.

    Returns:
        The new Jacobian, and its tree if `tree` was given.
    """
    variables = np.flatnonzero(is_fixed)
    if tree:
        tree = add_unary_factors(tree, len(jacobian.row_counts), variables)
    priors = BlockJacobian.create_identity(jacobian.dims, variables)
    return BlockJacobian.concatenate(jacobian.dims, [jacobian.clear_columns(is_fixed), priors]), tree


def factorize_information(dims: IntArray, information: "FloatArray | coo_matrix") -> SquareRootFactor:
    """Return R for an information matrix, by Cholesky.

    Args:
        dims: The number of states of each variable.
        information: The symmetric Λ: a dense array, or a COO matrix without duplicate entries.

    Raises:
        SingularMatrix: Λ is singular or indefinite.
    """
    if isinstance(information, np.ndarray):
        tree = _build_dense_tree(dims)
        entries = np.triu(information).ravel()
    else:
        tree = _build_sparse_tree(dims, information)
        entries = np.zeros(tree.panel_offsets[-1])
        _scatter_upper_triangle(SquareRootFactor(dims, tree, entries), information)
    factor = SquareRootFactor(dims, tree._replace(factor_offsets=np.zeros_like(tree.factor_offsets)), entries)
    diagonal = entries[factor.row_layout.entry_starts]
    failed_position = _run_cholesky(factor, BlockJacobian.from_arrays(dims), is_prefilled=True)
    if failed_position < 0:
        # Rounding leaves the squared pivot of a singular matrix at about ± ε n times its diagonal entry.
        relative_pivots = factor.get_pivots() ** 2 / diagonal
        if not relative_pivots.min() > _EPSILON * max(factor.size, _MIN_ROUNDING_MULTIPLE):
            failed_position = int(relative_pivots.argmin())
    if failed_position >= 0:
        raise SingularMatrix(_find_variable(factor, failed_position))
    return factor


def wrap_dense_triangle(dims: IntArray, triangle: FloatArray) -> SquareRootFactor:
    """Return a dense upper triangular matrix, of shape (sum(dims), sum(dims)), as R."""
    return SquareRootFactor(dims, _build_dense_tree(dims), np.ascontiguousarray(triangle).ravel())


def _build_dense_tree(dims: IntArray) -> EliminationTree:
    """Return the tree with a single front."""
    return analyze_pattern(BlockJacobian.from_arrays(dims, [0], [len(dims)], np.arange(len(dims))))


def _build_sparse_tree(dims: IntArray, information: "coo_matrix") -> EliminationTree:
    """Return the tree for a pattern with one binary factor for each pair of coupled variables."""
    state_variables = np.repeat(np.arange(len(dims)), dims)
    row_variables = state_variables[information.row]
    column_variables = state_variables[information.col]
    pair_codes = np.unique((row_variables * len(dims) + column_variables)[row_variables < column_variables])
    pairs = np.column_stack(np.divmod(pair_codes, len(dims)))
    return analyze_pattern(BlockJacobian.from_arrays(dims, np.zeros(len(pairs)), np.full(len(pairs), 2), pairs.ravel()))


def _scatter_upper_triangle(factor: SquareRootFactor, information: "coo_matrix") -> None:
    """Copy the upper triangle of a sparse matrix, in elimination order, into the panels."""
    tree = factor.tree
    rows = factor.state_positions[information.row]
    columns = factor.state_positions[information.col]
    is_upper = rows <= columns
    rows = rows[is_upper]
    columns = columns[is_upper]
    nodes = np.arange(len(tree.parents))
    # The code of a (node, state) pair ascends along `front_states`, so one search locates all entries.
    front_codes = np.repeat(nodes, np.diff(tree.front_offsets)) * factor.size + tree.front_states
    entry_codes = np.repeat(nodes, np.diff(tree.state_offsets))[rows] * factor.size + columns
    front_indices = np.searchsorted(front_codes, entry_codes)
    entry_starts, column_starts, _ = factor.row_layout
    factor.entries[entry_starts[rows] + front_indices - column_starts[rows]] = information.data[is_upper]


def _run_cholesky(factor: SquareRootFactor, jacobian: BlockJacobian, is_prefilled: bool) -> int:
    """Fill the entries of `factor`, and return the position of a state whose pivot is not positive, or -1."""
    tree = factor.tree
    stack = allocate_work_array(tree.update_offsets[-1])

    def factorize_task(task: int) -> int:
        return multifrontal.factorize_cholesky(tree, jacobian, task, factor.entries, stack, is_prefilled)

    failed_positions = run_subtree_tasks(tree, factorize_task, bottom_up=True)
    return next((position for position in failed_positions if position >= 0), -1)


def _run_qr(jacobian: BlockJacobian, tree: EliminationTree, entries: FloatArray) -> SquareRootFactor:
    stack = allocate_work_array(tree.update_offsets[-1])
    update_row_counts = np.zeros_like(tree.parents)

    def factorize_task(task: int) -> None:
        multifrontal.factorize_qr(tree, jacobian, task, entries, stack, update_row_counts)

    run_subtree_tasks(tree, factorize_task, bottom_up=True)
    return SquareRootFactor(jacobian.dims, tree, entries)


def _check_rank(jacobian: BlockJacobian, factor: SquareRootFactor) -> None:
    """Raise `SingularMatrix` unless A is only badly scaled. The check normalises the rows, which preserves the rank."""
    norms = jacobian.compute_row_norms()
    normalized = jacobian.scale_rows(1 / np.where(norms > 0, norms, 1))
    normalized_factor = _run_qr(normalized, factor.tree, np.empty_like(factor.entries))
    if estimate_factor_error(normalized_factor, normalized) < _SINGULAR_ERROR and factor.get_pivots().all():
        return
    squared_norms = normalized.compute_squared_column_norms(factor.tree.variable_positions)
    relative_pivots = normalized_factor.get_pivots() / np.sqrt(np.maximum(squared_norms, np.finfo(float).tiny))
    first_null_position = int(np.argmax(relative_pivots <= _NULL_PIVOT_RATIO * relative_pivots.min()))
    raise SingularMatrix(_find_variable(factor, first_null_position))


def _find_variable(factor: SquareRootFactor, position: int) -> int:
    """Return the index of the variable whose state is at `position` in elimination order."""
    state = np.argmax(factor.state_positions == position)
    return int(np.searchsorted(compute_offsets(factor.dims), state, "right")) - 1
