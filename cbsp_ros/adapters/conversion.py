"""Conversion of a `SlamGraph` to an `Estimate`: validate, whiten, anchor and linearise."""

import numpy as np

from cbsp_ros import limits
from cbsp_ros.adapters.graph import LinkKind, Links, SlamGraph, build_pose_axis_masks
from cbsp_ros.adapters.noise import build_pose_diagonal, compute_whiteners
from cbsp_ros.adapters.settings import AdapterSettings
from cbsp_ros.belief.factor_jacobians import compute_bearing_range_jacobians, compute_relative_pose_jacobians
from cbsp_ros.errors import InvalidInput, format_key
from cbsp_ros.exchange.estimate import Estimate, mark_gauge_anchors
from cbsp_ros.exchange.geometry import (
    ANCHOR_SIGMA,
    IDENTITY_POSE,
    SPATIAL_TANGENT,
    compute_rotation_matrices,
    from_planar,
    is_valid_pose,
    normalize_poses,
    to_planar,
)
from cbsp_ros.exchange.variables import VariableKind
from cbsp_ros.linalg.arrays import BoolArray, FloatArray, IntArray
from cbsp_ros.linalg.block_jacobian import BlockJacobian
from cbsp_ros.linalg.components import label_components

WEAK_ANCHOR_SIGMAS = np.sqrt([2, 2, 2, 2, 2, 1e-2])
"""The anchor's noise on those of x y z rx ry rz that GPS or gravity measure, as RTAB-Map sets it."""

_CHUNK_LINK_COUNT = 1024  # keeps a chunk's 6 by 6 matrices in the CPU cache


def convert_to_estimate(
    graph: SlamGraph, settings: AdapterSettings, stream_id: int = 0, revision: int = 0
) -> tuple[Estimate, list[str]]:
    """Linearise `graph` at its own poses.

    Args:
        graph: The output of an adapter.
        settings: Supplies the fallback noise and the default frame.
        stream_id: Copied to the estimate.
        revision: Copied to the estimate.

    Returns:
        The estimate, and a warning for everything that was dropped or assumed.

    Raises:
        InvalidInput: The robot's pose is invalid, or no link has valid noise.
    """
    limits.check_limit("poses", len(graph.keys), limits.MAX_VARIABLES)
    warnings = list(graph.warnings)
    keys, poses, is_point = _collect_valid_variables(graph, warnings)

    links = graph.links.take_rows(np.isin(graph.links.sources, keys) & np.isin(graph.links.targets, keys))
    links = _whiten_links(links, graph, settings, warnings)
    links = links._replace(sources=np.searchsorted(keys, links.sources), targets=np.searchsorted(keys, links.targets))

    is_kept = _find_constrained_variables(links, is_point, graph.is_planar)
    new_indices = np.cumsum(is_kept) - 1
    links = links.take_rows(is_kept[links.sources] & is_kept[links.targets])
    links = links._replace(sources=new_indices[links.sources], targets=new_indices[links.targets])
    keys = keys[is_kept]
    poses = poses[is_kept]
    is_point = is_point[is_kept]

    jacobian = _build_jacobian(links, poses, is_point, graph.is_planar)
    point_kind = VariableKind.POINT2 if graph.is_planar else VariableKind.POINT3
    pose_kind = VariableKind.POSE2 if graph.is_planar else VariableKind.POSE3
    kinds = np.where(is_point, point_kind, pose_kind).astype(np.uint8)
    frame_id = graph.frame_id or settings.map_frame
    return Estimate(keys, kinds, poses, jacobian, graph.current_key, frame_id, stream_id, revision), warnings


def _collect_valid_variables(graph: SlamGraph, warnings: list[str]) -> tuple[np.ndarray, FloatArray, BoolArray]:
    """Return the keys, poses and `is_point` of the valid variables, by ascending key and without duplicates."""
    keys, first_indices = np.unique(graph.keys, return_index=True)
    is_point = graph.is_point[first_indices]
    poses, is_valid = _sanitize_poses(graph.poses[first_indices], is_point, graph.is_planar)
    if not is_valid.all():
        example = format_key(keys[~is_valid][0])
        warnings.append(f"{(~is_valid).sum():,} poses are not valid and were left out, such as {example}")
    if graph.current_key not in keys[is_valid & ~is_point]:
        raise InvalidInput(f"the robot's pose, {format_key(graph.current_key)}, is not a valid pose")
    return keys[is_valid], poses[is_valid], is_point[is_valid]


