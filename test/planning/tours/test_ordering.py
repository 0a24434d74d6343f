from itertools import permutations

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from cbsp_ros.planning.tours.ordering import order_stops, shorten_orders


@pytest.mark.parametrize("has_end", [False, True])
def test_tours_are_nearly_as_short_as_by_brute_force(has_end):
    rng = np.random.default_rng(0)
    all_orders = np.array(list(permutations(range(7))))
    ratios = []
    for _ in range(20):
        stops, starts, end = (rng.random((count, 2)) for count in (7, 4, 1))
        distances = cdist(stops, stops)
        end_distances = cdist(end, stops)[0] * has_end
        orders = order_stops(distances, cdist(starts, stops), end_distances)
        assert (np.sort(orders) == np.arange(7)).all()
        for start_distances, order in zip(cdist(starts, stops), orders):
            tours = np.vstack([order, all_orders])
            lengths = distances[tours[:, :-1], tours[:, 1:]].sum(axis=1)
            lengths += start_distances[tours[:, 0]] + end_distances[tours[:, -1]]
            ratios.append(lengths[0] / lengths.min())
    assert np.mean(ratios) < 1.005
    assert max(ratios) < 1.15


def test_shortened_orders_keep_their_stops_and_start_at_the_nearer_end():
    stops = np.arange(6.0)[:, None]
    orders = [np.array([3, 0, 5, 1]), np.array([2, 4, 0]), np.array([], int)]
    shortened = shorten_orders(cdist(stops, stops), cdist([[-1], [7], [0]], stops), np.zeros(6), orders)
    assert [order.tolist() for order in shortened] == [[0, 1, 3, 5], [4, 2, 0], []]
