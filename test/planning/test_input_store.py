"""Which inputs survive a restart of the SLAM system."""

import gtsam
import numpy as np
import pytest

from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.planning.grid import Grid
from cbsp_ros.planning.input_store import InputStore
from cbsp_ros.planning.routes import Goal

GRID = Grid(np.zeros((4, 4), np.int8), resolution=1.0)


def receive_estimate(store, stream_id, age, now):
    graph = gtsam.NonlinearFactorGraph()
    graph.addPriorPose2(0, gtsam.Pose2(), gtsam.noiseModel.Unit.Create(3))
    values = gtsam.Values()
    values.insert(0, gtsam.Pose2())
    estimate = Estimate.from_graph(graph, values, stream_id=stream_id)
    store.streams.add_estimate(estimate, age, is_live=not age, now=now)
    store.update_estimate(stale_after=10, now=now)


@pytest.mark.parametrize("age", [0, 4, 600])
@pytest.mark.parametrize(("input_time", "is_obsolete"), [(999.9, True), (1000.1, True), (1019.5, False)])
def test_restart_discards_inputs_that_arrived_with_a_latched_estimate(age, input_time, is_obsolete):
    store = InputStore()
    receive_estimate(store, stream_id=1, age=age, now=1000)
    store.set_grid("", GRID, input_time)
    store.set_proposals("goals", "", [Goal("dock", np.zeros(3))], input_time)

    receive_estimate(store, stream_id=2, age=0, now=1020)

    assert store.restart_count == 1
    assert store.is_grid_obsolete == is_obsolete
    assert len(store.proposals) == (not is_obsolete)
