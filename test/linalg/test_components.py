import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from cbsp_ros.linalg.components import label_components


@pytest.mark.parametrize("edge_count", [0, 1, 30, 60, 300])
def test_label_is_lowest_vertex_of_component(edge_count):
    vertex_count = 80
    sources, targets = np.random.default_rng(edge_count).integers(vertex_count, size=(2, edge_count))
    adjacency = sparse.coo_matrix((np.ones(edge_count), (sources, targets)), shape=(vertex_count, vertex_count))
    components = connected_components(adjacency, directed=False)[1]
    lowest_vertices = np.unique(components, return_index=True)[1]
    np.testing.assert_array_equal(label_components(vertex_count, sources, targets), lowest_vertices[components])
