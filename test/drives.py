"""Pose graphs of a robot that drove through given corners, and occupancy grids for them."""

from itertools import pairwise

import gtsam
import numpy as np

from cbsp_ros.estimation.mapper import Mapper
from cbsp_ros.planning.grid import OCCUPIED, UNKNOWN, Grid
from cbsp_ros.planning.routes import resample_path

HORSESHOE = [(1, 1), (11, 1), (11, 4), (1, 4)]
"""A path of 23 m that ends 3 m from its start."""


def lift_to_pose3(pose):
    return gtsam.Pose3(gtsam.Rot3.Yaw(pose.theta()), [pose.x(), pose.y(), 0])


def build_mapper(corners=HORSESHOE, spatial=False, landmarks=()):
    """Return a mapper with a pose every 0.5 m. `landmarks` are bearings and ranges from the first pose."""
    points = resample_path(np.array(corners, float), 0.5)
    segments = np.diff(points, axis=0)
    poses = [gtsam.Pose2(x, y, np.arctan2(dy, dx)) for (x, y), (dx, dy) in zip(points, [segments[0], *segments])]
    if spatial:
        poses = [lift_to_pose3(pose) for pose in poses]
    mapper = Mapper(poses[0])
    for landmark_id, (bearing, distance) in enumerate(landmarks):
        mapper.observe_landmark(landmark_id, bearing, distance, [0.02, 0.02, 0.1] if spatial else [0.02, 0.1])
    for before, after in pairwise(poses):
        mapper.move(before.between(after), [0.02] * 3 + [0.05] * 3 if spatial else [0.05, 0.05, 0.02])
    mapper.update()
    return mapper


def build_room_grid(with_wall=False, unknown_from_x=None):
    """Return a walled room of 13 m by 6 m, optionally with a wall inside `HORSESHOE` or unknown beyond some x."""
    cells = np.pad(np.zeros((58, 128), np.int8), 1, constant_values=OCCUPIED)
    if with_wall:
        cells[24:26, :100] = OCCUPIED
    if unknown_from_x:
        cells[:, round(10 * unknown_from_x) :] = UNKNOWN
    return Grid(cells, 0.1)


def build_cluttered_grid(seed, resolution):
    """Return a rotated and translated square of 8 m with random boxes, single obstacle cells and an unknown patch."""
    rng = np.random.default_rng(seed)
    side = round(8 / resolution)
    cells = np.zeros((side, side), np.int8)
    for value in [OCCUPIED] * 14 + [UNKNOWN]:
        row, column = rng.integers(side, size=2)
        height, width = rng.integers(1, side // 6, size=2)
        cells[row : row + height, column : column + width] = value
    cells[tuple(rng.integers(side, size=(2, 8)))] = OCCUPIED
    return Grid(cells, resolution, (rng.normal(), rng.normal(), rng.uniform(-3, 3)))


def compute_dense_clearances(grid, points):
    """Return the metres from each point to the edge of the nearest obstacle cell, by brute force."""
    gaps = np.abs(grid.to_cells(points)[:, None] - np.argwhere(grid.cells == OCCUPIED)[:, ::-1] - 0.5) - 0.5
    return np.linalg.norm(np.maximum(gaps, 0), axis=2).min(axis=1) * grid.resolution
