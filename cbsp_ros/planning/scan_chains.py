"""The edges that a Karto-based SLAM system, such as slam_toolbox, adds for each new node.

A chain is a run of consecutive nodes within some radius of the new one, and a node is near-linked if the graph
connects it to the new one without leaving that radius. Besides the previous node, the new one is linked to:

- the nearest of the last `RUNNING_SCAN_COUNT` nodes;
- the nearest node of each long enough chain within `LINK_RANGE` that has a near-linked node;
- the nearest node of each long enough chain within `closure_range` that has none. This is a loop closure.

No link is longer than `LINK_RANGE`. With `use_scan_barycenter`, distances are between the scans' barycentres.
"""

import math

import numpy as np

from cbsp_ros.config import Config
from cbsp_ros.exchange.geometry import to_planar
from cbsp_ros.linalg.arrays import BoolArray, FloatArray, FloatMatrix, IntArray, IntMatrix
from cbsp_ros.linalg.jit import kernel, subroutine
from cbsp_ros.planning.grid import CellMatrix, Grid
from cbsp_ros.planning.routing.ray_casting import cast_ray

RUNNING_SCAN_COUNT = 10
"""slam_toolbox's `scan_buffer_size`."""
LINK_RANGE = 1.5
"""slam_toolbox's `link_scan_maximum_distance`, in metres."""
BARYCENTER_BEAM_COUNT = 180
"""With 36 beams, the noise in the barycentres predicts about 60% more links than slam_toolbox makes."""
MAX_LINKS_PER_NODE = 8


def compute_scan_barycenters(sensor_poses: FloatArray, grid: Grid | None, config: Config) -> FloatArray:
    """Return the mean x and y of the returns from each of `sensor_poses` (n, 7); its own position if it has none."""
    if grid is None or not config.use_scan_barycenter:
        return np.ascontiguousarray(sensor_poses[:, :2])
    beam_angles = ((np.arange(BARYCENTER_BEAM_COUNT) + 0.5) / BARYCENTER_BEAM_COUNT - 0.5) * config.field_of_view
    yaws = to_planar(sensor_poses)[:, 2] - grid.origin[2]
    max_range = config.sensor_range / grid.resolution
    return grid.to_map(_average_returns(grid.cells, grid.to_cells(sensor_poses), yaws, beam_angles, max_range, 0))


def link_scan_chains(
    old_points: FloatArray, old_edges: IntArray, new_points: FloatArray, path_offsets: IntArray, config: Config
) -> tuple[IntArray, IntArray, BoolArray]:
    """Add each path's nodes to the graph in turn, and return their links other than odometry if every match succeeds.

    Args:
        old_points: The barycentres of the graph's nodes, oldest first, of shape (old_count, 2).
        old_edges: Rows of `old_points`, of shape (edge_count, 2).
        new_points: The barycentres of all paths' nodes, of shape (new_count, 2). Each path follows the last old node.
        path_offsets: Each path's range of `new_points`.
        config: Gives `closure_range` and `closure_chain_length`.

    Returns:
        For each link: its source as a row of `new_points`, ascending; its target as a row of `old_points`, or as
        old_count plus a row of `new_points`; and whether it is a loop closure.
    """
    links = _link_paths(
        old_points,
        np.ascontiguousarray(old_edges),
        new_points,
        path_offsets,
        config.closure_range,
        config.closure_chain_length,
    )
    return links[:, 0], links[:, 1], links[:, 2] == 1


@kernel
def _average_returns(
    cells: CellMatrix, points: FloatMatrix, yaws: FloatArray, beam_angles: FloatArray, max_range: float, label: int
) -> FloatArray:
    barycenters = points.copy()
    no_labels = np.empty((0, 0), np.int32)
    for i in range(len(points)):
        sum_x = 0.0
        sum_y = 0.0
        return_count = 0
        for angle in beam_angles:
            dx = math.cos(yaws[i] + angle)
            dy = math.sin(yaws[i] + angle)
            distance, _ = cast_ray(cells, points[i, 0], points[i, 1], dx, dy, max_range, no_labels, label)
            if distance < math.inf:
                sum_x += distance * dx
                sum_y += distance * dy
                return_count += 1
        barycenters[i, 0] += sum_x / max(return_count, 1)
        barycenters[i, 1] += sum_y / max(return_count, 1)
    return barycenters


@subroutine
def _add_edge(heads: IntArray, arcs: IntArray, arc_count: int, first: int, second: int) -> int:
    """Prepend both directions to the adjacency lists, in which an arc is (neighbour, next arc); return the count."""
    arcs[arc_count, 0] = second
    arcs[arc_count, 1] = heads[first]
    heads[first] = arc_count
    arcs[arc_count + 1, 0] = first
    arcs[arc_count + 1, 1] = heads[second]
    heads[second] = arc_count + 1
    return arc_count + 2


