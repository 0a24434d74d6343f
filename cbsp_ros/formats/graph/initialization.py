"""Initial values from the measurements alone, by a linear relaxation that has no local minima.

If rotations may be any matrix, R_j = R_i·ΔR and t_j = t_i + R_i·Δt are linear. One sparse solve gives the rotations,
which are then orthogonalised, and a second gives the positions. In the plane, both are complex numbers.

The state has `block_size` columns: 1 complex column in 2-D, and 3 real ones in 3-D. Its first
`block_size * variable_count` rows are the rotations' columns, and the remaining rows are the positions.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from cbsp_ros.formats.graph.model import PRIOR_KINDS, EdgeGroup, GraphModel
from cbsp_ros.formats.graph.records import RecordKind
from cbsp_ros.formats.graph.transforms import (
    compute_planar_rotations,
    create_identity_transforms,
    invert_transforms,
    project_to_rotations,
)

_RELATIVE_DAMPING = 1e-14
_TRIANGULATION_DAMPING = 1e-9


def solve_linear_relaxation(model: GraphModel, component_labels: np.ndarray) -> np.ndarray:
    """Return an initial guess, with each connected component aligned to its priors or its first vertex.

    Args:
        model: The graph.
        component_labels: Each variable's connected component, numbered consecutively from 0.

    Returns:
        world_T_variable, of shape (variable_count, d+1, d+1).
    """
    variable_count = len(model.keys)
    dimension = model.dimension
    block_size = 1 if dimension == 2 else 3
    position_offset = block_size * variable_count
    rotation_equations, position_equations = _stack_equations(model, block_size)

    # The first pose of each connected component is held at the identity.
    state = np.zeros((position_offset + variable_count, block_size), complex if dimension == 2 else float)
    state[:position_offset] = np.tile(np.eye(block_size), (variable_count, 1))
    poses_first = np.argsort(model.is_point, kind="stable")
    is_free = np.ones(variable_count, bool)
    is_free[poses_first[np.unique(component_labels[poses_first], return_index=True)[1]]] = False
    is_free_rotation = np.repeat(is_free & ~model.is_point, block_size)
    if model.is_point.any():  # landmarks may be the only loop closures, and they couple rotations to positions
        equations = sparse.vstack([rotation_equations, position_equations], format="csr")
        _solve_in_place(equations, state, np.concatenate([is_free_rotation, is_free]))
    else:
        _solve_in_place(rotation_equations, state, np.concatenate([is_free_rotation, np.zeros(variable_count, bool)]))

    transforms = create_identity_transforms(variable_count, dimension)
    if dimension == 2:
        angles = np.angle(state[:position_offset, 0])
        transforms[:, :2, :2] = compute_planar_rotations(angles)
        state[:position_offset, 0] = np.exp(1j * angles)
    else:
        transforms[:, :3, :3] = project_to_rotations(state[:position_offset].reshape(-1, 3, 3).transpose(0, 2, 1))
        state[:position_offset] = transforms[:, :3, :3].transpose(0, 2, 1).reshape(-1, 3)
    _solve_in_place(position_equations, state, np.concatenate([np.zeros(position_offset, bool), is_free]))
    transforms[:, :dimension, dimension] = state[position_offset:].view(float)
    _triangulate_landmarks(model, transforms)
    return _align_components(model, component_labels, transforms)[component_labels] @ transforms


def _stack_equations(model: GraphModel, block_size: int) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Return the weighted rotation equations and position equations of all relative measurements."""
    variable_count = len(model.keys)
    no_equations = sparse.csr_array((0, (block_size + 1) * variable_count))
    rotation_blocks = [no_equations]
    position_blocks = [no_equations]
    for edges in model.edge_groups:
        if edges.kind not in (*PRIOR_KINDS, RecordKind.BEARING):
            rotation_equations, position_equations = _build_equations(edges, variable_count, block_size)
            rotation_blocks += rotation_equations
            position_blocks.append(position_equations)
    return sparse.vstack(rotation_blocks, format="csr"), sparse.vstack(position_blocks, format="csr")


