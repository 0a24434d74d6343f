"""Convert a SLAM system's messages, and compare the result with GTSAM."""

import numpy as np
import slam_systems as slam

from cbsp_ros import Belief
from cbsp_ros.adapters.conversion import convert_to_estimate
from cbsp_ros.adapters.registry import ADAPTERS
from cbsp_ros.adapters.settings import AdapterSettings


def convert_messages(adapter_name, messages, **overrides):
    adapter = ADAPTERS[adapter_name](AdapterSettings(**overrides))
    for *_, type_name, fields in messages:
        adapter.receive_message(
            type_name, fields if isinstance(fields, bytes) else slam.serialize_message(type_name, fields)
        )
    return convert_to_estimate(adapter.build_graph(), adapter.settings)


def assert_same_belief(estimate, graph, values):
    expected = Belief.from_graph(graph, values)
    assert estimate.keys.tolist() == expected.keys.tolist()
    keys = expected.keys[:: max(1, len(expected.keys) // 12)].tolist() + expected.keys[-3:].tolist()
    keys = sorted(set(keys))
    np.testing.assert_allclose(estimate.belief.joint_marginal(keys), expected.joint_marginal(keys), 1e-6, 1e-9)
