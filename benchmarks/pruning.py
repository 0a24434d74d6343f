"""Compare the closures that `cbsp prune` keeps with MAC's selection and with random sets of the same size.

MAC is implemented here after Doherty, Rosen and Leonard, "Spectral measurement sparsification for pose-graph SLAM":
Frank-Wolfe on the algebraic connectivity of the Laplacian weighted by rotational precision, then rounding.
"""

import argparse
import time
from pathlib import Path

import gtsam
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import eigsh
from threadpoolctl import threadpool_limits

from cbsp_ros import Belief
from cbsp_ros.formats.graph import load_graph
from cbsp_ros.formats.graph.optimization import optimize_graph
from cbsp_ros.formats.graph.pruning import find_closures, select_closures
from cbsp_ros.formats.graph.reader import build_factor_graph

GRAPHS = ("2d/intel.g2o", "2d/manhattan.g2o", "3d/sphere2500.g2o")
RANDOM_SET_COUNT = 20
FRANK_WOLFE_ITERATIONS = 20
EIGENVALUE_SHIFT = -1e-6


class PruningProblem:
    """A pose graph whose closures are numbered from 0, with the three measures of a subset of them."""

    def __init__(self, path):
        self.graph_file = load_graph(path)
        self.values = self.graph_file.optimize()[1]
        self.closure_lines = find_closures(self.graph_file.model)[1]
        (edges,) = self.graph_file.model.edge_groups
        self.is_closure = np.isin(edges.lines, self.closure_lines)
        self.sources = edges.sources
        self.targets = edges.targets
        information = edges.whiteners.transpose(0, 2, 1) @ edges.whiteners
        is_planar = self.graph_file.model.dimension == 2
        self.weights = (
            information[:, 2, 2] if is_planar else 6 / np.einsum("mii", np.linalg.inv(information[:, :3, :3]))
        )
        self._odometry_entropy = self._compute_entropy([])

    def compute_gain(self, closures):
        return self._odometry_entropy - self._compute_entropy(closures)

    def compute_fiedler_pair(self, closure_weights):
        """Return the Laplacian's second smallest eigenvalue and its vector, with each closure scaled from 0 to 1."""
        weights = self.weights.copy()
        weights[self.is_closure] *= closure_weights
        size = self.values.size()
        adjacency = sparse.csr_array((weights, (self.sources, self.targets)), (size, size))
        adjacency.eliminate_zeros()
        laplacian = sparse.csgraph.laplacian(adjacency + adjacency.T).tocsc()
        eigenvalues, eigenvectors = eigsh(laplacian, 2, sigma=EIGENVALUE_SHIFT, v0=np.arange(size, dtype=float))
        return eigenvalues.max(), eigenvectors[:, eigenvalues.argmax()]

    def compute_connectivity(self, closures):
        return self.compute_fiedler_pair(np.isin(np.arange(len(self.closure_lines)), closures))[0]

    def compute_map_change(self, closures):
        """Return the RMS distance in metres between the pruned and the whole graph's optima, after alignment."""
        pruned_values = optimize_graph(self._build_graph(closures), self.values, lambda: None)
        dimension = self.graph_file.model.dimension
        whole, pruned = (
            gtsam.utilities.extractPose2(values)[:, :2]
            if dimension == 2
            else gtsam.utilities.extractPose3(values)[:, 9:]
            for values in (self.values, pruned_values)
        )
        whole = whole - whole.mean(axis=0)
        pruned = pruned - pruned.mean(axis=0)
        left, _, right = np.linalg.svd(pruned.T @ whole)
        return np.sqrt(((pruned @ left @ right - whole) ** 2).sum(axis=1).mean())

    def _build_graph(self, closures):
        indices = [*np.flatnonzero(~self.is_closure), *np.flatnonzero(self.is_closure)[closures]]
        return build_factor_graph([self.graph_file.factors[index] for index in indices] + self.graph_file.anchors)

    def _compute_entropy(self, closures):
        return Belief.from_graph(self._build_graph(closures), self.values).entropy()


def select_by_mac(problem, count, rng):
    """Return the closures by rounding to the nearest, and by Madow's systematic sampling."""
    weights = problem.weights[problem.is_closure]

    def indicate_largest(scores):
        return np.isin(np.arange(len(scores)), np.argsort(-scores, kind="stable")[:count]).astype(float)

    relaxed = indicate_largest(weights)
    for iteration in range(FRANK_WOLFE_ITERATIONS):
        vector = problem.compute_fiedler_pair(relaxed)[1]
        gradient = weights * (vector[problem.sources] - vector[problem.targets])[problem.is_closure] ** 2
        relaxed += 2 / (iteration + 2) * (indicate_largest(gradient) - relaxed)
    nearest = np.lexsort((-weights, -relaxed.round(10)))[:count]
    return nearest, np.searchsorted(np.cumsum(relaxed), rng.random() + np.arange(count))


def print_comparison(name, problem, percentage):
    closure_count = len(problem.closure_lines)
    count = round(percentage / 100 * closure_count)
    rng = np.random.default_rng(0)

    def select_by_gain(tolerance):
        kept_lines = select_closures(problem.graph_file, problem.values, count, tolerance).kept_lines
        return np.searchsorted(problem.closure_lines, kept_lines)

    methods = {
        "`cbsp prune`": lambda: select_by_gain(None),
        "`--tolerance 0.1`": lambda: select_by_gain(0.1),
        "`--tolerance 1`": lambda: select_by_gain(1.0),
        "MAC, nearest": lambda: select_by_mac(problem, count, rng)[0],
        "MAC, Madow": lambda: select_by_mac(problem, count, rng)[1],
        f"Best of {RANDOM_SET_COUNT} random": lambda: max(
            (rng.choice(closure_count, count, replace=False) for _ in range(RANDOM_SET_COUNT)), key=problem.compute_gain
        ),
    }
    full_gain = problem.compute_gain(np.arange(closure_count))
    for method, select_subset in methods.items():
        start_time = time.process_time()
        closures = select_subset()
        seconds = time.process_time() - start_time
        cells = [
            f"{name}, {count} of {closure_count:,}",
            method,
            f"{problem.compute_gain(closures) / full_gain:.1%}",
            f"{problem.compute_connectivity(closures):.3g}",
            f"{problem.compute_map_change(closures):.3f}",
            f"{seconds:.2g}",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="directory of the graphs")
    parser.add_argument("--graphs", nargs="+", default=GRAPHS, help="files with one kind of edge, relative to --data")
    parser.add_argument("--keep", type=float, nargs="+", default=[10], help="percentages of the closures")
    arguments = parser.parse_args()
    print("| Closures kept | Method | Information | λ₂ | Map change, m | CPU seconds |\n|---|---|---|---|---|---|")
    for name in arguments.graphs:
        problem = PruningProblem(arguments.data / name)
        select_closures(problem.graph_file, problem.values, 2)  # loads the kernels
        for percentage in arguments.keep:
            print_comparison(Path(name).stem, problem, percentage)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
