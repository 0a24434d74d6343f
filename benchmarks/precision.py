"""The error of gains on badly scaled graphs, against 80-digit arithmetic on the same Jacobians."""

import decimal
from collections import defaultdict
from decimal import Decimal

import gtsam
import numpy as np

from cbsp_ros import Action, Belief, rank
from cbsp_ros.scoring.reference import compute_reference_scores

POSE_COUNT = 100
CLOSURE_COUNT = 10
ACTION_COUNT = 40
CHECKED_ACTION_COUNT = 4
CASES = {  # metres a step, σ in metres and in radians, the factor on every tenth σ, and the anchor's σ
    "1 m steps": (1, 0.05, 0.01, 1, 0.01),
    "1 km steps": (1000, 0.05, 0.01, 1, 0.01),
    "1 km steps, σ = 1 µm and 0.1 rad": (1000, 1e-6, 0.1, 1, 0.01),
    "every tenth σ 1,000 times smaller": (1, 0.05, 0.01, 1e-3, 0.01),
    "every tenth σ 100,000 times smaller": (1, 0.05, 0.01, 1e-5, 0.01),
    "σ = 1e-7, anchor σ = 10": (1, 1e-7, 1e-7, 1, 10),
    "σ = 1e-7, anchor σ = 1,000": (1, 1e-7, 1e-7, 1, 1e3),
    "σ = 1e-7, anchor σ = 100,000": (1, 1e-7, 1e-7, 1, 1e5),
}


def compute_exact_half_log_determinant(linear_graph: gtsam.GaussianFactorGraph) -> Decimal:
    """Return ½ ln|AᵀA| by sparse Gaussian elimination on `Decimal`s."""
    jacobian_rows = defaultdict(list)
    for factor_index in range(linear_graph.size()):
        factor = linear_graph.at(factor_index)
        columns = [3 * key + axis for key in factor.keys() for axis in range(3)]  # noqa: SIM118
        for row_index, row in enumerate(factor.jacobian()[0].tolist()):
            jacobian_rows[factor_index, row_index] = sorted(zip(columns, map(Decimal, row)))
    rows = [{} for _ in range(3 * len(linear_graph.keyVector()))]
    for entries in jacobian_rows.values():
        for index, (i, left) in enumerate(entries):
            for j, right in entries[index:]:
                rows[i][j] = rows[i].get(j, 0) + left * right
    determinant = Decimal(1)
    for index, row in enumerate(rows):
        pivot = row.pop(index)
        determinant *= pivot
        for i, left in row.items():
            for j, right in row.items():
                if j >= i:
                    rows[i][j] = rows[i].get(j, 0) - left * right / pivot
    return determinant.ln() / 2


def measure_errors(
    step: float, position_sigma: float, angle_sigma: float, stiff_ratio: float, anchor_sigma: float, seed: int
) -> np.ndarray:
    """Return the largest error in nats of `rank` and of GTSAM's QR, for loop closures on a random walk."""
    rng = np.random.default_rng(seed)
    poses = [gtsam.Pose2()]
    for _ in range(POSE_COUNT - 1):
        poses.append(poses[-1].compose(gtsam.Pose2(step, 0, rng.normal(0, 0.5))))
    sigmas = np.array([position_sigma, position_sigma, angle_sigma])

    def create_between(source: int, target: int, ratio: float = 1) -> gtsam.NonlinearFactor:
        noise = gtsam.noiseModel.Diagonal.Sigmas(ratio * sigmas)
        return gtsam.BetweenFactorPose2(source, target, poses[source].between(poses[target]), noise)

    graph = gtsam.NonlinearFactorGraph()
    values = gtsam.Values()
    graph.addPriorPose2(0, poses[0], gtsam.noiseModel.Isotropic.Sigma(3, anchor_sigma))
    for key, pose in enumerate(poses):
        values.insert(key, pose)
        if key:
            graph.add(create_between(key - 1, key, 1 if key % 10 else stiff_ratio))
    closures = [create_between(*rng.choice(POSE_COUNT, 2, replace=False)) for _ in range(CLOSURE_COUNT + ACTION_COUNT)]
    for closure in closures[:CLOSURE_COUNT]:
        graph.add(closure)
    actions = [Action("", closure) for closure in closures[CLOSURE_COUNT:]]

    prior = compute_exact_half_log_determinant(graph.linearize(values))
    exact_gains = []
    for action in actions[:CHECKED_ACTION_COUNT]:
        posterior = gtsam.NonlinearFactorGraph(graph)
        posterior.push_back(action.factors)
        exact_gains.append(float(compute_exact_half_log_determinant(posterior.linearize(values)) - prior))
    gains = rank(Belief.from_graph(graph, values), actions).scores[:CHECKED_ACTION_COUNT]
    gtsam_gains = compute_reference_scores(graph, values, actions[:CHECKED_ACTION_COUNT])
    return np.abs(np.array([gains, gtsam_gains]) - exact_gains).max(axis=1)


def main() -> None:
    decimal.getcontext().prec = 80
    for name, case in CASES.items():
        error, gtsam_error = np.max([measure_errors(*case, seed) for seed in range(5)], axis=0)
        print(f"{name:40s} error {error:.0e} nats; GTSAM's QR {gtsam_error:.0e}", flush=True)


if __name__ == "__main__":
    main()
