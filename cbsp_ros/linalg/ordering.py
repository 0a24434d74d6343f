"""A fill-reducing elimination order, by approximate minimum fill on the factor graph.

The algorithm works on a quotient graph. An element is a factor, or the clique that eliminating a variable creates
from that variable's elements. Degrees are bounded as by Amestoy, Davis and Duff, and converted to a fill estimate as
by Rothberg and Eisenstat. Each round eliminates an independent set of variables with nearly minimal scores (multiple
elimination), so a chain gives a shallow tree and its sparse solves are short.

Leaves, such as the landmarks of visual SLAM, are eliminated first and all at once: updating a camera's long list of
elements after each of its landmarks would take quadratic time.
"""

import numpy as np

from cbsp_ros.linalg.arrays import IntArray
from cbsp_ros.linalg.components import find_root
from cbsp_ros.linalg.jit import get_pointer, resize_array, subroutine

_NOT_ABSORBED = -1
_ALWAYS_ELIGIBLE_SCORE = 18  # a variable whose score is at most this is eligible in every round
_SCORE_TOLERANCE_DIVISOR = 10  # other variables are eligible within a tenth of the minimum score
_HASH_MASK = 1023
# A variable is dense if it has more than _DENSE_BASE + _DENSE_SCALE * sqrt(variable_count) factors.
_DENSE_BASE = 100
_DENSE_SCALE = 10
# A variable is a leaf if each of its neighbours has at least this many factors, and this many times as many as it has.
_MIN_LEAF_NEIGHBOR_FACTORS = 64
_MIN_LEAF_NEIGHBOR_RATIO = 4


@subroutine
def transpose_pattern(column_count: int, offsets: IntArray, indices: IntArray) -> tuple[IntArray, IntArray]:
    """Convert a CSR pattern to CSC: return the offsets, with one extra entry, and the rows of each column."""
    column_offsets = np.zeros(column_count + 2, np.int64)
    for column in indices:
        column_offsets[column + 2] += 1
    for column in range(column_count):
        column_offsets[column + 2] += column_offsets[column + 1]
    rows = np.zeros(len(indices), np.int64)
    for row in range(len(offsets) - 1):
        for index in range(offsets[row], offsets[row + 1]):
            rows[column_offsets[indices[index] + 1]] = row
            column_offsets[indices[index] + 1] += 1
    return column_offsets, rows


@subroutine
def _is_leaf(
    variable: int, block_offsets: IntArray, variable_indices: IntArray, adjacency_offsets: IntArray, adjacency: IntArray
) -> bool:
    """Return whether `variable` has neighbours, and all of them have far more factors. No two leaves are adjacent."""
    start = adjacency_offsets[variable]
    end = adjacency_offsets[variable + 1]
    min_factor_count = max(_MIN_LEAF_NEIGHBOR_FACTORS, _MIN_LEAF_NEIGHBOR_RATIO * (end - start))
    has_neighbor = False
    for index in range(start, end):
        for block in range(block_offsets[adjacency[index]], block_offsets[adjacency[index] + 1]):
            neighbor = variable_indices[block]
            if neighbor != variable:
                if adjacency_offsets[neighbor + 1] - adjacency_offsets[neighbor] < min_factor_count:
                    return False
                has_neighbor = True
    return has_neighbor


