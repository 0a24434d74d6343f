import numpy as np
import pytest

from cbsp_ros.estimation.reflectors import find_poles

ANGLES = np.radians(np.arange(-179.5, 180))
RADIUS = 0.12


def compute_returns(*poles):
    """Return the angles and exact ranges of the beams that hit circles at these bearings and distances."""
    ranges = np.full(len(ANGLES), np.inf)
    for bearing, distance in poles:
        along = distance * np.cos(ANGLES - bearing)
        across = distance * np.sin(ANGLES - bearing)
        is_hit = (along > 0) & (np.abs(across) < RADIUS)
        ranges[is_hit] = along[is_hit] - np.sqrt(RADIUS**2 - across[is_hit] ** 2)
    return ANGLES[np.isfinite(ranges)], ranges[np.isfinite(ranges)]


@pytest.mark.parametrize("poles", [[(0.3, 0.6)], [(-1.0, 3.5), (0.2, 1.0)], [(3.14, 2.0)], [(0.0, 2.0), (3.13, 1.5)]])
def test_each_pole_is_found_once_even_across_scan_wraparound(poles):
    bearings, ranges = find_poles(*compute_returns(*poles), RADIUS)
    expected = [distance * np.exp(1j * bearing) for bearing, distance in poles]
    assert np.sort_complex(ranges * np.exp(1j * bearings)) == pytest.approx(np.sort_complex(expected), abs=0.03)


@pytest.mark.parametrize("beam_count", [0, 1, 40])
def test_single_return_or_reflective_wall_is_not_a_pole(beam_count):
    angles = ANGLES[180 : 180 + beam_count]
    assert find_poles(angles, 2 / np.cos(angles), RADIUS)[0].size == 0
