"""Eliminate the new variables of each action, which leaves a few rows on the existing variables.

For rows [C D], with D on the new variables, an orthogonal Q gives Qᵀ[D C] = [T S; 0 B]. Then ln|DᵀD| = 2 ln|T|, and
|P| |DᵀP⁻¹D| / |DᵀD| = |I + B Σ Bᵀ|. A frontal QR eliminates one new variable at a time, so the cost of a path is
linear in its length. Many rows on one variable, such as a camera's observations, enter the front in chunks, which keeps
the front small and gives B a staircase profile.
"""

from typing import NamedTuple

import numpy as np

from cbsp_ros.linalg import dense
from cbsp_ros.linalg.arrays import BoolArray, FloatArray, IntArray
from cbsp_ros.linalg.block_jacobian import BlockJacobian
from cbsp_ros.linalg.jit import (
    INITIAL_CAPACITY,
    Pointer,
    copy_scaled,
    get_pointer,
    keep_alive,
    kernel,
    resize_array,
    subroutine,
)
from cbsp_ros.linalg.threads import CORE_COUNT, map_parallel

_MIN_RELATIVE_PIVOT = 1e-11  # of the variable's largest Jacobian entry; a smaller pivot is rounding noise
_MIN_PARALLEL_ENTRIES = 30_000
_MAX_PARALLEL_FACTORS = 50  # for each new variable; with more, joining the tasks' results takes longer than they save
_MAX_GROWTH = 16  # of the output buffer, beyond the size that is needed so far
_CHUNK_ROWS = 32  # no more factors enter the front once this many new rows, and as many as were carried, are in it
# A running product of pivots is converted to a logarithm when it leaves this range.
_MIN_PRODUCT = 1e-100
_MAX_PRODUCT = 1e100


class ReducedActions(NamedTuple):
    """The result of the elimination. Each array has the shape (action_count,).

    Attributes:
        rows: One factor for each action, on the existing variables: B, and below it the kept variables' rows of S.
        kept_row_counts: The number of those rows of S, which is the total dimension of the kept variables.
        other_log_determinants: ln|T| over the new variables that are not kept.
        kept_log_determinants: ln|T| over the kept variables.
        unconstrained_variables: The index of a new variable that the action leaves unconstrained, or -1.
    """

    rows: BlockJacobian
    kept_row_counts: IntArray
    other_log_determinants: FloatArray
    kept_log_determinants: FloatArray
    unconstrained_variables: IntArray


class _Outputs(NamedTuple):
    """The arrays, by action, that all tasks write to."""

    row_counts: IntArray
    arities: IntArray
    kept_row_counts: IntArray
    unconstrained_variables: IntArray
    other_log_determinants: FloatArray
    kept_log_determinants: FloatArray


class _Schedule(NamedTuple):
    """One action's steps. Each eliminates one new variable, except the last, which eliminates all kept variables.

    Attributes:
        variable_steps: By variable, the step that eliminates it. Valid for new variables only.
        last_factors: By step, the last factor that enters the front at it, or -1.
        previous_factors: By factor, the previous one that enters at the same step, or -1.
        variable_columns: By variable, its first column in the front, or -1 until it is assigned. The columns of
            existing variables are counted from the end of the new variables' columns.
    """

    variable_steps: IntArray
    last_factors: IntArray
    previous_factors: IntArray
    variable_columns: IntArray


