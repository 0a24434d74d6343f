"""Time 100 sensors on a sparse field of 250,000 cells, from its information matrix, and check the result with SciPy."""

import argparse
import resource
import sys
from time import perf_counter, process_time

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from cbsp_ros import Belief, place_sensors

SENSOR_SIGMA = 0.5
MAX_SECONDS = 30
MAX_GIGABYTES = 4
MAX_RELATIVE_ERROR = 1e-6


def build_markov_field(side, order, rng):
    """Return Λ = (L + κ²)^order for the Laplacian L of a square grid, with a random scale for each cell."""
    differences = sparse.diags([-1.0, 1.0], [0, 1], shape=(side - 1, side))
    line_laplacian = differences.T @ differences
    operator = sparse.kronsum(line_laplacian, line_laplacian) + 0.01 * sparse.identity(side**2)
    scales = sparse.diags(rng.uniform(0.8, 1.2, side**2))
    return (scales @ (operator @ operator if order == 2 else operator) @ scales).tocsc()


def measure_variance_error(information, placement):
    """Return the largest relative error of ten posterior variances, against SuperLU."""
    cell_count = information.shape[0]
    posterior = information + sparse.diags(np.bincount(placement.indices, minlength=cell_count) / SENSOR_SIGMA**2)
    solver = splu(posterior, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    cells = [*placement.indices[-5:], *range(0, cell_count, cell_count // 5)]
    expected = [solver.solve(np.eye(1, cell_count, cell)[0])[cell] for cell in cells]
    return np.abs(placement.after[cells] / expected - 1).max()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=500)
    parser.add_argument("--order", type=int, choices=(1, 2), default=1, help="1 has 5 entries a row, 2 has 13")
    parser.add_argument("-k", type=int, default=100)
    parser.add_argument("--criterion", choices=("entropy", "mutual_information"), default="entropy")
    arguments = parser.parse_args()
    small_belief = Belief.from_information(build_markov_field(20, arguments.order, np.random.default_rng(0)))
    place_sensors(small_belief, 1, criterion=arguments.criterion)  # loads the kernels
    information = build_markov_field(arguments.side, arguments.order, np.random.default_rng(0))

    wall_start = perf_counter()
    cpu_start = process_time()
    placement = place_sensors(
        Belief.from_information(information), arguments.k, SENSOR_SIGMA, criterion=arguments.criterion
    )
    seconds = perf_counter() - wall_start
    cpu_seconds = process_time() - cpu_start
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(
        f"{arguments.k} sensors, {arguments.side**2:,} cells: "
        f"{seconds:.1f} s ({cpu_seconds:.1f} s of CPU), {peak_gigabytes:.2f} GB"
    )

    error = measure_variance_error(information, placement)
    print(f"Final variances against a SuperLU factorisation of the posterior: relative error {error:.1e}")
    return 0 if seconds < MAX_SECONDS and peak_gigabytes < MAX_GIGABYTES and error < MAX_RELATIVE_ERROR else 1


if __name__ == "__main__":
    sys.exit(main())
