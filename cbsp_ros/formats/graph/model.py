"""A graph file as validated arrays: variables, and measurements between them in GTSAM's tangent order."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from cbsp_ros import limits
from cbsp_ros.errors import FileError
from cbsp_ros.formats.file_access import FilePath
from cbsp_ros.formats.graph.noise import NoiseOptions, compute_whiteners
from cbsp_ros.formats.graph.records import RecordKind, RecordTable, read_records
from cbsp_ros.formats.graph.rtabmap import apply_switches, find_tag_ids, get_switch_values
from cbsp_ros.formats.graph.transforms import (
    compute_adjoints,
    compute_planar_rotations,
    create_identity_transforms,
    invert_transforms,
)

OBSERVATION_KINDS = (RecordKind.RELATIVE_POINT, RecordKind.BEARING, RecordKind.BEARING_RANGE)
PRIOR_KINDS = (
    RecordKind.POSE_PRIOR,
    RecordKind.POSITION_PRIOR,
    RecordKind.POINT_PRIOR,
    RecordKind.HORIZONTAL_PRIOR,
    RecordKind.GRAVITY_PRIOR,
    RecordKind.ORIENTATION_PRIOR,
)
_SYMBOL_INDEX_BITS = 56
_LANDMARK_SYMBOL = np.uint64(ord("l") << _SYMBOL_INDEX_BITS)
_QUATERNION_NORM_TOLERANCE = 0.05
_MAX_GRAVITY_TILT = 1e-3


@dataclass(frozen=True)
class EdgeGroup:
    """The measurements of one tag.

    Attributes:
        kind: What they measure.
        lines: Line numbers, of shape (edge_count,).
        sources: Variable indices, of shape (edge_count,).
        targets: Variable indices, equal to `sources` for priors.
        measurements: Homogeneous transforms, of shape (edge_count, d+1, d+1). A bearing is stored as the rotation,
            and a bearing with a range also as the translation. The world's z axis in the body frame, which a gravity
            prior measures, is stored as the translation.
        whiteners: Upper-triangular W with WᵀW the information, of shape (edge_count, residual_dim, residual_dim).
        link_types: RTAB-Map's type of each link, or `NO_LINK_TYPE`, of shape (edge_count,).
    """

    kind: RecordKind
    lines: np.ndarray
    sources: np.ndarray
    targets: np.ndarray
    measurements: np.ndarray
    whiteners: np.ndarray
    link_types: np.ndarray


@dataclass(frozen=True)
class GraphModel:
    """Variables by ascending key, and the measurements between them.

    Attributes:
        keys: uint64 keys, of shape (variable_count,). The masks have the same shape.
        is_point: Whether a variable is a landmark and not a pose.
        is_tag: Whether a variable is one of RTAB-Map's tags, a landmark that is stored as a pose.
        vertices: world_T_variable, of shape (variable_count, d+1, d+1); the identity where `has_vertex` is false.
        has_vertex: Whether the file gives a variable's value.
        is_fixed: Whether a `FIX` record names a variable.
        edge_groups: The measurements, grouped by tag.
        switch_lines: For each switchable edge's line, the lines of its switch's vertex and prior.
        notes: What was ignored or assumed.
    """

    keys: np.ndarray
    is_point: np.ndarray
    is_tag: np.ndarray
    vertices: np.ndarray
    has_vertex: np.ndarray
    is_fixed: np.ndarray
    edge_groups: list[EdgeGroup]
    switch_lines: dict[int, list[int]]
    notes: list[str]

    @property
    def current_key(self) -> int | None:
        """The highest key of a pose that is not a tag, or None if there is no such pose."""
        pose_keys = self.keys[~self.is_point & ~self.is_tag]
        return int(pose_keys[-1]) if len(pose_keys) else None

    @property
    def dimension(self) -> int:
        """The spatial dimension d, 2 or 3."""
        return self.vertices.shape[1] - 1


def read_model(path: FilePath, noise_options: NoiseOptions, ignored_tags: Collection[str] = ()) -> GraphModel:
    """Parse a file and check that its records are consistent. Records with `ignored_tags` are skipped."""
    notes: list[str] = []
    tables, is_rtabmap = read_records(path, ignored_tags, notes)
    tables, switch_lines = apply_switches(tables, notes)
    edge_tables = [table for table in tables if table.layout.residual_dim]
    if not edge_tables:
        raise FileError(path, "there are no edges, so this is not a graph")
    dimension = next(table.layout.dimension for table in tables if table.layout.dimension)
    for table in tables:
        if table.layout.dimension not in (0, dimension):
            table.reject_records(table.lines > 0, f"is {table.layout.dimension}-D, but the file began in {dimension}-D")

    pose_ids = _collect_ids(tables, is_point=False)
    point_ids = _collect_ids(tables, is_point=True)
    point_key_offset = _choose_point_key_offset(path, pose_ids, point_ids, notes)
    point_keys = _collect_ids(edge_tables, is_point=True) + point_key_offset
    keys = np.union1d(_collect_ids(edge_tables, is_point=False), point_keys)
    limits.check_limit(f"variables in {path}", len(keys), limits.MAX_VARIABLES)
    if unused_count := len(pose_ids) + len(point_ids) - len(keys):
        notes.append(f"vertices that are in no edge were ignored: {unused_count:,}")

    vertices, has_vertex = _collect_vertices(tables, keys, point_key_offset, dimension)
    is_fixed = np.zeros(len(keys), bool)
    if fix_table := _find_table(tables, RecordKind.FIX):
        fixed_ids = fix_table.ids[:, 0]
        is_pose = np.isin(fixed_ids, pose_ids)
        fix_table.reject_records(
            ~is_pose & ~np.isin(fixed_ids, point_ids), "names a vertex that the file does not have"
        )
        is_fixed = np.isin(keys, np.where(is_pose, fixed_ids, fixed_ids + point_key_offset))

    offset_table = _find_table(tables, RecordKind.SENSOR_OFFSET)
    edge_groups = []
    for table in edge_tables:
        whiteners = compute_whiteners(table, noise_options, notes) * get_switch_values(table, tables)[:, None, None]
        edge_groups.append(_build_edge_group(table, keys, point_key_offset, offset_table, whiteners))
    is_tag = np.isin(keys, find_tag_ids(tables) if is_rtabmap else np.zeros(0, np.uint64))
    model = GraphModel(
        keys, np.isin(keys, point_keys), is_tag, vertices, has_vertex, is_fixed, edge_groups, switch_lines, notes
    )
    if is_tag.any():
        notes.append(
            f"vertices read as RTAB-Map's tags, not robot poses: {is_tag.sum():,}, from id {keys[is_tag][0]};"
            f" the robot's last pose is {model.current_key}"
        )
    return model


def find_duplicates(rows: np.ndarray) -> np.ndarray:
    """Return a mask of the entries along the first axis that equal an earlier entry."""
    is_duplicate = np.ones(len(rows), bool)
    is_duplicate[np.unique(rows, axis=0, return_index=True)[1]] = False
    return is_duplicate


def _find_table(tables: list[RecordTable], kind: RecordKind) -> RecordTable | None:
    return next((table for table in tables if table.layout.kind is kind), None)


def _collect_ids(tables: list[RecordTable], is_point: bool) -> np.ndarray:
    """Return the distinct ids that the tables use for landmarks, or for poses."""
    columns = [np.zeros(0, np.uint64)]
    for table in tables:
        kind = table.layout.kind
        if kind in (RecordKind.FIX, RecordKind.SENSOR_OFFSET, RecordKind.SWITCH, RecordKind.SWITCH_PRIOR):
            continue
        if (kind in (RecordKind.POINT, RecordKind.POINT_PRIOR)) == is_point:
            columns.append(table.ids[:, 0])
        if kind in (OBSERVATION_KINDS if is_point else (RecordKind.BETWEEN,)):
            columns.append(table.ids[:, 1])
    return np.unique(np.concatenate(columns))


def _choose_point_key_offset(
    path: FilePath, pose_ids: np.ndarray, point_ids: np.ndarray, notes: list[str]
) -> np.uint64:
    """Return what to add to a landmark's id to get its key: 0, or the symbol `l` if poses use the same ids."""
    if not np.isin(point_ids, pose_ids).any():
        return np.uint64(0)
    if point_ids.max() >= 1 << _SYMBOL_INDEX_BITS or np.isin(point_ids + _LANDMARK_SYMBOL, pose_ids).any():
        raise FileError(path, f"id {np.intersect1d(point_ids, pose_ids)[0]} names both a pose and a landmark")
    notes.append("poses and landmarks share ids, so landmark N has the key lN")
    return _LANDMARK_SYMBOL


