"""Dense operations on one front, for use in kernels.

A matrix is row-major, and is passed as a pointer and a stride: the number of entries from one row to the next.
A panel is [R₁ R₂], of shape (pivot_count, front_size), with R₁ upper triangular. Right-hand sides are columns.
"""

import numpy as np

from cbsp_ros.linalg.jit import (
    VECTOR_WIDTH,
    Pointer,
    add_scaled,
    bind_blas_routine,
    copy_scaled,
    create_microkernel,
    get_pointer,
    subroutine,
)

_TILE_ROWS = 4
_NARROW_TILE_ROWS = 6  # of a tile that is one vector wide
_TILE_COLUMNS = 3 * VECTOR_WIDTH
_multiply_full_tile = create_microkernel(_TILE_ROWS, 3, is_masked=False)
_multiply_three_vectors = create_microkernel(_TILE_ROWS, 3, is_masked=True)
_multiply_two_vectors = create_microkernel(_TILE_ROWS, 2, is_masked=True)
_multiply_one_vector = create_microkernel(_NARROW_TILE_ROWS, 1, is_masked=True)

_dgemm = bind_blas_routine("dgemm")
_NO_TRANSPOSE = ord("N")
_TRANSPOSE = ord("T")
_MIN_BLAS_COST = 200_000_000  # multiply-adds above which BLAS is faster, despite packing its operands
_BLAS_BAND_ROWS = 512  # rows in one BLAS call when only the upper triangle is needed

_L2_CACHE_ENTRIES = 120_000  # entries of an operand that stay in the L2 cache
_MAX_STRIP_ROWS = 96  # rows of a strip of B that stay in the L1 cache
_SMALL_BLOCK_ROWS = 12
_LARGE_BLOCK_ROWS = 48
_MIN_LARGE_PIVOT_COUNT = 100  # smaller panels are processed one tile of rows at a time
_REFLECTION_BLOCK_SIZE = 8  # Householder reflections that are applied together
_MIN_BLOCK_REFLECTION_ENTRIES = 500  # trailing entries above which a blocked update is faster


@subroutine
def fill_zeros(target: Pointer, count: int) -> None:
    """Set `count` entries to zero."""
    for i in range(count):
        target[i] = 0.0


@subroutine
def add_product(
    m: int,
    n: int,
    k: int,
    scale: float,
    a: Pointer,
    a_stride: int,
    a_step: int,
    b: Pointer,
    b_stride: int,
    c: Pointer,
    c_stride: int,
    upper_only: bool,
) -> None:
    """Compute C += scale A B, for A of shape (m, k), B of shape (k, n) and C of shape (m, n).

    A[i, p] is `a[i * a_stride + p * a_step]`, and one of those two increments must be 1, so A can be a transpose.
    If `upper_only`, the entries below the diagonal of C may or may not be updated.
    """
    if m * n * k > _MIN_BLAS_COST:
        band_rows = _BLAS_BAND_ROWS if upper_only else m
        a_form = _NO_TRANSPOSE if a_step == 1 else _TRANSPOSE
        lda = a_stride if a_step == 1 else a_step
        for i in range(0, m, band_rows):
            j = i if upper_only else 0
            rows = min(band_rows, m - i)
            a_band = get_pointer(a, i * a_stride)
            b_band = get_pointer(b, j)
            c_band = get_pointer(c, i * c_stride + j)
            _dgemm(_NO_TRANSPOSE, a_form, n - j, rows, k, scale, b_band, b_stride, a_band, lda, 1.0, c_band, c_stride)
        return
    while k > 0:  # each strip of B stays in the L1 cache while it is multiplied by all rows of A
        depth = min(k, _MAX_STRIP_ROWS)
        for j in range(0, n, _TILE_COLUMNS):
            width = n - j
            strip = get_pointer(b, j)
            end_row = min(m, j + _TILE_COLUMNS) if upper_only else m
            i = 0
            while i < end_row:
                rows = end_row - i
                left = get_pointer(a, i * a_stride)
                tile = get_pointer(c, i * c_stride + j)
                if width >= _TILE_COLUMNS:
                    _multiply_full_tile(rows, 0, depth, scale, left, a_stride, a_step, strip, b_stride, tile, c_stride)
                elif width > 2 * VECTOR_WIDTH:
                    lanes = width - 2 * VECTOR_WIDTH
                    _multiply_three_vectors(
                        rows, lanes, depth, scale, left, a_stride, a_step, strip, b_stride, tile, c_stride
                    )
                elif width > VECTOR_WIDTH:
                    lanes = width - VECTOR_WIDTH
                    _multiply_two_vectors(
                        rows, lanes, depth, scale, left, a_stride, a_step, strip, b_stride, tile, c_stride
                    )
                else:
                    _multiply_one_vector(
                        rows, width, depth, scale, left, a_stride, a_step, strip, b_stride, tile, c_stride
                    )
                i += _TILE_ROWS if width > VECTOR_WIDTH else _NARROW_TILE_ROWS
        k -= depth
        a = get_pointer(a, depth * a_step)
        b = get_pointer(b, depth * b_stride)


