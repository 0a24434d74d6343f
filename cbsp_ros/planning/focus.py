"""Resolve the parameter `focus` to keys of an estimate."""

import math
from dataclasses import replace

import numpy as np

from cbsp_ros.config import Config
from cbsp_ros.config.decision import MAP_FOCUS
from cbsp_ros.errors import InvalidInput
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.linalg.arrays import FloatArray

type FocusKeys = list[int] | dict[int, FloatArray] | None
"""Keys, keys with a tolerance for each tangent axis, or None for all variables."""

HEADING_LEVER_ARM = 10.0
"""Metres: a heading error counts as the position error that it causes at this distance."""


def apply_default_focus(config: Config) -> Config:
    """Return `config` with the focus `map` if it has no focus and `focus_map` is set.

    The gain about all variables is mostly local and never reaches zero, so it is a poor objective for paths.
    """
    return replace(config, focus=MAP_FOCUS) if config.focus_map and not config.focus else config


def resolve_focus(estimate: Estimate, config: Config) -> FocusKeys:
    """Return the keys that `config.focus` names; for `map`, evenly spaced poses with tolerances.

    The tolerances grow with the square root of the pose count, so that a gain does not depend on that count: while
    errors are below `map_tolerance`, it is about half the reduction of their mean square over `map_tolerance`².

    Raises:
        InvalidInput: If the focus is `map` and the robot's connected component has no poses.
    """
    if config.focus.strip() != MAP_FOCUS:
        return config.parse_focus_keys(estimate.current_key)
    pose_indices = estimate.pose_indices
    pose_count = len(pose_indices)
    if not pose_count:
        raise InvalidInput(f"the focus {MAP_FOCUS!r} needs a graph with poses")
    sample_count = min(config.focus_poses, pose_count)
    sampled_indices = pose_indices[pose_count - 1 - np.arange(sample_count) * pose_count // sample_count]
    heading_scale = 1 / HEADING_LEVER_ARM
    axis_scales = np.array([1, 1, heading_scale] if estimate.is_planar else [heading_scale] * 3 + [1] * 3)
    tolerances = axis_scales * config.map_tolerance * math.sqrt(sample_count)
    return dict.fromkeys(estimate.keys[sampled_indices].tolist(), tolerances)
