"""Loading of the core's kernels before the first decision."""

import gtsam
import numpy as np

from cbsp_ros.belief.belief import Belief
from cbsp_ros.belief.factor_jacobians import compute_relative_pose_jacobians
from cbsp_ros.belief.gtsam_memory import may_call_python
from cbsp_ros.scoring.action import Action
from cbsp_ros.scoring.ranking import rank
from cbsp_ros.scoring.selection import select


def warm_up_kernels() -> None:
    """Load the kernels from the cache, or compile them, by solving a small problem."""
    graph = gtsam.NonlinearFactorGraph()
    values = gtsam.Values()
    values.insert(0, gtsam.Pose2())
    for key in range(1, 4):
        values.insert(key, gtsam.Pose2(key, 0, 0))
        graph.add(gtsam.BetweenFactorPose2(key - 1, key, gtsam.Pose2(1, 0, 0), gtsam.noiseModel.Unit.Create(3)))
    actions = [Action("repeat odometry", gtsam.NonlinearFactorGraph(graph))] * 40
    for prior_sigma in (1e6, 1.0):  # QR, then Cholesky
        graph.add(gtsam.PriorFactorPose2(0, gtsam.Pose2(), gtsam.noiseModel.Isotropic.Sigma(3, prior_sigma)))
        belief = Belief.from_graph(graph, values)
    rank(belief, actions)
    select(belief, actions, 1, focus=[1])
    belief.jacobian.label_components()
    may_call_python(graph)
    identity_pose = np.eye(1, 7, 6)
    compute_relative_pose_jacobians(identity_pose, identity_pose)