def _collect_vertices(
    tables: list[RecordTable], keys: np.ndarray, point_key_offset: np.uint64, dimension: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return `GraphModel.vertices` and `GraphModel.has_vertex`."""
    vertices = create_identity_transforms(len(keys), dimension)
    has_vertex = np.zeros(len(keys), bool)
    seen_keys = np.zeros(0, np.uint64)
    for table in tables:
        if table.layout.kind not in (RecordKind.POSE, RecordKind.POINT):
            continue
        vertex_keys = table.ids[:, 0] + point_key_offset if table.layout.kind is RecordKind.POINT else table.ids[:, 0]
        is_duplicate = find_duplicates(vertex_keys) | np.isin(vertex_keys, seen_keys)
        table.reject_records(is_duplicate, "gives a vertex that another line gives too")
        seen_keys = np.concatenate([seen_keys, vertex_keys])
        is_used = np.isin(vertex_keys, keys)
        indices = np.searchsorted(keys, vertex_keys[is_used])
        vertices[indices] = _build_transforms(table, dimension)[is_used]
        has_vertex[indices] = True
    return vertices, has_vertex


def _build_edge_group(
    table: RecordTable,
    keys: np.ndarray,
    point_key_offset: np.uint64,
    offset_table: RecordTable | None,
    whiteners: np.ndarray,
) -> EdgeGroup:
    """Convert measurements and their whiteners from the sensor frame to the body frame."""
    kind = table.layout.kind
    source_keys = table.ids[:, 0] + point_key_offset if kind is RecordKind.POINT_PRIOR else table.ids[:, 0]
    if kind in PRIOR_KINDS:
        target_keys = source_keys
    elif kind in OBSERVATION_KINDS:
        target_keys = table.ids[:, 1] + point_key_offset
    else:
        target_keys = table.ids[:, 1]
        table.reject_records(source_keys == target_keys, "connects a pose to itself")

    measurements = _build_transforms(table, table.layout.dimension)
    if table.tag == "EDGE_SE3_TRACKXYZ":
        body_T_sensor = _get_sensor_offsets(table, offset_table)
        measurements = body_T_sensor @ measurements
        whiteners = whiteners @ body_T_sensor[:, :3, :3].transpose(0, 2, 1)
    elif table.tag == "EDGE_SE3_PRIOR":
        sensor_T_body = invert_transforms(_get_sensor_offsets(table, offset_table))
        measurements = measurements @ sensor_T_body
        whiteners = whiteners @ compute_adjoints(sensor_T_body)
    sources = np.searchsorted(keys, source_keys)
    targets = np.searchsorted(keys, target_keys)
    return EdgeGroup(kind, table.lines, sources, targets, measurements, np.linalg.qr(whiteners).R, table.link_types)


def _get_sensor_offsets(table: RecordTable, offset_table: RecordTable | None) -> np.ndarray:
    """Return body_T_sensor for each record of `table`, whose last id names the offset."""
    requested_ids = table.ids[:, -1]
    defined_ids = np.zeros(0, np.uint64) if offset_table is None else offset_table.ids[:, 0]
    is_undefined = ~np.isin(requested_ids, defined_ids)
    table.reject_records(is_undefined, "names a sensor offset that no PARAMS_SE3OFFSET record gives")
    assert offset_table is not None
    transforms = _build_transforms(offset_table, 3)
    unique_ids, first_indices, groups = np.unique(defined_ids, return_index=True, return_inverse=True)
    is_inconsistent = (transforms != transforms[first_indices[groups]]).any(axis=(1, 2))
    offset_table.reject_records(is_inconsistent, "contradicts an earlier line")
    return transforms[first_indices[np.searchsorted(unique_ids, requested_ids)]]


def _build_transforms(table: RecordTable, dimension: int) -> np.ndarray:
    """Return each record's vertex or measurement as a homogeneous transform."""
    kind = table.layout.kind
    values = table.numbers[:, : table.layout.value_count]
    transforms = create_identity_transforms(len(values), dimension)
    if kind in (RecordKind.BEARING, RecordKind.BEARING_RANGE):
        transforms[:, :2, :2] = compute_planar_rotations(values[:, 0])
        if kind is RecordKind.BEARING_RANGE:
            table.reject_records(values[:, 1] <= 0, "has a range that is not positive")
            transforms[:, :2, 2] = transforms[:, :2, 0] * values[:, 1:]
        return transforms
    if kind is RecordKind.GRAVITY_PRIOR:
        world_vectors, body_vectors = np.hsplit(values, 2)
        is_tilted = np.hypot(*world_vectors[:, :2].T) >= _MAX_GRAVITY_TILT * np.abs(world_vectors[:, 2])
        lengths = np.linalg.norm(body_vectors, axis=1, keepdims=True)
        table.reject_records(
            is_tilted | (lengths[:, 0] == 0), "must give the world's z axis and its measured direction"
        )
        transforms[:, :3, 3] = np.sign(world_vectors[:, 2:]) * body_vectors / lengths
        return transforms
    if kind is RecordKind.ORIENTATION_PRIOR:
        orientations = np.roll(values, -1, axis=1)  # the file has w first
    else:
        positions, orientations = np.hsplit(values, [dimension])
        transforms[:, : positions.shape[1], dimension] = positions
    if orientations.shape[1] == 1:
        transforms[:, :2, :2] = compute_planar_rotations(orientations[:, 0])
    elif orientations.shape[1]:
        from scipy.spatial.transform import Rotation  # slow to import, and not needed for planar files

        if orientations.shape[1] == 4:
            norm_errors = np.abs(np.linalg.norm(orientations, axis=1) - 1)
            table.reject_records(norm_errors > _QUATERNION_NORM_TOLERANCE, "has a quaternion that is not of length 1")
            transforms[:, :3, :3] = Rotation.from_quat(orientations).as_matrix()
        else:
            transforms[:, :3, :3] = Rotation.from_euler("xyz", orientations).as_matrix()
    return transforms
