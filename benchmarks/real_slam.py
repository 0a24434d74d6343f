"""Explore a simulated building beside real slam_toolbox and Nav2, and print the run's figures as JSON.

Needs `ros2 launch` and both packages. A run takes as long as the robot drives. Options that this script does not know
are passed to explore.launch.py, such as slam_params_file:=stock.
"""

import argparse
import json
import math
import os
import signal
import subprocess
import sys
from pathlib import Path
from time import monotonic

import numpy as np
import yaml
from nav_msgs.msg import OccupancyGrid, Odometry
from rclpy.node import Node

from cbsp_ros.estimation.trajectory import get_xy_yaw
from cbsp_ros.exchange.messages import decode_estimate
from cbsp_ros.formats.maps import read_map
from cbsp_ros.msg import ActionOutcome, FactorGraphEstimate, MissionStatus
from cbsp_ros.planning.grid import Grid
from cbsp_ros.ros.common.conversions import decode_pose2
from cbsp_ros.ros.common.environment import create_private_environment, find_share_directory
from cbsp_ros.ros.common.qos import LATCHED_QOS, SENSOR_QOS
from cbsp_ros.ros.common.spinning import run_node
from cbsp_ros.ros.simulation.simulator import SimulatorSettings
from cbsp_ros.sim.floor_plans import generate_world
from cbsp_ros.sim.world import World

IDLE_TIMEOUT = 12.0  # seconds for which the mission must stay finished; the last outcome arrives within them
SCAN_SPACING = 0.5  # metres between the true poses from which coverage is measured


class RunObserver(Node):
    """Records one run until the mission is finished, the launch exits or `timeout` seconds have passed."""

    def __init__(self, world, launch, timeout):
        super().__init__("run_observer")
        self.world = world
        self.launch = launch
        self.start_time = monotonic()
        self.deadline = self.start_time + timeout
        self.start_pose = world.pose.copy()
        self.true_poses = []
        self.outcomes = []
        self.messages = {}
        self.idle_time = math.inf
        self.create_subscription(Odometry, "ground_truth", self.on_true_pose, SENSOR_QOS)
        self.create_subscription(ActionOutcome, "action_outcome", self.outcomes.append, 100)
        self.create_subscription(MissionStatus, "mission_status", self.on_status, LATCHED_QOS)
        self.create_subscription(OccupancyGrid, "map", lambda message: self.messages.update(map=message), LATCHED_QOS)
        self.create_subscription(
            FactorGraphEstimate, "graph_estimate", lambda message: self.messages.update(estimate=message), LATCHED_QOS
        )

    @property
    def has_stopped(self):
        return monotonic() > self.idle_time + IDLE_TIMEOUT

    @property
    def is_finished(self):
        return self.has_stopped or monotonic() > self.deadline or self.launch.poll() is not None

    def on_true_pose(self, message):
        self.true_poses.append(get_xy_yaw(decode_pose2(message.pose.pose)))

    def on_status(self, status):
        self.messages["status"] = status
        is_idle = self.outcomes and status.phase == MissionStatus.FINISHED
        self.idle_time = min(self.idle_time, monotonic()) if is_idle else math.inf

    def compute_metrics(self):
        if self.messages.keys() != {"map", "estimate", "status"}:
            sys.exit("the run did not start; see the messages above")
        poses = np.array(self.true_poses)
        arc_lengths = np.append(0, np.linalg.norm(np.diff(poses[:, :2], axis=0), axis=1).cumsum())
        for index in np.unique(arc_lengths // SCAN_SPACING, return_index=True)[1]:
            self.world.pose = poses[index]
            self.world.measure_ranges()
        estimate = decode_estimate(self.messages["estimate"])
        completed = [outcome for outcome in self.outcomes if outcome.succeeded]
        return {
            "stopped": self.has_stopped,
            "reason": self.messages["status"].reason,
            "coverage": self.world.coverage,
            "map_coverage": self.compute_map_coverage(),
            "distance_m": arc_lengths[-1],
            "home_distance_m": math.dist(poses[0, :2], poses[-1, :2]),
            "seconds": min(self.idle_time, monotonic()) - self.start_time,
            "nodes": len(estimate.keys),
            "other_edges": len(estimate.compute_edges()) - (len(estimate.keys) - 1),
            "goals": len(self.outcomes),
            "completed_goals": len(completed),
            "predicted_gain": sum(outcome.predicted_gain for outcome in completed),
            "realised_gain": sum(outcome.realised_gain for outcome in completed),
        }

    def compute_map_coverage(self):
        """Return the fraction of the reachable floor that slam_toolbox's map knows. Its frame is the start pose."""
        grid = Grid.from_message(self.messages["map"])
        world_points = self.world.grid.to_map(np.argwhere(self.world.is_reachable)[:, ::-1] + 0.5)
        map_points = (world_points - self.start_pose[:2]) @ (1, 1j) * np.exp(-1j * self.start_pose[2])
        cells = np.floor(grid.to_cells(np.column_stack([map_points.real, map_points.imag]))).astype(int)
        cells = cells[((cells >= 0) & (cells < grid.cells.shape[::-1])).all(axis=1)]
        return np.count_nonzero(grid.cells[cells[:, 1], cells[:, 0]] >= 0) / len(world_points)


def run_exploration(map_path, seed, params_file, timeout, launch_arguments):
    """Launch one run, and return its figures."""
    os.environ.update(create_private_environment())
    settings = SimulatorSettings(**yaml.safe_load(params_file.read_text())["/**/simulator"]["ros__parameters"])
    world = World(read_map(map_path) if map_path else generate_world(seed, settings.size), seed, settings)
    command = ["ros2", "launch", "cbsp_ros", "explore.launch.py", "sim:=true", "private:=false", f"seed:={seed}"]
    command += [f"params_file:={params_file}", *([f"map:={map_path}"] if map_path else [])]
    observers = []

    def create_observer():
        observers.append(RunObserver(world, launch, timeout))
        return observers[0]

    signal.signal(signal.SIGINT, signal.default_int_handler)  # as a background job, the launch would inherit SIG_IGN
    with subprocess.Popen([*command, *launch_arguments], stdin=subprocess.DEVNULL, stdout=sys.stderr) as launch:
        try:
            run_node(create_observer)
            return observers[0].compute_metrics()
        finally:
            launch.send_signal(signal.SIGINT)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--map", help="a map_server YAML file (default: a generated building)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--params-file", type=Path, default=find_share_directory() / "config" / "explore.yaml")
    parser.add_argument("--timeout", type=float, default=1800, help="seconds")
    arguments, launch_arguments = parser.parse_known_args()
    metrics = run_exploration(arguments.map, arguments.seed, arguments.params_file, arguments.timeout, launch_arguments)
    print(json.dumps({"map": arguments.map or "generated", "seed": arguments.seed, **metrics}))


if __name__ == "__main__":
    main()
