import gtsam
import numpy as np
import pytest
from graphs import RandomGraph, sample_covariance
from gtsam.symbol_shorthand import X

from cbsp_ros.exchange.geometry import extract_poses, ros_covariance


@pytest.mark.parametrize("spatial", [False, True])
def test_ros_covariance_matches_perturbations_in_parent_frame(spatial):
    problem = RandomGraph(3, spatial)
    pose = problem.true_values[X(4)]
    covariance = sample_covariance(problem.rng, problem.dim, 1e-4)
    nominal = gtsam.Pose3(pose)
    perturbations = []
    for column in np.linalg.cholesky(covariance).T:
        perturbed = gtsam.Pose3(pose.retract(column))
        rotation_vector = gtsam.Rot3.Logmap(perturbed.rotation().compose(nominal.rotation().inverse()))
        perturbations.append(np.concatenate([perturbed.translation() - nominal.translation(), rotation_vector]))
    result = ros_covariance(extract_poses(problem.values)[2][4], covariance)
    np.testing.assert_allclose(result, np.transpose(perturbations) @ perturbations, atol=2e-3 * covariance.max())