@subroutine
def add_quadratic_form(
    s: Pointer, n: int, x: Pointer, m: int, x_stride: int, workspace: Pointer, c: Pointer, c_stride: int
) -> None:
    """Compute the upper triangle of C += XᵀS X, for a symmetric S of shape (n, n) and X of shape (n, m).

    `workspace` has n m entries. Of a large S, little more than the upper triangle is read: with S = H + Hᵀ, the
    result is XᵀH X plus its transpose.
    """
    fill_zeros(workspace, n * m)
    if n < _LARGE_BLOCK_ROWS:
        add_product(n, m, n, 1.0, s, n, 1, x, x_stride, workspace, m, False)
    else:
        for i in range(0, n, _SMALL_BLOCK_ROWS):
            rows = min(_SMALL_BLOCK_ROWS, n - i)
            s_diagonal = get_pointer(s, i * n + i)
            s_right = get_pointer(s_diagonal, rows)
            x_block = get_pointer(x, i * x_stride)
            x_below = get_pointer(x_block, rows * x_stride)
            target = get_pointer(workspace, i * m)
            add_product(rows, m, rows, 0.5, s_diagonal, n, 1, x_block, x_stride, target, m, False)
            add_product(rows, m, n - i - rows, 1.0, s_right, n, 1, x_below, x_stride, target, m, False)
        add_product(m, m, n, 1.0, workspace, 1, m, x, x_stride, c, c_stride, True)
    add_product(m, m, n, 1.0, x, 1, x_stride, workspace, m, c, c_stride, True)


@subroutine
def _select_block_size(front_size: int) -> int:
    """Return how many rows of a triangle are processed one at a time between two matrix products."""
    return _SMALL_BLOCK_ROWS if front_size * front_size < 2 * _L2_CACHE_ENTRIES else _LARGE_BLOCK_ROWS


@subroutine
def factorize_panel(panel: Pointer, pivot_count: int, front_size: int, update: Pointer) -> int:
    """Replace the first rows of a symmetric matrix by those of its Cholesky factor, [R₁ R₂].

    R₂ᵀR₂ is subtracted from the upper triangle of `update`, which is the trailing square of the matrix.

    Returns:
        The number of positive pivots, which is `pivot_count` on success.
    """
    stride = front_size
    block_size = _TILE_ROWS if pivot_count < _MIN_LARGE_PIVOT_COUNT else _select_block_size(front_size)
    for start in range(0, pivot_count, block_size):
        end = min(start + block_size, pivot_count)
        if start:
            above = get_pointer(panel, start)
            block = get_pointer(above, start * stride)
            add_product(
                end - start, front_size - start, start, -1.0, above, 1, stride, above, stride, block, stride, False
            )
        for i in range(start, end):
            row = get_pointer(panel, i * stride + i)
            for k in range(start, i):
                add_scaled(-panel[k * stride + i], get_pointer(panel, k * stride + i), row, front_size - i)
            if not row[0] > 0:
                return i
            copy_scaled(1 / np.sqrt(row[0]), row, row, front_size - i)
            fill_zeros(get_pointer(panel, i * stride), i)
    update_size = front_size - pivot_count
    r2 = get_pointer(panel, pivot_count)
    add_product(update_size, update_size, pivot_count, -1.0, r2, 1, stride, r2, stride, update, update_size, True)
    return pivot_count


