"""A short path through all stops, by local search."""

import numpy as np

from cbsp_ros.linalg.arrays import FloatArray, FloatMatrix, IntArray
from cbsp_ros.linalg.jit import kernel, subroutine

MAX_MOVED_STOPS = 3
"""The number of consecutive stops that one step of the local search may move elsewhere."""
_MIN_IMPROVEMENT = 1e-6  # metres


def order_stops(distances: FloatArray, start_distances: FloatArray, end_distances: FloatArray) -> IntArray:
    """Return for each start a short order in which to visit every stop, of shape (start_count, stop_count).

    Each order begins as the nearest-neighbour tour. It is then replaced by an adaptation of the shortest of all, if
    that is better, so that the lengths of two starts differ because of their positions and not of the search.

    Args:
        distances: (stop_count, stop_count) symmetric path lengths.
        start_distances: (start_count, stop_count) from each start to each stop.
        end_distances: (stop_count,) from each stop to the end of the tour; zeros if it may end anywhere.
    """
    stop_count = len(distances)
    matrix = _build_matrix(distances, end_distances)
    tours = np.tile(np.r_[stop_count, np.arange(stop_count), stop_count + 1], (len(start_distances), 1))
    lengths = np.empty(len(tours))
    for index, tour in enumerate(tours):
        matrix[-2, :-2] = matrix[:-2, -2] = start_distances[index]
        lengths[index] = _improve_tour(matrix, tour, True)
    best_tour = tours[lengths.argmin()].copy()
    for index, length in enumerate(lengths):
        matrix[-2, :-2] = matrix[:-2, -2] = start_distances[index]
        tour = best_tour.copy()
        if _improve_tour(matrix, tour, False) < length:
            tours[index] = tour
    return tours[:, 1:-1]


def shorten_orders(
    distances: FloatArray, start_distances: FloatArray, end_distances: FloatArray, orders: list[IntArray]
) -> list[IntArray]:
    """Improve each start's order of some of the stops by local search. The distances are those of `order_stops`."""
    stop_count = len(distances)
    matrix = _build_matrix(distances, end_distances)
    tours = [np.concatenate([[stop_count], order, [stop_count + 1]]) for order in orders]
    for row, tour in zip(start_distances, tours, strict=True):
        matrix[-2, :-2] = matrix[:-2, -2] = row
        _improve_tour(matrix, tour, False)
    return [tour[1:-1] for tour in tours]


def _build_matrix(distances: FloatArray, end_distances: FloatArray) -> FloatArray:
    """Return `distances` with two more indices: the start, which the caller fills in, and the end."""
    matrix = np.pad(distances, (0, 2))
    matrix[-1, :-2] = matrix[:-2, -1] = end_distances
    return matrix


@kernel
def _improve_tour(distances: FloatMatrix, tour: IntArray, starts_greedily: bool) -> float:
    """Apply 2-opt and Or-opt moves to `tour` in place, keeping its ends, and return its length."""
    last = len(tour) - 1
    if starts_greedily:
        for i in range(1, last):
            for j in range(i + 1, last):
                if distances[tour[i - 1], tour[j]] < distances[tour[i - 1], tour[i]]:
                    _reverse_range(tour, i, j)
    has_improved = True
    while has_improved:
        has_improved = False
        for i in range(1, last):
            for j in range(i, last):
                removed = distances[tour[i - 1], tour[i]] + distances[tour[j], tour[j + 1]]
                if distances[tour[i - 1], tour[j]] + distances[tour[i], tour[j + 1]] < removed - _MIN_IMPROVEMENT:
                    _reverse_range(tour, i, j)
                    has_improved = True
                elif j - i < MAX_MOVED_STOPS:
                    has_improved |= _move_range(distances, tour, i, j, removed - distances[tour[i - 1], tour[j + 1]])
    length = 0.0
    for i in range(last):
        length += distances[tour[i], tour[i + 1]]
    return length


@subroutine
def _move_range(distances: FloatArray, tour: IntArray, first: int, last: int, saving: float) -> bool:
    """Move the stops `first` to `last` into the first edge where they cost less than `saving`, in either direction."""
    for edge in range(len(tour) - 1):
        if first - 1 <= edge <= last:
            continue
        forward = distances[tour[edge], tour[first]] + distances[tour[last], tour[edge + 1]]
        backward = distances[tour[edge], tour[last]] + distances[tour[first], tour[edge + 1]]
        if min(forward, backward) - distances[tour[edge], tour[edge + 1]] < saving - _MIN_IMPROVEMENT:
            if forward < backward:
                _reverse_range(tour, first, last)
            if edge > last:
                _reverse_range(tour, last + 1, edge)
                _reverse_range(tour, first, edge)
            else:
                _reverse_range(tour, edge + 1, first - 1)
                _reverse_range(tour, edge + 1, last)
            return True
    return False


@subroutine
def _reverse_range(tour: IntArray, first: int, last: int) -> None:
    for offset in range((last - first + 1) // 2):
        tour[first + offset], tour[last - offset] = tour[last - offset], tour[first + offset]
