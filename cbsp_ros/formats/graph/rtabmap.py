"""What RTAB-Map adds to the g2o format: switchable edges, which come from Vertigo, link types, and tags."""

from collections import defaultdict

import numpy as np

from cbsp_ros.formats.graph.records import NO_LINK_TYPE, RecordKind, RecordTable

ODOMETRY_LINK_TYPES = (0, 6)
"""A neighbour, and a merged neighbour."""
LANDMARK_LINK_TYPE = 8
MIN_SWITCH_VALUE = 1e-3
"""Below this an edge keeps under a millionth of its information, and is left out."""


def get_switch_values(table: RecordTable, tables: list[RecordTable]) -> np.ndarray:
    """Return the factor from 0 to 1 on each record's residual: its switch's value, or 1 if it has no switch."""
    if not _is_switchable(table):
        return np.ones(len(table.lines))
    values_by_id = {
        switch_id: value
        for switches in tables
        if switches.layout.kind is RecordKind.SWITCH
        for switch_id, value in zip(switches.ids[:, 0].tolist(), switches.numbers[:, 0])
    }
    values = np.array([values_by_id.get(switch_id, np.nan) for switch_id in table.ids[:, 2].tolist()])
    table.reject_records(np.isnan(values), "names a switch that no VERTEX_SWITCH record gives")
    return values.clip(0, 1)


def apply_switches(tables: list[RecordTable], notes: list[str]) -> tuple[list[RecordTable], dict[int, list[int]]]:
    """Return `tables` without the edges that are switched off, and `GraphModel.switch_lines`.

    A switch's id may equal a pose's, as it does in RTAB-Map's files.
    """
    lines_by_switch = defaultdict(list)
    for table in tables:
        if table.layout.kind in (RecordKind.SWITCH, RecordKind.SWITCH_PRIOR):
            for switch_id, line in zip(table.ids[:, 0].tolist(), table.lines.tolist()):
                lines_by_switch[switch_id].append(line)
    kept_tables = []
    switch_lines: dict[int, list[int]] = {}
    for table in tables:
        if _is_switchable(table):
            is_on = get_switch_values(table, tables) >= MIN_SWITCH_VALUE
            notes.append(
                f"{len(is_on):,} {table.tag} records were weighted by their switches' values, which are held fixed;"
                f" {(~is_on).sum():,} are switched off"
            )
            table = table.take_records(is_on)
            switch_lines |= dict(zip(table.lines.tolist(), map(lines_by_switch.__getitem__, table.ids[:, 2].tolist())))
        kept_tables += [table] if len(table.lines) else []
    return kept_tables, switch_lines


def find_tag_ids(tables: list[RecordTable]) -> np.ndarray:
    """Return the ids of the vertices that are tags with an orientation, in a file from RTAB-Map.

    RTAB-Map numbers its tags after its last pose. Newer versions mark their links with a type. Older ones show them
    only by the tag `EDGE_SE3`, or by writing their vertices or their links first, as their internal ids are negative.
    """
    edge_tables = [table for table in tables if table.layout.kind is RecordKind.BETWEEN]
    if not edge_tables:
        return np.zeros(0, np.uint64)
    ids = np.concatenate([table.ids[:, :2] for table in edge_tables])
    lines = np.concatenate([table.lines for table in edge_tables])
    link_types = np.concatenate([table.link_types for table in edge_tables])
    if (link_types != NO_LINK_TYPE).all():
        return ids[link_types == LANDMARK_LINK_TYPE].max(axis=1)

    marked_ids = [table.ids[:, :2].max(axis=1) for table in edge_tables if table.tag == "EDGE_SE3"]
    for table in tables:
        if table.layout.kind is RecordKind.POSE:
            vertex_ids = table.ids[:, 0]
            first_pose_index = vertex_ids.argmin()
            is_sorted = (vertex_ids[first_pose_index + 1 :] > vertex_ids[first_pose_index:-1]).all()
            if is_sorted and len(vertex_ids) - first_pose_index > 1:
                marked_ids.append(vertex_ids[:first_pose_index][vertex_ids[:first_pose_index] > vertex_ids[-1]])
    continues_path = np.isin(ids[:, 1], ids[:, 0])
    if continues_path.any():
        is_early = lines < lines[continues_path].min()
        early_ids = np.setdiff1d(ids[is_early, 1], ids[~is_early])
        marked_ids.append(early_ids[early_ids > ids[~is_early].max()])
    tag_ids = np.unique(np.concatenate([np.zeros(0, np.uint64), *marked_ids]))
    pose_ids = np.setdiff1d(ids, tag_ids)
    is_every_edge_marked = len(edge_tables) == 1 and edge_tables[0].tag == "EDGE_SE3" and continues_path.any()
    return tag_ids[:0] if is_every_edge_marked else tag_ids[tag_ids > pose_ids.max(initial=0)]


def _is_switchable(table: RecordTable) -> bool:
    return table.layout.kind is RecordKind.BETWEEN and table.layout.id_count == 3
