"""Generated floor plans: rooms and corridors, with at least one loop."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from cbsp_ros.errors import InvalidInput
from cbsp_ros.linalg.arrays import IntArray
from cbsp_ros.planning.grid import FREE, OCCUPIED, Grid

# In metres.
RESOLUTION = 0.1
MIN_SIZE = 12
MAX_SIZE = 200

# In cells.
WALL_THICKNESS = 3
DOOR_WIDTH = 12
DOOR_MARGIN = 3
CORRIDOR_WIDTH = 23
MIN_ROOM_SIZE = 38
MAX_ROOM_SIZE = 90

CORRIDOR_DEPTH = 2
"""Levels of the recursive partition that split with a corridor instead of a wall."""
EXTRA_DOOR_PROBABILITY = 0.15
"""The probability of a door that connectivity does not require."""


class _Region(NamedTuple):
    """A room or corridor from `lower` to `upper` (row, column). Its last `WALL_THICKNESS` rows and columns are wall."""

    lower: IntArray
    upper: IntArray
    is_corridor: bool


def generate_world(seed: int, size: float = 30.0) -> Grid:
    """Return a square building with sides of `size` metres, determined by `seed`."""
    if not MIN_SIZE <= size <= MAX_SIZE:
        raise InvalidInput(f"size must be from {MIN_SIZE} to {MAX_SIZE} m for a generated world, got {size}")
    rng = np.random.default_rng(seed)
    side = round(size / RESOLUTION)
    regions = _partition_region(np.full(2, WALL_THICKNESS), np.full(2, side), 0, rng)
    cells = np.full((side, side), OCCUPIED, np.int8)
    for lower, upper, _ in regions:
        cells[lower[0] : upper[0] - WALL_THICKNESS, lower[1] : upper[1] - WALL_THICKNESS] = FREE

    # Open a random spanning tree of doors, those at corridors first, and some more for loops.
    pairs = combinations(range(len(regions)), 2)
    doors = [(i, j, door) for i, j in pairs if (door := _sample_door(regions[i], regions[j], rng))]
    doors = [doors[index] for index in rng.permutation(len(doors))]
    doors.sort(key=lambda door: -regions[door[0]].is_corridor - regions[door[1]].is_corridor)
    components = DisjointSet(range(len(regions)))
    has_loop = False
    for i, j, door in doors:
        is_required = components.merge(i, j)
        if is_required or not has_loop or rng.random() < EXTRA_DOOR_PROBABILITY:
            cells[door] = FREE
            has_loop |= not is_required
    return Grid(cells, RESOLUTION)


def _partition_region(lower: IntArray, upper: IntArray, depth: int, rng: np.random.Generator) -> list[_Region]:
    """Split a rectangle recursively across its longer side: with a corridor at the first levels, then with a wall."""
    axis = int((upper - lower).argmax())
    length = upper[axis] - lower[axis]
    has_corridor = depth < CORRIDOR_DEPTH and length >= 2 * MIN_ROOM_SIZE + CORRIDOR_WIDTH
    if length <= MAX_ROOM_SIZE and not has_corridor:
        return [_Region(lower, upper, False)]
    gap = CORRIDOR_WIDTH if has_corridor else 0
    min_length = max(MIN_ROOM_SIZE, (length - gap) // 3)
    split = lower[axis] + rng.integers(min_length, length - gap - min_length + 1)
    is_split_axis = np.arange(2) == axis
    regions = _partition_region(lower, np.where(is_split_axis, split, upper), depth + 1, rng)
    if has_corridor:
        regions.append(
            _Region(np.where(is_split_axis, split, lower), np.where(is_split_axis, split + gap, upper), True)
        )
    return regions + _partition_region(np.where(is_split_axis, split + gap, lower), upper, depth + 1, rng)


def _sample_door(first: _Region, second: _Region, rng: np.random.Generator) -> tuple[slice, slice] | None:
    """Return the rows and columns of a door in the wall that two regions share, or None if none fits."""
    overlap_lower = np.maximum(first.lower, second.lower)
    overlap_upper = np.minimum(first.upper, second.upper)
    for axis in (0, 1):
        start = overlap_lower[1 - axis]
        stop = overlap_upper[1 - axis] - WALL_THICKNESS
        if overlap_lower[axis] == overlap_upper[axis] and stop - start >= DOOR_WIDTH + 2 * DOOR_MARGIN:
            if not (first.is_corridor and second.is_corridor):
                start = rng.integers(start + DOOR_MARGIN, stop - DOOR_MARGIN - DOOR_WIDTH + 1)
                stop = start + DOOR_WIDTH
            across_wall = slice(overlap_lower[axis] - WALL_THICKNESS, overlap_lower[axis])
            along_wall = slice(start, stop)
            return (across_wall, along_wall) if axis == 0 else (along_wall, across_wall)
    return None
