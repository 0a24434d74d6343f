"""Move goals, routes, candidates and maps into the estimate's frame. Poses are x y z qx qy qz qw."""

import math
from dataclasses import replace

import numpy as np

from cbsp_ros.exchange.geometry import compose_poses, from_planar, to_planar
from cbsp_ros.exchange.messages import CandidateMessage
from cbsp_ros.linalg.arrays import FloatArray
from cbsp_ros.planning.grid import Grid
from cbsp_ros.planning.routes import Goal, Route

MAX_GRID_TILT = 0.1
"""Radians between the z axes of a grid's frame and the estimate's, beyond which the grid is not horizontal."""


def transform_proposal(proposal: Goal | Route, map_T_frame: FloatArray) -> Goal | Route:
    """Return a goal or route of 7-number poses in the estimate's frame. A zero quaternion stays zero."""
    with np.errstate(all="ignore"):  # planning rejects poses that are not finite
        if isinstance(proposal, Goal):
            return replace(proposal, pose=compose_poses(map_T_frame, proposal.pose))
        return replace(proposal, poses=compose_poses(map_T_frame, proposal.poses))


def transform_candidates(candidates: CandidateMessage, map_T_frame: FloatArray) -> CandidateMessage:
    """Return the candidates with the paths of their `specs` in the estimate's frame."""
    with np.errstate(all="ignore"):
        specs = [
            replace(spec, path=compose_poses(map_T_frame, np.reshape(spec.path, (-1, 7)))) for spec in candidates.specs
        ]
    return replace(candidates, specs=specs, frame_id="")


def transform_grid(grid: Grid, map_T_frame: FloatArray, previous: Grid | None = None) -> Grid | None:
    """Return `grid` in the estimate's frame, or None if it would not be horizontal there.

    Args:
        grid: The grid in its own frame.
        map_T_frame: That frame's pose.
        previous: An earlier result for the same grid. It is returned again if no cell has moved by more than its side,
            so that what the planner has cached for it stays valid.
    """
    if math.hypot(*map_T_frame[3:5]) > math.sin(MAX_GRID_TILT / 2):
        return None
    x, y, yaw = to_planar(compose_poses(map_T_frame, from_planar(grid.origin)))
    if previous is not None:
        rotation = abs(math.remainder(yaw - previous.origin[2], math.tau))
        shift_in_cells = math.dist((x, y), previous.origin[:2]) / grid.resolution
        if shift_in_cells + rotation * math.hypot(*grid.cells.shape) <= 1:
            return previous
    return replace(grid, origin=(x, y, yaw))
