"""Kernels for paths on a `Lattice`. Nodes are flat indices."""

import math
from typing import Annotated

import numpy as np

from cbsp_ros.linalg.arrays import BoolArray, BoolMatrix, FloatArray, FloatMatrix, IntArray
from cbsp_ros.linalg.jit import INITIAL_CAPACITY, kernel, resize_array, subroutine
from cbsp_ros.planning.routing.lattice import CellClearances, EdgeMasks, get_edge_bit

MAX_SHORTCUT_NODES = 40
"""The number of path nodes that one straight segment may replace."""
_MIN_SAMPLE_STEP = 0.25  # cells between two samples of a shortcut


@kernel
def run_dijkstra(
    cost_factors: FloatMatrix, edge_masks: EdgeMasks, sources: IntArray
) -> tuple[FloatArray, IntArray, IntArray]:
    """Find the cheapest 8-connected path from any of `sources` to every node.

    Args:
        cost_factors: (row_count, column_count). A step costs its length times the factor of the node that it enters.
            0 forbids a node, and is required on the border.
        edge_masks: The permitted steps from each node, as in `Lattice`.
        sources: The distinct start nodes.

    Returns:
        For each node: its path length in node spacings, infinite if it is unreachable; its predecessor, or -1; and the
        index in `sources` of its path's start, or -1.
    """
    column_count = cost_factors.shape[1]
    factors = cost_factors.ravel()
    masks = edge_masks.ravel()
    costs = np.full(factors.size, math.inf)
    lengths = np.full(factors.size, math.inf)
    predecessors = np.full(factors.size, -1)
    source_indices = np.full(factors.size, -1)
    heap_costs = np.zeros(len(sources) + INITIAL_CAPACITY)  # a binary heap that may hold outdated entries
    heap_nodes = np.empty(len(heap_costs), np.int64)
    heap_size = len(sources)
    for index in range(len(sources)):
        costs[sources[index]] = 0.0
        lengths[sources[index]] = 0.0
        source_indices[sources[index]] = index
        heap_nodes[index] = sources[index]

    while heap_size:
        if heap_size + 8 > len(heap_costs):
            heap_costs = resize_array(heap_costs, heap_size + 8)
            heap_nodes = resize_array(heap_nodes, heap_size + 8)
        while heap_size and heap_size + 8 <= len(heap_costs):
            node = heap_nodes[0]
            is_outdated = heap_costs[0] > costs[node]
            heap_size -= 1
            _remove_heap_root(heap_costs, heap_nodes, heap_size)
            if is_outdated:
                continue
            for row_step in range(-1, 2):
                for column_step in range(-1, 2):
                    neighbor = node + row_step * column_count + column_step
                    if not masks[node] & get_edge_bit(row_step, column_step) or factors[neighbor] == 0:
                        continue
                    step_length = math.sqrt(2.0) if row_step and column_step else 1.0
                    cost = costs[node] + step_length * factors[neighbor]
                    if cost < costs[neighbor]:
                        costs[neighbor] = cost
                        lengths[neighbor] = lengths[node] + step_length
                        predecessors[neighbor] = node
                        source_indices[neighbor] = source_indices[node]
                        _push_to_heap(heap_costs, heap_nodes, heap_size, cost, neighbor)
                        heap_size += 1
    return lengths, predecessors, source_indices


@subroutine
def _push_to_heap(costs: FloatArray, nodes: IntArray, size: int, cost: float, node: int) -> None:
    index = size
    while index and costs[(index - 1) >> 1] > cost:
        parent = (index - 1) >> 1
        costs[index] = costs[parent]
        nodes[index] = nodes[parent]
        index = parent
    costs[index] = cost
    nodes[index] = node


@subroutine
def _remove_heap_root(costs: FloatArray, nodes: IntArray, new_size: int) -> None:
    cost = costs[new_size]
    index = 0
    child = 1
    while child < new_size:
        child += costs[child + 1] < costs[child]
        if costs[child] >= cost:
            break
        costs[index] = costs[child]
        nodes[index] = nodes[child]
        index = child
        child = 2 * index + 1
    costs[index] = cost
    nodes[index] = nodes[new_size]