def _sanitize_poses(poses: FloatArray, ignore_rotation: BoolArray, is_planar: bool) -> tuple[FloatArray, BoolArray]:
    """Return normalised poses, projected if planar, and which were valid. RTAB-Map's null pose is all zeros."""
    poses = poses.copy()
    poses[ignore_rotation, 3:] = IDENTITY_POSE[3:]
    is_valid = is_valid_pose(poses)
    poses[~is_valid] = IDENTITY_POSE
    poses = normalize_poses(poses)
    return from_planar(to_planar(poses)) if is_planar else poses, is_valid


def _whiten_links(links: Links, graph: SlamGraph, settings: AdapterSettings, warnings: list[str]) -> Links:
    """Return the valid links, with whiteners as their `noise`."""

    def add_warning(is_affected: BoolArray, description: str) -> None:
        if is_affected.any():
            example = f"{format_key(links.sources[is_affected][0])} to {format_key(links.targets[is_affected][0])}"
            warnings.append(f"{is_affected.sum():,} of {len(is_affected):,} links, such as {example}, {description}")

    ignore_rotation = np.isin(links.kinds, (LinkKind.MAP_FRAME_PRIOR, LinkKind.BEARING_RANGE))
    measured_poses, has_valid_transform = _sanitize_poses(links.measured_poses, ignore_rotation, graph.is_planar)
    is_binary = np.isin(links.kinds, (LinkKind.RELATIVE_POSE, LinkKind.BEARING_RANGE))
    has_valid_transform &= (links.sources != links.targets) == is_binary
    add_warning(~has_valid_transform, "have no valid transform and were left out")

    whiteners = np.empty(links.noise.shape)
    has_valid_noise = np.empty(len(links.kinds), bool)
    for rows in _split_into_chunks(links):
        whiteners[rows], has_valid_noise[rows] = compute_whiteners(
            links.noise[rows], links.axis_masks[rows], graph.noise_is_information
        )
    reason = f"have a zero or invalid {'information matrix' if graph.noise_is_information else 'covariance'}"
    if settings.fallback_sigma:
        uses_fallback = ~has_valid_noise & (links.kinds != LinkKind.BEARING_RANGE)
        whiteners[uses_fallback] = build_pose_diagonal(1 / settings.fallback_sigma, 1 / settings.fallback_heading_sigma)
        fallback = f"σ = {settings.fallback_sigma:g} m and {settings.fallback_heading_sigma:g} rad"
        add_warning(uses_fallback, f"{reason} and got {fallback}")
        has_valid_noise |= uses_fallback
    hint = "set fallback_sigma and fallback_heading_sigma to give them a noise"
    if len(has_valid_noise) and not has_valid_noise.any():
        raise InvalidInput(f"all {len(has_valid_noise):,} links {reason}: {hint}")
    add_warning(~has_valid_noise, f"{reason} and were left out; {hint}")
    links = links._replace(measured_poses=measured_poses, noise=whiteners)
    return links.take_rows(has_valid_transform & has_valid_noise)


def _find_constrained_variables(links: Links, is_point: BoolArray, is_planar: bool) -> BoolArray:
    """Return a mask of every pose, and of the observed points with at least as many rows as dimensions."""
    row_counts = np.bincount(links.targets, links.axis_masks.sum(axis=1), len(is_point))
    is_observed = np.isin(np.arange(len(is_point)), links.targets[links.kinds == LinkKind.BEARING_RANGE])
    return ~is_point | (is_observed & (row_counts >= (2 if is_planar else 3)))


def _build_jacobian(links: Links, poses: FloatArray, is_point: BoolArray, is_planar: bool) -> BlockJacobian:
    """Return the whitened Jacobian of `links` and of the anchors that they need."""
    chunks = [links.take_rows(rows) for rows in _split_into_chunks(links)]
    labels = label_components(len(poses), links.sources, links.targets)
    anchors = _build_anchors(links, labels, poses, is_point, is_planar)
    chunks.append(anchors)
    variable_axis_masks = build_pose_axis_masks(len(poses), is_planar)
    variable_axis_masks[is_point, 3:] = False
    arrays = zip(*(_linearize_links(chunk, poses, variable_axis_masks, is_planar) for chunk in chunks))
    jacobian = BlockJacobian.from_arrays(variable_axis_masks.sum(axis=1), *map(np.concatenate, arrays))
    return mark_gauge_anchors(jacobian, anchors.sources) if labels.any() else jacobian