@subroutine
def solve_forward(panel: Pointer, pivot_count: int, front_size: int, x: Pointer, rhs_count: int) -> None:
    """Replace [X₁; X₂], of shape (front_size, rhs_count), by [Y; X₂ − R₂ᵀY] with Y = R₁⁻ᵀX₁."""
    stride = front_size
    if rhs_count <= VECTOR_WIDTH:
        block_size = _NARROW_TILE_ROWS
    else:
        block_size = _TILE_ROWS if pivot_count < _MIN_LARGE_PIVOT_COUNT else _select_block_size(front_size)
    for start in range(0, pivot_count, block_size):
        end = min(start + block_size, pivot_count)
        if start:
            above = get_pointer(panel, start)
            block = get_pointer(x, start * rhs_count)
            add_product(end - start, rhs_count, start, -1.0, above, 1, stride, x, rhs_count, block, rhs_count, False)
        for i in range(start, end):
            row = get_pointer(x, i * rhs_count)
            for k in range(start, i):
                add_scaled(-panel[k * stride + i], get_pointer(x, k * rhs_count), row, rhs_count)
            copy_scaled(1 / panel[i * stride + i], row, row, rhs_count)
    r2 = get_pointer(panel, pivot_count)
    x2 = get_pointer(x, pivot_count * rhs_count)
    separator_size = front_size - pivot_count
    add_product(separator_size, rhs_count, pivot_count, -1.0, r2, 1, stride, x, rhs_count, x2, rhs_count, False)


