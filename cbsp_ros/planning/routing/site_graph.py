"""Approximate path lengths between many positions, from one search of the grid."""

import math
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from cbsp_ros.linalg.arrays import FloatArray, FloatMatrix, IntArray
from cbsp_ros.linalg.jit import kernel
from cbsp_ros.planning.grid import OCCUPIED, Grid
from cbsp_ros.planning.routing.grid_router import GridRouter
from cbsp_ros.planning.routing.lattice import get_edge_bit
from cbsp_ros.planning.routing.ray_casting import has_line_of_sight
from cbsp_ros.planning.routing.roadmap import RoadmapRouter
from cbsp_ros.planning.routing.traversability import OCCUPIED_COST

MIN_TILE_SIZE = 2.0
"""Metres along the side of a tile that has one site."""
TILE_COUNT = 250
"""The number of tiles whose area equals the reachable area, if that makes them larger than `MIN_TILE_SIZE`."""
SHORTCUT_TILES = 3.0
"""The distance in tiles within which two sites in line of sight are connected directly."""
ENTRY_SITES = 10
"""The number of nearest sites to which a path from any other position may lead in a straight line."""
BARRIER_LENGTH = 30.0
"""Metres added to an edge over driven ground that the map shows as occupied."""
UNREACHABLE_LENGTH = 1e6
"""Metres that stand for no path, so that sums and differences of lengths stay finite."""
_MIN_EDGE_LENGTH = 1e-6  # SciPy reads a length of 0 as no edge


class SiteGraph:
    """The path lengths to some stops, on a sparse graph of sites.

    The sites are the stops and one node in each tile. Two are connected if their Voronoi regions on the lattice touch,
    or if a short straight line joins them. Without a grid, the roadmap gives the lengths.

    Args:
        router: The paths from the robot.
        stops: (n, 3) reachable map positions.
        has_straight_entries: Whether a path from any position may begin at any site in sight. If not, it begins at the
            nearest one, which adds up to a tile's size.

    Attributes:
        distances: (n, n) the symmetric metres of path between the stops.
    """

    def __init__(
        self, router: GridRouter | RoadmapRouter, stops: FloatArray, has_straight_entries: bool = False
    ) -> None:
        self._has_straight_entries = has_straight_entries
        self._router = router
        self._stops = stops
        if isinstance(router, GridRouter):
            self._search_sites(router)
        distances = self.compute_distances_from(stops)
        self.distances = np.minimum(distances, distances.T)

    def compute_distances_from(self, points: FloatArray) -> FloatArray:
        """Return the metres of path from each of `points` (m, 3 or more) to each stop, of shape (m, n)."""
        router = self._router
        if isinstance(router, GridRouter):
            nodes = self._find_nodes(router, points)
            distances = self._node_lengths[nodes, None] + self._site_distances[self._node_sites[nodes]]
            if self._has_straight_entries:
                distances = np.minimum(distances, self._compute_straight_entries(router.lattice.get_positions(nodes)))
        else:
            distances = np.array([router.compute_distances_to_nearest(self._stops, point[None]) for point in points])
        return np.ascontiguousarray(np.minimum(distances, UNREACHABLE_LENGTH))

    def _compute_straight_entries(self, positions: FloatArray) -> FloatArray:
        """Return the metres from `positions` (m, 2) to each stop through a nearby site in line of sight."""
        lengths, sites = self._site_tree.query(positions, range(1, min(ENTRY_SITES, self._site_tree.n) + 1))
        starts = positions.repeat(sites.shape[1], axis=0)
        is_clear = has_line_of_sight(self._obstacles, starts, self._site_tree.data[sites.ravel()])
        lengths[~is_clear.reshape(sites.shape)] = math.inf
        return np.asarray((lengths[:, :, None] + self._site_distances[sites]).min(axis=1))

    def _search_sites(self, router: GridRouter) -> None:
        lattice = router.lattice
        traversability = router.traversability
        node_count = np.isfinite(router.path_lengths).sum()
        tile_size = max(MIN_TILE_SIZE / lattice.spacing, math.sqrt(node_count / TILE_COUNT))
        tile_nodes = router.select_tile_nodes(math.ceil(tile_size))
        stop_nodes = self._find_nodes(router, self._stops)
        sites = np.union1d(tile_nodes, stop_nodes)
        self._node_lengths, _, self._node_sites = router.search_from_nodes(sites)
        lengths = _connect_regions(
            self._node_sites,
            self._node_lengths,
            traversability.cost_factors,
            traversability.edge_masks,
            len(sites),
            lattice.spacing,
        )

        positions = lattice.get_positions(sites)
        max_length = SHORTCUT_TILES * tile_size * lattice.spacing
        self._site_tree = KDTree(positions)
        first, second = self._site_tree.query_pairs(max_length, output_type="ndarray").T
        self._obstacles = Grid(
            ~traversability.is_traversable * np.int8(OCCUPIED), lattice.spacing, lattice.blocks.origin
        )
        is_clear = has_line_of_sight(self._obstacles, positions[first], positions[second])
        first = first[is_clear]
        second = second[is_clear]
        lengths[first, second] = np.linalg.norm(positions[first] - positions[second], axis=1)
        first, second = np.nonzero(np.isfinite(lengths))
        graph = csr_matrix((lengths[first, second] + _MIN_EDGE_LENGTH, (first, second)), lengths.shape)
        self._site_distances = dijkstra(graph, directed=False, indices=np.searchsorted(sites, stop_nodes)).T

    @staticmethod
    def _find_nodes(router: GridRouter, points: FloatArray) -> IntArray:
        """Return the node at which a path to each point ends; if there is none, that nearest the robot."""
        nodes = router.lattice.find_nearest_nodes(points)
        for index in np.flatnonzero(np.isinf(router.path_lengths[nodes])):
            nodes[index] = router.find_goal_node(points[index]) or router.path_lengths.argmin()
        return nodes


@kernel
def _connect_regions(
    node_sites: IntArray,
    node_lengths: FloatArray,
    cost_factors: FloatMatrix,
    edge_masks: Annotated[NDArray[np.uint16], 2],
    site_count: int,
    spacing: float,
) -> FloatArray:
    """Return the metres of path between each two sites whose regions touch, in the upper triangle; else infinity."""
    lengths = np.full((site_count, site_count), math.inf)
    column_count = cost_factors.shape[1]
    factors = cost_factors.ravel()
    masks = edge_masks.ravel()
    for node in range(len(node_sites)):
        site = node_sites[node]
        if site < 0:
            continue
        for row_step, column_step in ((0, 1), (1, -1), (1, 0), (1, 1)):
            if not masks[node] & get_edge_bit(row_step, column_step):
                continue
            neighbor = node + row_step * column_count + column_step
            other_site = node_sites[neighbor]
            if other_site >= 0 and other_site != site:
                length = node_lengths[node] + node_lengths[neighbor] + spacing * math.sqrt(row_step + column_step**2)
                if max(factors[node], factors[neighbor]) >= OCCUPIED_COST:
                    length += BARRIER_LENGTH
                first = min(site, other_site)
                second = max(site, other_site)
                lengths[first, second] = min(lengths[first, second], length)
    return lengths