def _build_equations(
    edges: EdgeGroup, variable_count: int, block_size: int
) -> tuple[list[sparse.csr_array], sparse.csr_array]:
    """Return the equations on each column of the rotations, and those on the positions."""
    if block_size == 3:
        deltas = edges.measurements[:, :3]
        rotation_axes = slice(0, 3)
        position_axes = slice(3, 6)
    else:
        deltas = edges.measurements[:, :1, ::2] + 1j * edges.measurements[:, 1:2, ::2]
        rotation_axes = slice(2, 3)
        position_axes = slice(0, 2)
    if edges.kind is not RecordKind.BETWEEN:
        position_axes = slice(1, 2) if edges.kind is RecordKind.BEARING_RANGE else slice(None)
    axis_weights = np.linalg.norm(edges.whiteners, axis=1)

    def build_matrix(columns: list[np.ndarray], entries: list[np.ndarray], axes: slice) -> sparse.csr_array:
        data = np.hstack(entries) * axis_weights[:, axes].mean(axis=1, keepdims=True)
        indptr = np.arange(len(data) + 1) * data.shape[1]
        shape = (len(data), (block_size + 1) * variable_count)
        return sparse.csr_array((data.ravel(), np.hstack(columns).ravel(), indptr), shape)

    ones = np.ones((len(deltas), 1))
    source_rotations = block_size * edges.sources[:, None] + np.arange(block_size)
    source_positions = block_size * variable_count + edges.sources[:, None]
    target_positions = block_size * variable_count + edges.targets[:, None]
    position_equations = build_matrix(
        [source_rotations, source_positions, target_positions], [deltas[:, :, -1], ones, -ones], position_axes
    )
    if edges.kind is not RecordKind.BETWEEN:
        return [], position_equations
    target_rotations = block_size * edges.targets[:, None]
    rotation_equations = [
        build_matrix([source_rotations, target_rotations + axis], [deltas[:, :, axis], -ones], rotation_axes)
        for axis in range(block_size)
    ]
    return rotation_equations, position_equations


