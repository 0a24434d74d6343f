"""Exploration beside a mapper that behaves as slam_toolbox does, with an executor that stops short as Nav2 does."""

import math
from itertools import pairwise

import gtsam
import numpy as np
import pytest

from cbsp_ros.config import Config
from cbsp_ros.estimation.mapper import Mapper
from cbsp_ros.exchange.geometry import from_planar
from cbsp_ros.planning.frames import RobotFrames
from cbsp_ros.planning.grid import FREE, OCCUPIED, UNKNOWN, Grid
from cbsp_ros.planning.mission import MissionState, Phase
from cbsp_ros.planning.planner import plan
from cbsp_ros.planning.routes import resample_path
from cbsp_ros.sim.floor_plans import generate_world
from cbsp_ros.sim.world import World

NODE_SPACING = 0.92
ARRIVAL_TOLERANCE = 0.25
RESOLUTION = 0.05
MIN_PASS_COUNT = 3
HALL = Grid(np.zeros((130, 160), np.int8), 0.1)


class SparseSlam:
    """Ignores beams with no return, needs three passes through a cell, and crops the map to its poses and returns."""

    def __init__(self, world):
        self.world = world
        self.mapper = Mapper(gtsam.Pose2(*world.pose))
        self.pass_counts = np.zeros((400, 400), int)
        self.hit_counts = np.zeros((400, 400), int)
        self.add_scan()

    def add_scan(self):
        ranges = self.world.measure_ranges()
        position = self.world.pose[:2] + 1
        self.pass_counts[tuple((position[::-1] / RESOLUTION).astype(int))] += 1
        for angle, distance in zip(self.world.beam_angles + self.world.pose[2], ranges):
            if math.isfinite(distance):
                steps = np.linspace(0, distance + RESOLUTION / 2, int(distance / RESOLUTION) + 2)[:, None]
                columns, rows = ((position + steps * (math.cos(angle), math.sin(angle))) / RESOLUTION).astype(int).T
                self.pass_counts[rows, columns] += 1
                self.hit_counts[rows[-1], columns[-1]] += 1

    def render_grid(self):
        cells = np.where(self.hit_counts > 0.1 * self.pass_counts, OCCUPIED, FREE)
        cells[self.pass_counts < MIN_PASS_COUNT] = UNKNOWN
        rows, columns = np.nonzero(self.pass_counts)
        origin = columns.min() * RESOLUTION - 1, rows.min() * RESOLUTION - 1, 0
        return Grid(cells[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1], RESOLUTION, origin)

    def drive_path(self, path):
        """Drive to `ARRIVAL_TOLERANCE` before the end, and return whether no wall was in the way."""
        world = self.world
        points = resample_path(np.vstack([world.pose[:2], path[:, :2]]), 0.05)
        for start, end in pairwise(points[: -round(ARRIVAL_TOLERANCE / 0.05)]):
            dx, dy = end - start
            world.move_robot(math.hypot(dx, dy), math.remainder(math.atan2(dy, dx) - world.pose[2], math.tau))
            if math.dist(self.mapper.pose.translation(), world.pose[:2]) >= NODE_SPACING:
                self.mapper.move(self.mapper.pose.between(gtsam.Pose2(*world.pose)), [0.057, 0.057, 0.011])
                self.mapper.update()
                self.add_scan()
            if world.has_collided:
                return False
        return True


def plan_next_goal(slam, config, mission=None, blacklist=()):
    frames = RobotFrames(from_planar(slam.world.pose))
    grid = slam.render_grid()
    return plan(slam.mapper.estimate(), config, grid, blacklisted_positions=blacklist, frames=frames, mission=mission)


@pytest.mark.parametrize("clearing_range", [0.0, 2.5])
@pytest.mark.parametrize("seed", range(4))
def test_first_goal_adds_a_key_frame(seed, clearing_range):
    slam = SparseSlam(World(generate_world(seed, 16), seed))
    result = plan_next_goal(slam, Config(pose_spacing=NODE_SPACING, clearing_range=clearing_range))
    goal = result.goals[result.decision.chosen[0]]
    assert math.dist(goal[:2], slam.world.pose[:2]) > NODE_SPACING + ARRIVAL_TOLERANCE


@pytest.mark.parametrize("world_map", [HALL, generate_world(7, 14)], ids=["hall", "building"])
def test_robot_covers_floor_and_stops(world_map):
    slam = SparseSlam(World(world_map, seed=1))
    config = Config(pose_spacing=NODE_SPACING, clearing_range=2.5, sensors="", robot_radius=0.25)
    mission = MissionState()
    blacklist = []
    for _ in range(150):
        result = plan_next_goal(slam, config, mission, blacklist)
        if result.mission.phase == Phase.FINISHED:
            break
        if not result.decision.chosen:
            blacklist.clear()
            continue
        (index,) = result.decision.chosen
        pose_count = slam.mapper.pose_count
        if slam.drive_path(result.decision.candidates.path(index)):
            assert slam.mapper.pose_count > pose_count
            mission = mission.record_arrival(result.goals[index])
        else:
            mission = mission.record_failure(result.goals[index])
            blacklist.append(result.goals[index])
    assert result.mission.phase == Phase.FINISHED
    assert slam.world.coverage > 0.99