def reduce_actions(
    jacobian: BlockJacobian,
    existing_variable_count: int,
    factor_offsets: IntArray,
    new_variable_offsets: IntArray,
    is_kept: BoolArray,
) -> ReducedActions:
    """Eliminate the new variables of each action. An action with an unconstrained variable gets no rows.

    Args:
        jacobian: The factors of all actions. The existing variables come first, then each action's new variables.
        existing_variable_count: The number of existing variables.
        factor_offsets: Each action's range of factors, of shape (action_count + 1,).
        new_variable_offsets: Each action's range of new variables, counted from the first new variable.
        is_kept: By new variable, whether it is eliminated last and its rows of S are returned.
    """
    action_count = len(factor_offsets) - 1
    row_counts, arities, kept_row_counts, unconstrained = np.zeros((4, action_count), np.int64)
    other_logs, kept_logs = np.zeros((2, action_count))
    outputs = _Outputs(row_counts, arities, kept_row_counts, unconstrained, other_logs, kept_logs)
    has_small_results = len(jacobian.row_counts) < _MAX_PARALLEL_FACTORS * new_variable_offsets[-1]
    task_count = CORE_COUNT if has_small_results and len(jacobian.entries) > _MIN_PARALLEL_ENTRIES else 1
    actions_per_task = -(-action_count // task_count)

    def reduce_task(task: int) -> tuple[IntArray, FloatArray]:
        start = min(task * actions_per_task, action_count)
        end = min(start + actions_per_task, action_count)
        return _reduce_action_range(
            jacobian, existing_variable_count, factor_offsets, new_variable_offsets, is_kept, start, end, outputs
        )

    results = map_parallel(reduce_task, range(task_count))
    variable_indices, entries = map(np.concatenate, zip(*results)) if task_count > 1 else results[0]
    dims = jacobian.dims[:existing_variable_count]
    rows = BlockJacobian.from_arrays(dims, row_counts, arities, variable_indices, entries)
    return ReducedActions(rows, kept_row_counts, other_logs, kept_logs, unconstrained)


@subroutine
def _order_new_variables(
    jacobian: BlockJacobian,
    existing_count: int,
    factor_range: tuple[int, int],
    variable_range: tuple[int, int],
    is_kept: BoolArray,
    variable_steps: IntArray,
) -> tuple[int, int]:
    """Write the `variable_steps` of one action: in order of last use, with the kept variables after all others.

    Returns:
        The number of variables that are not kept, and a variable that no factor involves, or -1.
    """
    unordered_count = variable_range[1] - variable_range[0]
    other_count = unordered_count
    for variable in range(variable_range[0], variable_range[1]):
        variable_steps[variable] = -1
        other_count -= is_kept[variable - existing_count]
    first_block = jacobian.block_offsets[factor_range[0]]
    end_block = jacobian.block_offsets[factor_range[1]]
    for is_kept_pass in (True, False):
        for block in range(end_block - 1, first_block - 1, -1):
            variable = jacobian.variable_indices[block]
            if (
                variable >= existing_count
                and variable_steps[variable] < 0
                and is_kept[variable - existing_count] == is_kept_pass
            ):
                unordered_count -= 1
                variable_steps[variable] = unordered_count
    for variable in range(variable_range[0], variable_range[1] if unordered_count else 0):
        if variable_steps[variable] < 0:
            return other_count, variable
    return other_count, -1


@subroutine
def _schedule_factors(
    jacobian: BlockJacobian,
    existing_count: int,
    factor_range: tuple[int, int],
    last_step: int,
    schedule: _Schedule,
    existing_variables: Pointer,
) -> tuple[int, int, int]:
    """Assign each factor to a step, and columns to the existing variables in order of first use.

    Returns:
        The number of variables written to `existing_variables`, their total dimension, and the action's row count.
    """
    dims, row_counts, block_offsets, variable_indices = jacobian[:4]
    arity = 0
    width = 0
    row_count = 0
    schedule.last_factors[: last_step + 1] = -1
    for factor in range(factor_range[0], factor_range[1]):
        step = last_step
        for block in range(block_offsets[factor], block_offsets[factor + 1]):
            variable = variable_indices[block]
            step = min(step, schedule.variable_steps[variable]) if variable >= existing_count else step
        schedule.previous_factors[factor] = schedule.last_factors[step]
        schedule.last_factors[step] = factor
        row_count += row_counts[factor]
    for step in range(last_step + 1):
        factor = schedule.last_factors[step]
        while factor >= 0:
            for block in range(block_offsets[factor], block_offsets[factor + 1]):
                variable = variable_indices[block]
                if variable < existing_count and schedule.variable_columns[variable] < 0:
                    schedule.variable_columns[variable] = width
                    existing_variables[arity] = variable
                    arity += 1
                    width += dims[variable]
            factor = schedule.previous_factors[factor]
    return arity, width, row_count


@subroutine
def _sum_log_pivots(front: Pointer, row_count: int, stride: int, start: int, count: int, max_entry: float) -> float:
    """Return the sum of the logarithms of `count` pivots from `start` on, or NaN if one is rounding noise."""
    total = 0.0
    product = 1.0
    for i in range(start, start + count):
        pivot = abs(front[i * stride + i]) if i < row_count else 0.0
        if not pivot > _MIN_RELATIVE_PIVOT * max_entry:
            return np.nan
        product *= pivot
        if not _MIN_PRODUCT < product < _MAX_PRODUCT:
            total += np.log(product)
            product = 1.0
    return total + np.log(product)


@kernel
def _reduce_action_range(
    jacobian: BlockJacobian,
    existing_count: int,
    factor_offsets: IntArray,
    new_variable_offsets: IntArray,
    is_kept: BoolArray,
    start_action: int,
    end_action: int,
    outputs: _Outputs,
) -> tuple[IntArray, FloatArray]:
    """Fill `outputs` for a range of actions, and return the variable indices and entries of their reduced rows."""
    dims, row_counts, block_offsets, variable_indices, entry_offsets, jacobian_entries, _ = jacobian
    capacity = len(variable_indices) + len(dims) + 1
    output_variables = np.empty(capacity, np.int64)
    output_entries = np.empty(INITIAL_CAPACITY)
    output_variable_count = 0
    output_entry_count = 0
    unconstrained = outputs.unconstrained_variables

    variable_steps = np.empty(len(dims), np.int64)
    last_factors = np.empty(capacity, np.int64)
    previous_factors = np.empty(len(row_counts), np.int64)
    columns = np.full(len(dims), -1)
    schedule = _Schedule(variable_steps, last_factors, previous_factors, columns)
    previous_columns = np.empty(len(dims), np.int64)  # of the new variables in the previous front, or -1
    active_variables = np.empty(capacity, np.int64)  # the new variables in the front, sorted by step
    max_entries = np.zeros(len(dims))
    staircase = np.empty(INITIAL_CAPACITY, np.int64)
    front = np.empty(INITIAL_CAPACITY)
    previous_front = np.empty(INITIAL_CAPACITY)
    reduced = np.empty(INITIAL_CAPACITY)  # the rows of B

    for action in range(start_action, end_action):
        factor_range = (factor_offsets[action], factor_offsets[action + 1])
        variable_range = (
            existing_count + new_variable_offsets[action],
            existing_count + new_variable_offsets[action + 1],
        )
        last_step, unconstrained[action] = _order_new_variables(
            jacobian, existing_count, factor_range, variable_range, is_kept, variable_steps
        )
        if unconstrained[action] >= 0:
            continue
        existing_variables = get_pointer(output_variables, output_variable_count)
        arity, width, total_rows = _schedule_factors(
            jacobian, existing_count, factor_range, last_step, schedule, existing_variables
        )
        if total_rows * width + dense.get_workspace_size(width) > len(reduced):
            reduced = resize_array(reduced, total_rows * width + dense.get_workspace_size(width))

        active_count = 0
        carried_rows = 0  # rows of the previous front that still involve new variables
        eliminated_width = 0  # leading rows and columns of the previous front that were eliminated
        previous_stride = 0
        new_width = 0
        existing_width = 0
        reduced_rows = 0
        step = 0
        chunk_start = last_factors[0]
        while step <= last_step:
            # The front's columns are the active new variables, then the existing variables that were used so far.
            previous_new_width = new_width
            previous_existing_width = existing_width
            row_count = carried_rows
            factor = chunk_start
            while factor >= 0 and row_count < 2 * carried_rows + _CHUNK_ROWS:
                row_count += row_counts[factor]
                for block in range(block_offsets[factor], block_offsets[factor + 1]):
                    variable = variable_indices[block]
                    if variable < existing_count:
                        existing_width = max(existing_width, columns[variable] + dims[variable])
                    elif columns[variable] < 0:  # insert it into the active variables
                        columns[variable] = 0
                        previous_columns[variable] = -1
                        index = active_count
                        while index and variable_steps[active_variables[index - 1]] > variable_steps[variable]:
                            active_variables[index] = active_variables[index - 1]
                            index -= 1
                        active_variables[index] = variable
                        active_count += 1
                factor = previous_factors[factor]
            chunk_end = factor
            new_width = 0
            for variable in active_variables[:active_count]:
                columns[variable] = new_width
                new_width += dims[variable]
            stride = new_width + existing_width
            front, previous_front = previous_front, front
            if row_count * stride + dense.get_workspace_size(stride) > len(front):
                front = resize_array(front, row_count * stride + dense.get_workspace_size(stride))
            dense.fill_zeros(get_pointer(front, 0), row_count * stride)

            # Assemble the carried rows, which are upper triangular, and then this step's factors.
            for i in range(carried_rows):
                source = get_pointer(previous_front, (eliminated_width + i) * previous_stride)
                target = get_pointer(front, i * stride)
                for variable in active_variables[:active_count]:
                    first_nonzero = max(eliminated_width + i - previous_columns[variable], 0)
                    for j in range(first_nonzero, dims[variable] if previous_columns[variable] >= 0 else 0):
                        target[columns[variable] + j] = source[previous_columns[variable] + j]
                source = get_pointer(source, previous_new_width)
                copy_scaled(1.0, source, get_pointer(target, new_width), previous_existing_width)
            row = carried_rows
            factor = chunk_start
            while factor != chunk_end:
                source = get_pointer(jacobian_entries, entry_offsets[factor])
                factor_width = (entry_offsets[factor + 1] - entry_offsets[factor]) // max(row_counts[factor], 1)
                for block in range(block_offsets[factor], block_offsets[factor + 1]):
                    variable = variable_indices[block]
                    column = columns[variable] + (new_width if variable < existing_count else 0)
                    target = get_pointer(front, row * stride + column)
                    max_entry = 0.0
                    for i in range(row_counts[factor]):
                        for j in range(dims[variable]):
                            target[i * stride + j] = source[i * factor_width + j]
                            max_entry = max(max_entry, abs(source[i * factor_width + j]))
                    max_entries[variable] = max(max_entries[variable], max_entry)
                    source = get_pointer(source, dims[variable])
                row += row_counts[factor]
                factor = previous_factors[factor]

            # Triangularise the new variables' columns. The rows below them involve no new variable, and join B.
            if max(new_width, width) > len(staircase):
                staircase = resize_array(staircase, max(new_width, width))
            staircase[:new_width] = row_count
            workspace = get_pointer(front, row_count * stride)
            dense.triangularize_columns(
                get_pointer(front, 0), row_count, stride, new_width, get_pointer(staircase, 0), workspace
            )
            for i in range(new_width, row_count):
                target = get_pointer(reduced, reduced_rows * width)
                copy_scaled(1.0, get_pointer(front, i * stride + new_width), target, existing_width)
                dense.fill_zeros(get_pointer(target, existing_width), width - existing_width)
                reduced_rows += 1

            # After the step's last chunk, remove its variables and their rows from the front.
            eliminated_count = 0 if chunk_end >= 0 else 1 if step < last_step else active_count
            eliminated_width = 0
            previous_stride = stride
            for variable in active_variables[:eliminated_count]:
                log_determinant = _sum_log_pivots(
                    get_pointer(front, 0), row_count, stride, eliminated_width, dims[variable], max_entries[variable]
                )
                if np.isnan(log_determinant):
                    unconstrained[action] = variable
                elif step < last_step:
                    outputs.other_log_determinants[action] += log_determinant
                else:
                    outputs.kept_log_determinants[action] += log_determinant
                eliminated_width += dims[variable]
            if unconstrained[action] >= 0:
                break
            carried_rows = min(row_count, new_width) - eliminated_width
            active_count -= eliminated_count
            for index in range(active_count):
                active_variables[index] = active_variables[index + eliminated_count]
                previous_columns[active_variables[index]] = columns[active_variables[index]]
            step += chunk_end < 0
            chunk_start = chunk_end if chunk_end >= 0 else last_factors[min(step, last_step)]

        for variable in output_variables[output_variable_count : output_variable_count + arity]:
            columns[variable] = -1
        if unconstrained[action] >= 0:
            continue
        if reduced_rows > width:  # replace a tall B by its triangular factor, which has the same BᵀB
            staircase[:width] = reduced_rows
            workspace = get_pointer(reduced, reduced_rows * width)
            dense.triangularize_columns(
                get_pointer(reduced, 0), reduced_rows, width, width, get_pointer(staircase, 0), workspace
            )
            reduced_rows = width
            for i in range(width):
                dense.fill_zeros(get_pointer(reduced, i * width), i)

        # Append B, and then the kept variables' rows of S, which the last front holds.
        entry_count = (reduced_rows + new_width) * width
        if output_entry_count + entry_count > len(output_entries):
            # Extrapolate the size, which saves copies. Pages that stay unused cost nothing.
            expected_count = (
                (output_entry_count + entry_count) * (end_action - start_action) // (action + 1 - start_action)
            )
            output_entries = resize_array(
                output_entries, min(expected_count, _MAX_GROWTH * (output_entry_count + entry_count))
            )
        target = get_pointer(output_entries, output_entry_count)
        copy_scaled(1.0, get_pointer(reduced, 0), target, reduced_rows * width)
        for i in range(new_width):
            source = get_pointer(front, i * previous_stride + new_width)
            copy_scaled(1.0, source, get_pointer(target, (reduced_rows + i) * width), width)
        outputs.row_counts[action] = reduced_rows + new_width
        outputs.arities[action] = arity
        outputs.kept_row_counts[action] = new_width
        output_variable_count += arity
        output_entry_count += entry_count
        keep_alive(front, previous_front, reduced, staircase)
    return output_variables[:output_variable_count], output_entries[:output_entry_count]
