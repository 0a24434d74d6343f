"""The online upper bound on the optimum of a monotone submodular gain."""

import numpy as np

from cbsp_ros.linalg.arrays import FloatArray


def compute_upper_bound(selected_gain: float, marginal_gains: FloatArray, k: int) -> float:
    """Return an upper bound on the total gain of any `k` candidates.

    No k candidates add more than the k largest marginal gains. The minimum of this bound over the rounds of a greedy
    selection is at most the selection's total gain divided by 1 - 1/e.

    Args:
        selected_gain: The total gain of the candidates selected so far.
        marginal_gains: Each remaining candidate's gain given those, or an upper bound on it.
        k: The size of the set.
    """
    positive_gains = marginal_gains[marginal_gains > 0]
    largest_gains = np.partition(positive_gains, -k)[-k:] if 0 < k < len(positive_gains) else positive_gains[:k]
    return selected_gain + float(largest_gains.sum())
