import math

import numpy as np
import pytest
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import dijkstra

from cbsp_ros.planning.routing.grid_search import run_dijkstra


@pytest.mark.parametrize("source_count", [1, 1500])
def test_path_costs_match_scipy_dijkstra(source_count):
    rng = np.random.default_rng(0)
    cost_factors = np.pad(rng.uniform(1, 40, (70, 80)) * (rng.random((70, 80)) > 0.2), 1)
    edge_masks = (rng.integers(512, size=cost_factors.shape) | rng.integers(512, size=cost_factors.shape)) & ~16
    nodes = np.flatnonzero(cost_factors)
    edge_costs = csr_matrix((cost_factors.size, cost_factors.size))
    for bit, (row_step, column_step) in enumerate(np.array(list(np.ndindex(3, 3))) - 1):
        starts = nodes[edge_masks.ravel()[nodes] >> bit & 1 == 1]
        ends = starts + row_step * cost_factors.shape[1] + column_step
        costs = math.hypot(row_step, column_step) * cost_factors.ravel()[ends]
        edge_costs += csr_matrix((costs, (starts, ends)), edge_costs.shape)
    sources = nodes[2000 : 2000 + source_count]
    expected = dijkstra(edge_costs, indices=sources, min_only=True)

    lengths, predecessors, source_indices = run_dijkstra(cost_factors, edge_masks.astype(np.uint16), sources)
    assert (np.isfinite(lengths) == np.isfinite(expected)).all()
    reached = np.flatnonzero(predecessors >= 0)
    assert len(reached) > 2000
    previous = predecessors[reached]
    assert expected[reached] == pytest.approx(expected[previous] + edge_costs[previous, reached].A1)
    assert (source_indices[reached] == source_indices[previous]).all()
    assert (source_indices[sources] == np.arange(source_count)).all()