@kernel
def trace_path(predecessors: IntArray, end_node: int) -> IntArray:
    """Return the nodes of the path from a source of `run_dijkstra` to `end_node`."""
    node_count = 0
    node = end_node
    while node >= 0:
        node_count += 1
        node = predecessors[node]
    nodes = np.empty(node_count, np.int64)
    node = end_node
    for index in range(node_count - 1, -1, -1):
        nodes[index] = node
        node = predecessors[node]
    return nodes


@kernel
def shortcut_path(
    points: FloatMatrix, min_clearances: FloatArray, cell_clearances: CellClearances, is_traversable: BoolMatrix
) -> FloatArray:
    """Return the corners (k, 2) after the first of `points` (n, 2), with greedy straight shortcuts. Units are cells.

    Args:
        points: The start, then the path's nodes.
        min_clearances: (n,) a shortcut must keep the smallest of these among the points that it connects or replaces.
        cell_clearances: As in `Lattice`.
        is_traversable: The nodes whose blocks a shortcut may cross.
    """
    corners = np.empty((len(points), 2))
    corner_count = 0
    start = 0
    while start + 1 < len(points):
        x = points[start, 0]
        y = points[start, 1]
        end = start + 1
        min_clearance = min(min_clearances[start], min_clearances[end])
        while end + 1 < len(points) and end - start < MAX_SHORTCUT_NODES:
            dx = points[end + 1, 0] - x
            dy = points[end + 1, 1] - y
            min_clearance = min(min_clearance, min_clearances[end + 1])
            is_collinear = dx * (points[end, 1] - y) == dy * (points[end, 0] - x) and start > 0
            if not (is_collinear or _is_shortcut_clear(cell_clearances, is_traversable, x, y, dx, dy, min_clearance)):
                break
            end += 1
        corners[corner_count, 0] = points[end, 0]
        corners[corner_count, 1] = points[end, 1]
        corner_count += 1
        start = end
    return corners[:corner_count]


@subroutine
def _is_shortcut_clear(
    cell_clearances: np.ndarray, is_traversable: BoolArray, x: float, y: float, dx: float, dy: float, clearance: float
) -> bool:
    """Return whether a segment from (x, y) keeps `clearance`. Each step is as long as the clearance to spare."""
    stride = cell_clearances.shape[0] // is_traversable.shape[0]
    length = math.sqrt(dx * dx + dy * dy)
    distance = 0.0
    while distance < length:
        sample_x = x + dx * distance / length
        sample_y = y + dy * distance / length
        column = int(sample_x)
        row = int(sample_y)
        center_distance = math.sqrt((sample_x - column - 0.5) ** 2 + (sample_y - row - 0.5) ** 2)
        spare = cell_clearances[row, column] - center_distance - clearance
        if spare < _MIN_SAMPLE_STEP or not is_traversable[row // stride, column // stride]:
            return False
        distance += min(spare, stride)
    return True


@kernel
def connect_segments(segments: Annotated[FloatArray, 3], edge_masks: EdgeMasks) -> BoolArray:
    """Add to `edge_masks` the edges along `segments` (n, 2, 2), in node spacings, and return the nodes on them."""
    row_count, column_count = edge_masks.shape
    is_on_segment = np.zeros((row_count, column_count), np.bool_)
    for index in range(len(segments)):
        dx = segments[index, 1, 0] - segments[index, 0, 0]
        dy = segments[index, 1, 1] - segments[index, 0, 1]
        step_count = int(max(abs(dx), abs(dy))) + 1
        previous_row = -2
        previous_column = -2
        for step in range(step_count + 1):
            x = segments[index, 0, 0] + dx * step / step_count
            y = segments[index, 0, 1] + dy * step / step_count
            if not (1 <= x < column_count - 1 and 1 <= y < row_count - 1):
                continue
            row = int(y)
            column = int(x)
            is_on_segment[row, column] = True
            if max(abs(row - previous_row), abs(column - previous_column)) == 1:
                edge_masks[row, column] |= get_edge_bit(previous_row - row, previous_column - column)
                edge_masks[previous_row, previous_column] |= get_edge_bit(row - previous_row, column - previous_column)
            previous_row = row
            previous_column = column
    return is_on_segment