@subroutine
def solve_backward(
    panel: Pointer, pivot_count: int, front_size: int, stride: int, x: Pointer, rhs_count: int, x_stride: int
) -> None:
    """Replace [Y; X₂], of shape (front_size, rhs_count), by [R₁⁻¹(Y − R₂X₂); X₂]. `stride` is the panel's."""
    if rhs_count <= VECTOR_WIDTH:
        block_size = _NARROW_TILE_ROWS
    else:
        block_size = _TILE_ROWS if rhs_count * front_size < _L2_CACHE_ENTRIES else _LARGE_BLOCK_ROWS
    for start in range((pivot_count - 1) // block_size * block_size, -1, -block_size):
        end = min(start + block_size, pivot_count)
        right = get_pointer(panel, start * stride + end)
        solved = get_pointer(x, end * x_stride)
        block = get_pointer(x, start * x_stride)
        add_product(
            end - start, rhs_count, front_size - end, -1.0, right, stride, 1, solved, x_stride, block, x_stride, False
        )
        for i in range(end - 1, start - 1, -1):
            row = get_pointer(x, i * x_stride)
            for k in range(i + 1, end):
                add_scaled(-panel[i * stride + k], get_pointer(x, k * x_stride), row, rhs_count)
            copy_scaled(1 / panel[i * stride + i], row, row, rhs_count)


@subroutine
def complete_covariance(panel: Pointer, pivot_count: int, front_size: int, covariance: Pointer) -> None:
    """Fill a front's square `covariance`, given its trailing block, which is the covariance of the separator."""
    stride = front_size
    block_size = _select_block_size(front_size)
    for start in range((pivot_count - 1) // block_size * block_size, -1, -block_size):
        end = min(start + block_size, pivot_count)
        size = end - start
        rest = front_size - end
        r11 = get_pointer(panel, start * stride + start)
        r12 = get_pointer(r11, size)
        sigma11 = get_pointer(covariance, start * stride + start)
        sigma12 = get_pointer(sigma11, size)
        sigma21 = get_pointer(sigma11, size * stride)
        sigma22 = get_pointer(sigma21, size)
        for i in range(size):
            fill_zeros(get_pointer(sigma11, i * stride), front_size - start)

        # R Σ = R⁻ᵀ is lower triangular, so Σ₁₂ = −R₁₁⁻¹R₁₂Σ₂₂.
        add_product(size, rest, rest, -1.0, r12, stride, 1, sigma22, stride, sigma12, stride, False)
        solve_backward(r11, size, size, stride, sigma12, rest, stride)
        for j in range(size, front_size - start):
            for i in range(size):
                sigma11[j * stride + i] = sigma11[i * stride + j]

        # Σ₁₁ = R₁₁⁻¹(R₁₁⁻ᵀ − R₁₂Σ₂₁), from the last row up and by symmetry.
        add_product(size, size, rest, -1.0, r12, stride, 1, sigma21, stride, sigma11, stride, False)
        for i in range(size - 1, -1, -1):
            row = get_pointer(sigma11, i * stride)
            inverse_pivot = 1 / r11[i * stride + i]
            for k in range(i + 1, size):
                source = get_pointer(sigma11, k * stride + i + 1)
                add_scaled(-r11[i * stride + k], source, get_pointer(row, i + 1), size - i - 1)
            total = inverse_pivot + row[i]
            for k in range(i + 1, size):
                sigma11[k * stride + i] = row[k] = row[k] * inverse_pivot
                total -= r11[i * stride + k] * row[k]
            row[i] = total * inverse_pivot


@subroutine
def get_workspace_size(width: int) -> int:
    """Return the workspace entries that `triangularize_columns` needs for a matrix with `width` columns."""
    return (width + 2 * _REFLECTION_BLOCK_SIZE + 1) * _REFLECTION_BLOCK_SIZE


@subroutine
def _apply_reflections(
    v: Pointer, row_count: int, count: int, rest: int, stride: int, taus: Pointer, workspace: Pointer
) -> None:
    """Apply `count` reflections I − τ v vᵀ, stored below the diagonal at `v`, to the `rest` columns on their right."""
    saved_triangle = workspace
    gram = get_pointer(workspace, count * count)
    weights = get_pointer(workspace, 2 * count * count)
    trailing = get_pointer(v, count)
    for i in range(count):
        for j in range(i, count):
            saved_triangle[i * count + j] = v[i * stride + j]
            v[i * stride + j] = i == j
    fill_zeros(gram, count * (count + rest))  # and the weights, which follow it
    add_product(count, count, row_count, 1.0, v, 1, stride, v, stride, gram, count, False)
    add_product(count, rest, row_count, 1.0, v, 1, stride, trailing, stride, weights, rest, False)
    for i in range(count):
        row = get_pointer(weights, i * rest)
        for k in range(i):
            add_scaled(-gram[k * count + i], get_pointer(weights, k * rest), row, rest)
        copy_scaled(taus[i], row, row, rest)
    add_product(row_count, rest, count, -1.0, v, stride, 1, weights, rest, trailing, stride, False)
    for i in range(count):
        copy_scaled(1.0, get_pointer(saved_triangle, i * count + i), get_pointer(v, i * stride + i), count - i)


@subroutine
def triangularize_columns(
    matrix: Pointer, row_count: int, width: int, column_count: int, staircase: Pointer, workspace: Pointer
) -> None:
    """Make the first columns upper triangular by Householder QR. The entries below their diagonal become undefined.

    Row pivoting keeps rows of low weight accurate next to rows of high weight.

    Args:
        matrix: Of shape (row_count, width).
        column_count: The number of leading columns to triangularise.
        staircase: The staircase profile: column j is zero from row `staircase[j]` on.
        workspace: `get_workspace_size(width)` entries.
    """
    step_count = min(column_count, row_count)
    taus = workspace
    sums = get_pointer(workspace, _REFLECTION_BLOCK_SIZE)
    for start in range(0, step_count, _REFLECTION_BLOCK_SIZE):
        end = min(start + _REFLECTION_BLOCK_SIZE, step_count)
        block_rows = max(staircase[end - 1], end) - start
        # The columns from `eager_end` on receive all reflections of the block at once.
        eager_end = end if block_rows * (width - end) > _MIN_BLOCK_REFLECTION_ENTRIES else width
        for j in range(start, end):
            end_row = staircase[j]
            pivot_row = j
            squared_norm = 0.0
            for i in range(j, end_row):
                squared_norm += matrix[i * width + j] ** 2
                pivot_row = i if abs(matrix[i * width + j]) > abs(matrix[pivot_row * width + j]) else pivot_row
            row = get_pointer(matrix, j * width)
            if pivot_row != j:
                other_row = get_pointer(matrix, pivot_row * width)
                for k in range(start, width):
                    row[k], other_row[k] = other_row[k], row[k]
            taus[j - start] = 0.0
            if end_row <= j + 1 or squared_norm == 0:
                continue
            pivot = -np.sqrt(squared_norm) if row[j] > 0 else np.sqrt(squared_norm)
            tau = (pivot - row[j]) / pivot
            scale = 1 / (row[j] - pivot)
            row[j] = pivot
            taus[j - start] = tau
            v = get_pointer(matrix, (j + 1) * width + j)
            v_length = end_row - j - 1
            rest = eager_end - j - 1
            for i in range(v_length):
                v[i * width] *= scale
            copy_scaled(1.0, get_pointer(row, j + 1), sums, rest)
            add_product(1, rest, v_length, 1.0, v, 1, width, get_pointer(v, 1), width, sums, rest, False)
            add_scaled(-tau, sums, get_pointer(row, j + 1), rest)
            for i in range(v_length):
                if v[i * width] != 0:
                    add_scaled(-tau * v[i * width], sums, get_pointer(v, i * width + 1), rest)
        if eager_end < width:
            block = get_pointer(matrix, start * width + start)
            _apply_reflections(block, block_rows, end - start, width - end, width, taus, sums)