@subroutine
def compute_ordering(
    dims: IntArray, block_offsets: IntArray, variable_indices: IntArray, given_order: IntArray, max_entry_count: int
) -> tuple[IntArray, IntArray, IntArray, IntArray, IntArray, int]:
    """Eliminate all variables symbolically. The first three arguments are those of a `BlockJacobian`.

    Unless it is empty, `given_order` is a permutation of the variables that replaces the choice by minimum fill.

    Returns:
        pivots: The pivot variables, in elimination order.
        representatives: A union-find forest over the variables that are eliminated together. Its roots are pivots.
        parents: By pivot variable, its parent in the elimination tree, or -1.
        pivot_counts: By pivot variable, the number of states that it eliminates.
        separator_sizes: By pivot variable, the number of states in its separator.
        entry_count: The number of entries of R. As soon as this is known to exceed `max_entry_count`, the
            elimination stops, and the other results are invalid.
    """
    variable_count = len(dims)
    factor_count = len(block_offsets) - 1

    # By element. Eliminating variable p creates element `factor_count + p`.
    element_count = factor_count + variable_count
    members = resize_array(variable_indices, len(variable_indices) + variable_count)
    member_total = len(variable_indices)
    member_starts = np.zeros(element_count, np.int64)
    member_ends = np.zeros(element_count, np.int64)
    element_sizes = np.zeros(element_count, np.int64)  # in states
    external_sizes = np.zeros(element_count, np.int64)  # the states that are not in the newest element
    absorbed_by = np.full(element_count, _NOT_ABSORBED)
    element_marks = np.zeros(element_count, np.int64)
    for factor in range(factor_count):
        member_starts[factor] = block_offsets[factor]
        member_ends[factor] = block_offsets[factor + 1]
        for block in range(block_offsets[factor], block_offsets[factor + 1]):
            element_sizes[factor] += dims[variable_indices[block]]

    # By variable.
    adjacency_offsets, adjacency = transpose_pattern(variable_count, block_offsets, variable_indices)
    adjacency_counts = np.zeros(variable_count, np.int64)
    weights = np.zeros(variable_count, np.int64)  # the states of a supervariable; 0 once eliminated or merged
    representatives = np.zeros(variable_count, np.int64)
    pivot_counts = np.zeros(variable_count, np.int64)
    degrees = np.zeros(variable_count, np.int64)
    scores = np.zeros(variable_count, np.int64)
    variable_marks = np.zeros(variable_count, np.int64)
    hashes = np.zeros(variable_count, np.int64)
    next_with_hash = np.full(variable_count, -1)
    next_with_score = np.full(variable_count, -1)
    previous_with_score = np.full(variable_count, -1)
    deferral_marks = np.zeros(variable_count, np.int64)  # 0 unless it is in `deferred`

    pivots = np.zeros(variable_count, np.int64)
    deferred = np.zeros(variable_count, np.int64)  # variables that enter the score buckets in the next round
    deferred_count = 0
    remaining_states = 0
    dense_pivot = -1
    step_count = 0
    for variable in range(variable_count):
        weights[variable] = dims[variable]
        representatives[variable] = variable
        adjacency_counts[variable] = adjacency_offsets[variable + 1] - adjacency_offsets[variable]
        remaining_states += dims[variable]
        deferral_marks[variable] = -1
        if adjacency_counts[variable] > _DENSE_BASE + _DENSE_SCALE * np.sqrt(variable_count):
            # Dense variables are eliminated together and last: updating them at each step would take quadratic time.
            dense_pivot = variable if dense_pivot < 0 else dense_pivot
            representatives[variable] = dense_pivot
            adjacency_counts[variable] = 0
            pivot_counts[dense_pivot] += dims[variable]
        elif _is_leaf(variable, block_offsets, variable_indices, adjacency_offsets, adjacency):
            pivots[step_count] = variable
            step_count += 1

    # Replace each leaf's factors by its element. `members` has room, since that element is no larger than they are.
    mark = 0
    entry_count = 0
    for step in range(step_count):
        pivot = pivots[step]
        new_element = factor_count + pivot
        mark += 1
        variable_marks[pivot] = mark
        member_starts[new_element] = member_total
        for index in range(adjacency_offsets[pivot], adjacency_offsets[pivot + 1]):
            absorbed_by[adjacency[index]] = pivot
            for block in range(block_offsets[adjacency[index]], block_offsets[adjacency[index] + 1]):
                variable = variable_indices[block]
                if variable_marks[variable] != mark:
                    variable_marks[variable] = mark
                    members[member_total] = variable
                    member_total += 1
                    element_sizes[new_element] += dims[variable]
        member_ends[new_element] = member_total
        pivot_counts[pivot] = dims[pivot]
        weights[pivot] = 0
        remaining_states -= dims[pivot]
        entry_count += dims[pivot] * (dims[pivot] + element_sizes[new_element])

    # Compute the initial degrees. The elements of leaves overlap so much that their members are counted exactly.
    for variable in range(variable_count):
        if pivot_counts[representatives[variable]]:  # a leaf, or dense
            continue
        elements = get_pointer(adjacency, adjacency_offsets[variable])
        kept_count = 0
        mark += 1
        variable_marks[variable] = mark
        for index in range(adjacency_counts[variable]):
            element = elements[index]
            if absorbed_by[element] == _NOT_ABSORBED:
                degrees[variable] += element_sizes[element] - dims[variable]
            else:
                element = factor_count + absorbed_by[element]
                if element_marks[element] == mark:
                    continue
                element_marks[element] = mark
                for member in range(member_starts[element], member_ends[element]):
                    degrees[variable] += dims[members[member]] * (variable_marks[members[member]] != mark)
                    variable_marks[members[member]] = mark
            elements[kept_count] = element
            kept_count += 1
        adjacency_counts[variable] = kept_count
        scores[variable] = degrees[variable]
        deferred[deferred_count] = variable
        deferred_count += 1
    score_buckets = np.full(remaining_states + 1, -1)
    hash_buckets = np.full(_HASH_MASK + 1, -1)
    last_bucket = len(score_buckets) - 1
    dense_states = pivot_counts[dense_pivot] if dense_pivot >= 0 else 0

    given_index = 0
    min_score = 0
    max_eligible_score = -1
    while remaining_states > dense_states:
        while min_score <= max_eligible_score and score_buckets[min_score] < 0:
            min_score += 1
        if min_score > max_eligible_score and not len(given_order):  # start a new round
            for index in range(deferred_count):
                variable = deferred[index]
                if weights[variable]:
                    scores[variable] = min(scores[variable], last_bucket)
                    next_with_score[variable] = score_buckets[scores[variable]]
                    previous_with_score[variable] = -1
                    deferral_marks[variable] = 0
                    if next_with_score[variable] >= 0:
                        previous_with_score[next_with_score[variable]] = variable
                    score_buckets[scores[variable]] = variable
                    min_score = min(min_score, scores[variable])
            deferred_count = 0
            while score_buckets[min_score] < 0:
                min_score += 1
            tolerated_score = min_score + min_score // _SCORE_TOLERANCE_DIVISOR
            max_eligible_score = min(max(tolerated_score, _ALWAYS_ELIGIBLE_SCORE), last_bucket)

        # Collect the pivot and its neighbours into a new element, which absorbs the pivot's elements.
        pivot = score_buckets[min_score]
        while len(given_order) and (pivot < 0 or pivot_counts[pivot]):  # skip the eliminated and the dense variables
            pivot = find_root(representatives, given_order[given_index])
            given_index += 1
        new_element = factor_count + pivot
        if member_total + variable_count > len(members):
            members = resize_array(members, member_total + variable_count)
        clique = get_pointer(members, member_total)
        clique[0] = pivot
        clique_length = 1
        separator_size = 0
        mark += 1
        variable_marks[pivot] = mark
        for index in range(adjacency_offsets[pivot], adjacency_offsets[pivot] + adjacency_counts[pivot]):
            element = adjacency[index]
            if absorbed_by[element] == _NOT_ABSORBED:
                absorbed_by[element] = pivot
                for member in range(member_starts[element], member_ends[element]):
                    variable = members[member]
                    if weights[variable] and variable_marks[variable] != mark:
                        clique[clique_length] = variable
                        clique_length += 1
                        variable_marks[variable] = mark
                        separator_size += weights[variable]
        pivot_counts[pivot] = weights[pivot]
        weights[pivot] = 0

        # Remove them from the score buckets, and compute the external size of each of their elements.
        for member in range(clique_length):
            variable = clique[member]
            if not deferral_marks[variable]:
                if previous_with_score[variable] >= 0:
                    next_with_score[previous_with_score[variable]] = next_with_score[variable]
                else:
                    score_buckets[scores[variable]] = next_with_score[variable]
                if next_with_score[variable] >= 0:
                    previous_with_score[next_with_score[variable]] = previous_with_score[variable]
                deferral_marks[variable] = mark
                deferred[deferred_count] = variable
                deferred_count += 1
            if member:
                start = adjacency_offsets[variable]
                for index in range(start, start + adjacency_counts[variable]):
                    element = adjacency[index]
                    size = external_sizes[element] if element_marks[element] == mark else element_sizes[element]
                    external_sizes[element] = size - weights[variable]
                    element_marks[element] = mark

        # Prune each neighbour's elements, then apply mass elimination and merge indistinguishable variables.
        for member in range(1, clique_length):
            variable = clique[member]
            if not adjacency_counts[variable]:
                continue
            elements = get_pointer(adjacency, adjacency_offsets[variable])
            kept_count = 0
            external_degree = 0
            element_hash = 0
            for index in range(adjacency_counts[variable]):
                element = elements[index]
                if absorbed_by[element] == _NOT_ABSORBED:
                    if external_sizes[element]:
                        elements[kept_count] = element
                        kept_count += 1
                        external_degree += external_sizes[element]
                        element_hash += element
                    else:
                        absorbed_by[element] = pivot
            elements[kept_count] = new_element
            adjacency_counts[variable] = kept_count + 1
            degrees[variable] = min(degrees[variable], external_degree)
            hashes[variable] = element_hash
            # Mass elimination of a variable that was deferred earlier in this round would deepen the tree.
            if not kept_count and deferral_marks[variable] == variable_marks[variable]:
                pivot_counts[pivot] += weights[variable]
                separator_size -= weights[variable]
                weights[variable] = 0
                representatives[variable] = pivot
                continue
            other = hash_buckets[element_hash & _HASH_MASK]
            while other >= 0:
                is_equal = hashes[other] == element_hash and adjacency_counts[other] == adjacency_counts[variable]
                if is_equal:
                    mark += 1
                    for index in range(kept_count):
                        element_marks[elements[index]] = mark
                    for index in range(kept_count):
                        is_equal = is_equal and element_marks[adjacency[adjacency_offsets[other] + index]] == mark
                if is_equal:
                    weights[other] += weights[variable]
                    weights[variable] = 0
                    representatives[variable] = other
                    break
                other = next_with_hash[other]
            if other < 0:
                next_with_hash[variable] = hash_buckets[element_hash & _HASH_MASK]
                hash_buckets[element_hash & _HASH_MASK] = variable

        # Store the new element, and update the degrees and scores of its members.
        remaining_states -= pivot_counts[pivot]
        member_starts[new_element] = member_total
        for member in range(1, clique_length):
            variable = clique[member]
            hash_buckets[hashes[variable] & _HASH_MASK] = -1
            if weights[variable]:
                members[member_total] = variable
                member_total += 1
                clique_degree = separator_size - weights[variable]  # these neighbours are adjacent, so add no fill
                degrees[variable] = min(degrees[variable] + clique_degree, remaining_states - weights[variable])
                scores[variable] = int(np.sqrt(max(degrees[variable] ** 2 - clique_degree**2, 0)))
        member_ends[new_element] = member_total
        element_sizes[new_element] = separator_size
        pivots[step_count] = pivot
        step_count += 1
        entry_count += pivot_counts[pivot] * (pivot_counts[pivot] + separator_size)
        min_entry_count = entry_count + separator_size * separator_size // 2
        if min_entry_count > max_entry_count:
            return pivots, representatives, absorbed_by, pivot_counts, element_sizes, min_entry_count

    if dense_pivot >= 0:
        for step in range(step_count):
            element = factor_count + pivots[step]
            if absorbed_by[element] == _NOT_ABSORBED and element_sizes[element]:
                absorbed_by[element] = dense_pivot
        pivots[step_count] = dense_pivot
        step_count += 1
    parents = absorbed_by[factor_count:]
    separator_sizes = element_sizes[factor_count:]
    return pivots[:step_count], representatives, parents, pivot_counts, separator_sizes, entry_count + dense_states**2
