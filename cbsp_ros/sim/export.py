"""Write an episode in the formats that other tools read."""

from pathlib import Path

import gtsam
import numpy as np

from cbsp_ros.exchange.geometry import from_planar
from cbsp_ros.formats.file_access import FilePath, write_atomically
from cbsp_ros.sim.episode import Episode


def export_episode(directory: FilePath, episode: Episode) -> None:
    """Write `estimate.tum`, `ground_truth.tum` and `graph.g2o`. A pose's index is its time stamp and its vertex id."""
    trajectories = {"estimate": episode.estimate.values, "ground_truth": from_planar(episode.world.trajectory)}
    for name, poses in trajectories.items():
        with write_atomically(Path(directory, f"{name}.tum"), create_parents=True) as path:
            np.savetxt(path, np.column_stack([np.arange(len(poses)), poses]), "%.10g")
    with write_atomically(Path(directory, "graph.g2o")) as path:
        gtsam.writeG2o(episode.smoother.graph, episode.smoother.values, str(path))
