"""Viewpoints: positions from which an omnidirectional sensor observes a frontier without the robot driving up to it."""

import math

import numpy as np
from scipy import ndimage
from scipy.spatial.distance import cdist

from cbsp_ros.config.paths import ARRIVAL_DISTANCE
from cbsp_ros.linalg.arrays import BoolArray, FloatArray, IntArray
from cbsp_ros.planning.generators import is_revisit_allowed
from cbsp_ros.planning.mission import count_nearby
from cbsp_ros.planning.routing.grid_router import GridRouter
from cbsp_ros.planning.scene import Scene

OBSERVED_DEPTH = 1.0
"""Metres of unseen space behind a frontier that a viewpoint must observe."""
OBSERVED_FRACTION = 0.9
"""The fraction of that space that it must observe."""
SHARED_DISTANCE = 0.5
"""Metres by which a frontier may be farther from an unseen node than the nearest one, and still include the node."""
SPACING_FRACTION = 0.15
"""The distance between two sampled viewpoints, as a fraction of the sensor's range."""
MAX_DISTANCE_FRACTION = 0.8
"""The maximum distance of a sampled viewpoint from a frontier, as a fraction of the sensor's range."""


class Viewpoints:
    """Samples viewpoints, and predicts which frontiers a position observes.

    Args:
        scene: The planning inputs, with a grid.
        frontiers: (n, 3) x, y and unseen area of each frontier. One without area is a gap, which must be driven to.
    """

    def __init__(self, scene: Scene, frontiers: FloatArray) -> None:
        assert isinstance(scene.router, GridRouter)
        assert scene.frontiers is not None
        self._scene = scene
        self._router = scene.router
        self._frontiers = frontiers
        self._range = min(scene.config.clearing_range or math.inf, scene.config.sensor_range)

        lattice = self._router.lattice
        traversability = self._router.traversability
        is_frontier = np.zeros(lattice.shape, bool)
        is_frontier.ravel()[scene.frontiers.nodes] = True
        is_target = traversability.is_unseen & traversability.is_inside
        step_count = math.ceil(OBSERVED_DEPTH / lattice.spacing)
        nodes = np.flatnonzero(ndimage.binary_dilation(is_frontier, None, step_count, is_target) & is_target)
        is_visible, _ = traversability.compute_visibility(frontiers[:, :2], self._range, nodes)
        is_used = is_visible.any(axis=0)
        self._unseen_nodes = nodes[is_used]
        distances = cdist(frontiers[:, :2], lattice.get_positions(self._unseen_nodes))
        distances[~is_visible[:, is_used]] = math.inf
        is_member = (distances <= distances.min(axis=0) + SHARED_DISTANCE) & (frontiers[:, 2:] > 0)
        self._membership = is_member.T.astype(np.float32)

    def sample_positions(self, frontier_indices: IntArray) -> FloatArray:
        """Return reachable positions (n, 3) around some of the frontiers, except where no goal may be."""
        scene = self._scene
        lattice = self._router.lattice
        nodes = self._router.select_tile_nodes(math.ceil(SPACING_FRACTION * self._range / lattice.spacing - 1e-6))
        positions = np.column_stack([lattice.get_positions(nodes), np.full(len(nodes), scene.robot_pose[2])])
        is_near = count_nearby(positions, self._frontiers[frontier_indices], MAX_DISTANCE_FRACTION * self._range) > 0
        positions = positions[is_near]
        is_new = count_nearby(positions, scene.mission.reached_positions, ARRIVAL_DISTANCE) == 0
        return np.asarray(positions[is_new & is_revisit_allowed(scene, positions)])

    def predict_observations(self, positions: FloatArray) -> tuple[BoolArray, FloatArray]:
        """Return whether each of `positions` (m, 2 or more) observes each frontier (m, n), and its unseen area (m,)."""
        is_visible, areas = self._router.traversability.compute_visibility(positions, self._range, self._unseen_nodes)
        counts = is_visible.astype(np.float32) @ self._membership
        return counts > OBSERVED_FRACTION * self._membership.sum(axis=0), areas

    def get_clearances(self, positions: FloatArray) -> FloatArray:
        """Return the metres from each of `positions` (m, 2 or more) to a wall, up to the frontiers' standoff."""
        assert self._scene.frontiers is not None
        return self._scene.frontiers.wall_distances[self._router.lattice.find_nearest_nodes(positions)]