def _build_anchors(links: Links, labels: IntArray, poses: FloatArray, is_point: BoolArray, is_planar: bool) -> Links:
    """Return a prior on the first pose of each connected component that has none, weak on its measured axes."""
    is_absolute = links.kinds == LinkKind.MAP_FRAME_PRIOR
    is_measured_axis = np.zeros((len(poses), 6), bool)  # by component label
    np.logical_or.at(is_measured_axis, labels[links.sources[is_absolute]], links.axis_masks[is_absolute])
    is_measured_axis[:, 3:] |= is_measured_axis[:, :1]  # separate position fixes also determine the attitude

    anchored_labels = labels[links.sources[links.kinds == LinkKind.POSE_PRIOR]]
    unanchored = np.flatnonzero(~is_point & ~np.isin(labels, anchored_labels))
    indices = unanchored[np.unique(labels[unanchored], return_index=True)[1]]
    whiteners = np.eye(6) / np.where(is_measured_axis[labels[indices]], WEAK_ANCHOR_SIGMAS, ANCHOR_SIGMA)[:, None]
    kinds = np.full(len(indices), LinkKind.MAP_FRAME_PRIOR)
    return Links(kinds, indices, indices, poses[indices], whiteners, build_pose_axis_masks(len(indices), is_planar))


def _split_into_chunks(links: Links) -> list[slice]:
    return [slice(start, start + _CHUNK_LINK_COUNT) for start in range(0, len(links.kinds), _CHUNK_LINK_COUNT)]


def _linearize_links(
    links: Links, poses: FloatArray, variable_axis_masks: BoolArray, is_planar: bool
) -> tuple[np.ndarray, ...]:
    """Return the row counts, arities, variable indices and entries of the links' whitened Jacobians."""
    blocks = np.zeros((len(links.kinds), 6, 2, 6))  # link, row, source or target, column
    for kind in np.unique(links.kinds):
        rows = np.flatnonzero(links.kinds == kind)
        sources = poses[links.sources[rows]]
        targets = poses[links.targets[rows]]
        blocks[rows] = _compute_link_jacobians(kind, sources, targets, links.measured_poses[rows], is_planar)

    endpoints = np.stack([links.sources, links.targets], axis=1)
    has_block = np.stack([np.ones(len(endpoints), bool), links.sources != links.targets], axis=1)
    column_masks = variable_axis_masks[endpoints] & has_block[:, :, None]
    if not is_planar:
        blocks = blocks[..., SPATIAL_TANGENT]
        column_masks = column_masks[..., SPATIAL_TANGENT]
    whitened = links.noise @ blocks.reshape(-1, 6, 12)
    entries = whitened[links.axis_masks[:, :, None] & column_masks.reshape(-1, 1, 12)]
    return links.axis_masks.sum(axis=1), has_block.sum(axis=1), endpoints[has_block], entries


def _compute_link_jacobians(
    kind: LinkKind, sources: FloatArray, targets: FloatArray, measured_poses: FloatArray, is_planar: bool
) -> FloatArray:
    """Return unwhitened Jacobians of links of one `kind`, of shape (link_count, 6, 2, 6), translation first."""
    if kind == LinkKind.RELATIVE_POSE:
        return compute_relative_pose_jacobians(sources, targets, measured_poses).reshape(-1, 6, 2, 6)
    blocks = np.zeros((len(sources), 6, 2, 6))
    if kind == LinkKind.POSE_PRIOR:  # a relative pose from the origin
        origins = np.tile(IDENTITY_POSE, (len(sources), 1))
        blocks[:, :, 0] = compute_relative_pose_jacobians(origins, sources, measured_poses)[:, :, 6:]
        return blocks
    map_R_source = compute_rotation_matrices(sources)
    if kind == LinkKind.MAP_FRAME_PRIOR:
        blocks[:, :3, 0, :3] = map_R_source
        blocks[:, 3:, 0, 3:] = map_R_source
        return blocks
    offsets = targets[:, :3] - sources[:, :3]
    jacobians = compute_bearing_range_jacobians(map_R_source, offsets, "planar" if is_planar else "unit3")
    jacobians[np.isnan(jacobians)] = 0  # a point at the pose's own position contributes no information
    blocks[:, :3, 0] = jacobians[:, :, :6]
    blocks[:, :3, 1, :3] = jacobians[:, :, 6:]
    return blocks