def _solve_in_place(equations: sparse.csr_array, state: np.ndarray, is_free: np.ndarray) -> None:
    """Minimise |equations · state| over the free rows. Weak damping keeps unconstrained rows at their values."""
    if not is_free.any():
        return
    free_columns = equations[:, is_free].astype(state.dtype)
    normal_matrix = (free_columns.conj().T @ free_columns).tocsc()
    diagonal = normal_matrix.diagonal().real
    normal_matrix = (normal_matrix + sparse.diags(np.where(diagonal > 0, _RELATIVE_DAMPING * diagonal, 1.0))).tocsc()
    factor = splu(normal_matrix, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    for _ in range(2):  # one step of iterative refinement removes most of the damping's bias
        state[is_free] -= factor.solve(free_columns.conj().T @ (equations @ state))


def _triangulate_landmarks(model: GraphModel, transforms: np.ndarray) -> None:
    """Move each bearing-only landmark to its rays' intersection, or one metre along them if they are parallel."""
    ranged_kinds = (RecordKind.RELATIVE_POINT, RecordKind.BEARING_RANGE)
    ranged_landmarks = [edges.targets for edges in model.edge_groups if edges.kind in ranged_kinds]
    for edges in model.edge_groups:
        if edges.kind is not RecordKind.BEARING:
            continue
        rays = transforms[edges.sources] @ edges.measurements
        directions = rays[:, :2, 0]
        normals = rays[:, :2, 1]
        origins = rays[:, :2, 2]
        weights = normals[:, :, None] * normals[:, None, :] + _TRIANGULATION_DAMPING * np.eye(2)
        normal_matrices = np.zeros((len(transforms), 2, 2))
        right_hand_sides = np.zeros((len(transforms), 2, 1))
        np.add.at(normal_matrices, edges.targets, weights)
        np.add.at(right_hand_sides, edges.targets, weights @ (origins + directions)[:, :, None])
        landmarks = np.setdiff1d(edges.targets, np.concatenate([edges.targets[:0], *ranged_landmarks]))
        transforms[landmarks, :2, 2:] = np.linalg.solve(normal_matrices[landmarks], right_hand_sides[landmarks])


def _align_components(model: GraphModel, component_labels: np.ndarray, transforms: np.ndarray) -> np.ndarray:
    """Return world_T_component for each connected component.

    In ascending order of precedence, it matches the first vertex, the known positions, a pose prior or a fixed pose.
    """
    alignments = create_identity_transforms(component_labels.max() + 1, model.dimension)

    def align_first_poses(pose_indices: np.ndarray, world_T_poses: np.ndarray) -> None:
        labels, first_indices = np.unique(component_labels[pose_indices], return_index=True)
        alignments[labels] = world_T_poses[first_indices] @ invert_transforms(transforms[pose_indices[first_indices]])

    vertex_poses = np.flatnonzero(model.has_vertex & ~model.is_point)
    align_first_poses(vertex_poses, model.vertices[vertex_poses])

    for edges in model.edge_groups:
        if edges.kind is RecordKind.HORIZONTAL_PRIOR:
            for label in np.unique(component_labels[edges.sources]):
                in_component = component_labels[edges.sources] == label
                aligned = alignments[label] @ transforms[edges.sources[in_component]]
                correction = np.eye(4)
                correction[np.ix_([0, 1, 3], [0, 1, 3])] = _fit_transform(
                    aligned[:, :2, 3], edges.measurements[in_component, :2, 3], np.eye(2)
                )
                alignments[label] = correction @ alignments[label]

    variable_indices, known_positions = _collect_known_positions(model)
    for label in np.unique(component_labels[variable_indices]):
        in_component = component_labels[variable_indices] == label
        local_positions = transforms[variable_indices[in_component], :-1, -1]
        alignments[label] = _fit_transform(local_positions, known_positions[in_component], alignments[label, :-1, :-1])

    for edges in model.edge_groups:
        if edges.kind is RecordKind.POSE_PRIOR:
            align_first_poses(edges.sources, edges.measurements)
    fixed_poses = vertex_poses[model.is_fixed[vertex_poses]]
    align_first_poses(fixed_poses, model.vertices[fixed_poses])
    return alignments


def _fit_transform(local_positions: np.ndarray, world_positions: np.ndarray, rotation: np.ndarray) -> np.ndarray:
    """Return world_T_local for (count, d) positions. It has `rotation` if there are too few to determine that."""
    local_centroid = local_positions.mean(axis=0)
    world_centroid = world_positions.mean(axis=0)
    if len(np.unique(local_positions, axis=0)) >= len(rotation):
        rotation = project_to_rotations((world_positions - world_centroid).T @ (local_positions - local_centroid))
    transform = np.eye(len(rotation) + 1)
    transform[:-1, :-1] = rotation
    transform[:-1, -1] = world_centroid - rotation @ local_centroid
    return transform


def _collect_known_positions(model: GraphModel) -> tuple[np.ndarray, np.ndarray]:
    """Return the variable indices and world positions of fixed landmarks and position priors."""
    fixed_points = np.flatnonzero(model.is_fixed & model.has_vertex & model.is_point)
    variable_indices = [fixed_points]
    transforms = [model.vertices[fixed_points]]
    for edges in model.edge_groups:
        if edges.kind in (RecordKind.POSITION_PRIOR, RecordKind.POINT_PRIOR):
            variable_indices.append(edges.sources)
            transforms.append(edges.measurements)
    return np.concatenate(variable_indices), np.concatenate(transforms)[:, :-1, -1]
