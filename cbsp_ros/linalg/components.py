"""Connected components, by union-find."""

import numpy as np
from numpy.typing import ArrayLike

from cbsp_ros.linalg.arrays import IntArray, as_int_array
from cbsp_ros.linalg.jit import kernel, subroutine


def label_components(vertex_count: int, sources: ArrayLike, targets: ArrayLike) -> IntArray:
    """Return for each vertex of an undirected graph the lowest vertex index in its connected component.

    Args:
        vertex_count: The number of vertices.
        sources: One vertex of each edge, of shape (edge_count,). Indices are not bounds-checked.
        targets: The other vertex of each edge.
    """
    vertices = as_int_array(np.column_stack([sources, targets]).ravel())
    return label_hypergraph_components(vertex_count, np.arange(0, len(vertices) + 1, 2), vertices)


@kernel
def label_hypergraph_components(vertex_count: int, offsets: IntArray, vertices: IntArray) -> IntArray:
    """Like `label_components`, where edge `i` connects all of `vertices[offsets[i]:offsets[i + 1]]`."""
    labels = np.arange(vertex_count)
    for edge in range(len(offsets) - 1):
        for index in range(offsets[edge] + 1, offsets[edge + 1]):
            first_root = find_root(labels, vertices[index - 1])
            second_root = find_root(labels, vertices[index])
            labels[max(first_root, second_root)] = min(first_root, second_root)
    for vertex in range(vertex_count):
        labels[vertex] = labels[labels[vertex]]
    return labels


@subroutine
def find_root(parents: IntArray, item: int) -> int:
    """Return the root of `item` in a union-find forest, whose roots are their own `parents`, and halve its path."""
    while parents[item] != item:
        parents[item] = parents[parents[item]]
        item = parents[item]
    return item