@subroutine
def _mark_near_linked(
    heads: IntArray, arcs: IntArray, squared_distances: FloatArray, radius: float, node: int, stack: IntArray
) -> BoolArray:
    is_linked = np.zeros(node + 1, np.bool_)
    is_linked[node] = True
    stack[0] = node
    stack_size = 1
    while stack_size:
        stack_size -= 1
        arc = heads[stack[stack_size]]
        while arc >= 0:
            neighbor = arcs[arc, 0]
            if not is_linked[neighbor] and squared_distances[neighbor] < radius * radius:
                is_linked[neighbor] = True
                stack[stack_size] = neighbor
                stack_size += 1
            arc = arcs[arc, 1]
    return is_linked


@subroutine
def _find_nearest(squared_distances: FloatArray, start: int, end: int) -> int:
    nearest = start
    for node in range(start, end):
        if squared_distances[node] < squared_distances[nearest]:
            nearest = node
    return nearest


@subroutine
def _find_chain_targets(
    squared_distances: FloatArray,
    is_linked: BoolArray,
    radius: float,
    min_length: int,
    is_loop: bool,
    targets: IntArray,
) -> int:
    """Write the nearest node of each valid chain to `targets`, and return their number.

    A chain must end before the new node, which is the last of `is_linked`. A loop's starts after its last linked node.
    """
    target_count = 0
    start = 0
    has_linked_node = False
    for node in range(len(is_linked) - 1):
        if squared_distances[node] < radius * radius:
            has_linked_node |= is_linked[node]
            if is_loop and is_linked[node]:
                start = node + 1
            continue
        if node - start >= min_length and (is_loop or has_linked_node) and target_count < len(targets):
            targets[target_count] = _find_nearest(squared_distances, start, node)
            target_count += 1
        start = node + 1
        has_linked_node = False
    return target_count


@kernel
def _link_paths(
    old_points: FloatMatrix,
    old_edges: IntMatrix,
    new_points: FloatMatrix,
    path_offsets: IntArray,
    loop_range: float,
    min_chain_length: int,
) -> IntArray:
    """Return a row (source, target, is a loop closure) for each link."""
    old_count = len(old_points)
    capacity = old_count + len(new_points)
    old_heads = np.full(capacity, -1)
    heads = np.empty(capacity, np.int64)
    arcs = np.empty((2 * (len(old_edges) + (MAX_LINKS_PER_NODE + 1) * len(new_points)), 2), np.int64)
    old_arc_count = 0
    for edge in range(len(old_edges)):
        old_arc_count = _add_edge(old_heads, arcs, old_arc_count, old_edges[edge, 0], old_edges[edge, 1])
    squared_distances = np.empty(capacity)
    stack = np.empty(capacity, np.int64)
    targets = np.empty(MAX_LINKS_PER_NODE, np.int64)
    links = np.empty((MAX_LINKS_PER_NODE * len(new_points), 3), np.int64)
    link_count = 0
    for path in range(len(path_offsets) - 1):
        first_row = path_offsets[path]
        for node in range(old_count + path_offsets[path + 1] - first_row):
            heads[node] = old_heads[node]
        arc_count = old_arc_count
        for row in range(first_row, path_offsets[path + 1]):
            node = old_count + row - first_row
            x = new_points[row, 0]
            y = new_points[row, 1]
            for other in range(old_count):
                squared_distances[other] = (old_points[other, 0] - x) ** 2 + (old_points[other, 1] - y) ** 2
            for other in range(first_row, row):
                squared_distance = (new_points[other, 0] - x) ** 2 + (new_points[other, 1] - y) ** 2
                squared_distances[old_count + other - first_row] = squared_distance
            arc_count = _add_edge(heads, arcs, arc_count, node - 1, node)

            first_link = link_count
            for stage in range(3):  # the running scans, the near chains, the loop closures
                is_loop = stage == 2
                if stage == 0:
                    targets[0] = _find_nearest(squared_distances, max(node - RUNNING_SCAN_COUNT, 0), node)
                    target_count = int(targets[0] != node - 1)
                else:
                    radius = loop_range if is_loop else LINK_RANGE
                    is_linked = _mark_near_linked(heads, arcs, squared_distances, radius, node, stack)
                    target_count = _find_chain_targets(
                        squared_distances, is_linked, radius, min_chain_length, is_loop, targets
                    )
                for i in range(target_count):
                    target = targets[i] if targets[i] < old_count else targets[i] + first_row
                    is_new = link_count == first_link or links[first_link, 1] != target
                    is_near = squared_distances[targets[i]] < LINK_RANGE * LINK_RANGE
                    if is_new and is_near and link_count - first_link < MAX_LINKS_PER_NODE:
                        arc_count = _add_edge(heads, arcs, arc_count, targets[i], node)
                        links[link_count, 0] = row
                        links[link_count, 1] = target
                        links[link_count, 2] = is_loop
                        link_count += 1
    return links[:link_count]
