"""The records of g2o, TORO and Victoria Park files, parsed into one table of numbers for each tag."""

import re
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from cbsp_ros.errors import FileError
from cbsp_ros.formats.file_access import FilePath
from cbsp_ros.formats.text import quote_value, read_text

MAX_MAGNITUDE = 1e30
"""Products of larger numbers would overflow."""


class RecordKind(Enum):
    """What a record defines or measures."""

    POSE = auto()
    POINT = auto()
    SENSOR_OFFSET = auto()
    FIX = auto()
    SWITCH = auto()
    SWITCH_PRIOR = auto()
    BETWEEN = auto()
    POSE_PRIOR = auto()
    POSITION_PRIOR = auto()
    HORIZONTAL_PRIOR = auto()
    GRAVITY_PRIOR = auto()
    ORIENTATION_PRIOR = auto()
    POINT_PRIOR = auto()
    RELATIVE_POINT = auto()
    BEARING = auto()
    BEARING_RANGE = auto()


class RecordLayout(NamedTuple):
    """The fields after a record's tag: ids, then values, then noise.

    Attributes:
        kind: What the record defines or measures.
        dimension: 2 or 3, or 0 if the record is valid in both.
        id_count: Number of integer ids.
        value_count: Number of entries in the vertex or measurement.
        residual_dim: Dimension of the measurement's residual, or 0 if the record is not a measurement.
        noise_form: "information", "covariance", "sigmas", or "toro" for information in TORO's order.
    """

    kind: RecordKind
    dimension: int
    id_count: int
    value_count: int
    residual_dim: int = 0
    noise_form: str = "information"

    @property
    def number_count(self) -> int:
        """Number of fields after the ids."""
        if self.noise_form == "sigmas":
            return self.value_count + self.residual_dim
        return self.value_count + self.residual_dim * (self.residual_dim + 1) // 2


LAYOUTS = {
    "VERTEX_SE2": RecordLayout(RecordKind.POSE, 2, 1, 3),
    "VERTEX2": RecordLayout(RecordKind.POSE, 2, 1, 3),
    "VERTEX": RecordLayout(RecordKind.POSE, 2, 1, 3),
    "VERTEX_SE3:QUAT": RecordLayout(RecordKind.POSE, 3, 1, 7),
    "VERTEX3": RecordLayout(RecordKind.POSE, 3, 1, 6),
    "VERTEX_XY": RecordLayout(RecordKind.POINT, 2, 1, 2),
    "VERTEX_TRACKXYZ": RecordLayout(RecordKind.POINT, 3, 1, 3),
    "PARAMS_SE3OFFSET": RecordLayout(RecordKind.SENSOR_OFFSET, 0, 1, 7),
    "FIX": RecordLayout(RecordKind.FIX, 0, 1, 0),
    "EDGE_SE2": RecordLayout(RecordKind.BETWEEN, 2, 2, 3, 3),
    "EDGE2": RecordLayout(RecordKind.BETWEEN, 2, 2, 3, 3, "toro"),
    "EDGE": RecordLayout(RecordKind.BETWEEN, 2, 2, 3, 3, "toro"),
    "ODOMETRY": RecordLayout(RecordKind.BETWEEN, 2, 2, 3, 3, "covariance"),
    "EDGE_SE3:QUAT": RecordLayout(RecordKind.BETWEEN, 3, 2, 7, 6),
    "EDGE3": RecordLayout(RecordKind.BETWEEN, 3, 2, 6, 6),
    "EDGE_PRIOR_SE2": RecordLayout(RecordKind.POSE_PRIOR, 2, 1, 3, 3),
    "EDGE_SE3_PRIOR": RecordLayout(RecordKind.POSE_PRIOR, 3, 2, 7, 6),
    "EDGE_PRIOR_SE2_XY": RecordLayout(RecordKind.POSITION_PRIOR, 2, 1, 2, 2),
    "EDGE_PRIOR_XY": RecordLayout(RecordKind.POINT_PRIOR, 2, 1, 2, 2),
    "EDGE_SE2_XY": RecordLayout(RecordKind.RELATIVE_POINT, 2, 2, 2, 2),
    "LANDMARK": RecordLayout(RecordKind.RELATIVE_POINT, 2, 2, 2, 2, "covariance"),
    "LANDMARK2": RecordLayout(RecordKind.RELATIVE_POINT, 2, 2, 2, 2),
    "EDGE_SE3_TRACKXYZ": RecordLayout(RecordKind.RELATIVE_POINT, 3, 3, 3, 3),
    "EDGE_BEARING_SE2_XY": RecordLayout(RecordKind.BEARING, 2, 2, 1, 1),
    "BR": RecordLayout(RecordKind.BEARING_RANGE, 2, 2, 2, 2, "sigmas"),
    # RTAB-Map and Vertigo
    "EDGE_SE3": RecordLayout(RecordKind.BETWEEN, 3, 2, 7, 6),
    "EDGE_POINTXYZ_PRIOR": RecordLayout(RecordKind.POSITION_PRIOR, 3, 1, 3, 3),
    "VERTEX_SWITCH": RecordLayout(RecordKind.SWITCH, 0, 1, 1),
    "EDGE_SWITCH_PRIOR": RecordLayout(RecordKind.SWITCH_PRIOR, 0, 1, 2),
    "EDGE_SE2_SWITCHABLE": RecordLayout(RecordKind.BETWEEN, 2, 3, 3, 3),
    "EDGE_SE3_SWITCHABLE": RecordLayout(RecordKind.BETWEEN, 3, 3, 7, 6),
    "EDGE_SE3:QUAT_SWITCHABLE": RecordLayout(RecordKind.BETWEEN, 3, 3, 7, 6),
    # hdl_graph_slam
    "EDGE_SE3_PRIORXYZ": RecordLayout(RecordKind.POSITION_PRIOR, 3, 1, 3, 3),
    "EDGE_SE3_PRIORXY": RecordLayout(RecordKind.HORIZONTAL_PRIOR, 3, 1, 2, 2),
    "EDGE_SE3_PRIORVEC": RecordLayout(RecordKind.GRAVITY_PRIOR, 3, 1, 6, 3),
    "EDGE_SE3_PRIORQUAT": RecordLayout(RecordKind.ORIENTATION_PRIOR, 3, 1, 4, 3),
}
IGNORED_TAGS = ("EQUIV", "ROBOTLASER1", "VERTEX_TAG", "VERTEX_ELLIPSE", "PARAMS_SE2OFFSET", "PARAMS_CAMERACALIB")
"""Solver hints and attached sensor data, which do not constrain the graph."""
NO_LINK_TYPE = -1
_PYFG_PATTERN = re.compile(r"(?m)^(VERTEX|EDGE)_\S+[ \t]+([-+.\de]+[ \t]+)?[A-Z]\d+[ \t]")
_PYFG_SAMPLE_LENGTH = 10_000
_PYFG_REASON = (
    "this is a PyFG file, which has time stamps, lettered variables and covariances under g2o's tags. Remove the time"
    " stamps, number the variables, and give --noise covariance"
)
_OFFSET_RECORD_PATTERN = re.compile(r"PARAMS_SE[23]OFFSET 0 ")
_MAX_LISTED_TAGS = 10
_CHUNK_SIZE = 10_000
"""Records that are tokenised at a time. A token takes ten times its length in memory."""


@dataclass(frozen=True)
class RecordTable:
    """All records with one tag.

    Attributes:
        path: The file.
        tag: The tag, in upper case.
        lines: Line numbers, of shape (record_count,).
        ids: uint64 array of shape (record_count, layout.id_count).
        numbers: Values and noise, of shape (record_count, layout.number_count); or only the values, for
            relative poses that give no noise.
        link_types: RTAB-Map's type of each link, or `NO_LINK_TYPE`, of shape (record_count,).
    """

    path: FilePath
    tag: str
    lines: np.ndarray
    ids: np.ndarray
    numbers: np.ndarray
    link_types: np.ndarray

    @property
    def layout(self) -> RecordLayout:
        """The layout of this tag."""
        return LAYOUTS[self.tag]

    def take_records(self, mask: np.ndarray) -> "RecordTable":
        """Return the records for which `mask` is true."""
        arrays = {name: getattr(self, name)[mask] for name in ("lines", "ids", "numbers", "link_types")}
        return replace(self, **arrays)

    def reject_records(self, is_invalid: np.ndarray, reason: str) -> None:
        """Raise `FileError` at the first record for which the mask `is_invalid` is true, if there is one."""
        if is_invalid.any():
            total = f" ({is_invalid.sum():,} records in all)" if is_invalid.sum() > 1 else ""
            raise FileError(self.path, f"{self.tag}{total} {reason}", int(self.lines[is_invalid.argmax()]))


class RecordFile(NamedTuple):
    """The records of a file.

    Attributes:
        tables: One table for each tag, in order of first appearance.
        is_rtabmap: Whether the file begins as RTAB-Map's do, with the sensor offset 0.
    """

    tables: list[RecordTable]
    is_rtabmap: bool


def read_records(path: FilePath, ignored_tags: Collection[str], notes: list[str]) -> RecordFile:
    """Parse all records except those with `ignored_tags`, and append what was ignored to `notes`."""
    # Fields are separated by whitespace, so a comma can only be a decimal comma.
    content = read_text(path).replace(",", ".")
    if match := _PYFG_PATTERN.search(content, endpos=_PYFG_SAMPLE_LENGTH):
        raise FileError(path, _PYFG_REASON, content.count("\n", 0, match.start()) + 1)
    ignored_tags = {tag.upper() for tag in ignored_tags}
    texts_by_tag: defaultdict[str, list[str]] = defaultdict(list)
    lines_by_tag: defaultdict[str, list[int]] = defaultdict(list)
    for line, text in enumerate(content.split("\n"), 1):
        tokens = text.partition("#")[0].split(None, 1)
        if not tokens:
            continue
        tag = tokens[0].upper()
        texts = tokens[1].split() if tag == "FIX" and len(tokens) > 1 else ["".join(tokens[1:])]
        texts_by_tag[tag] += texts
        lines_by_tag[tag] += [line] * len(texts)

    if unknown_tags := [tag for tag in texts_by_tag if tag not in {*LAYOUTS, *IGNORED_TAGS, *ignored_tags}]:
        reason = f"{quote_value(unknown_tags[0])} is not a known g2o, TORO or Victoria Park record"
        if len(unknown_tags) <= _MAX_LISTED_TAGS and all(
            re.fullmatch(r"[A-Z][\w:]{1,40}", tag) for tag in unknown_tags
        ):
            reason += f". To read the graph without their information, give --ignore-records {','.join(unknown_tags)}"
        raise FileError(path, reason, lines_by_tag[unknown_tags[0]][0])
    ignored_vertex_ids = set()
    for tag in [tag for tag in texts_by_tag if tag in ignored_tags or tag in IGNORED_TAGS]:
        texts = texts_by_tag.pop(tag)
        cause = "were ignored as requested" if tag in ignored_tags else "hold no measurement and were ignored"
        notes.append(f"{len(texts):,} {tag} records {cause}")
        if tag.startswith("VERTEX") and tag not in (*IGNORED_TAGS, *LAYOUTS):
            ignored_vertex_ids |= {token for text in texts for token in text.split()[:1]}

    is_rtabmap = bool(_OFFSET_RECORD_PATTERN.match(content))
    tables = [_build_table(path, tag, texts, lines_by_tag[tag], is_rtabmap) for tag, texts in texts_by_tag.items()]
    for index, table in enumerate(tables):
        if table.tag == "FIX":
            tables[index] = table.take_records(
                np.array([text not in ignored_vertex_ids for text in texts_by_tag["FIX"]])
            )
    return RecordFile(tables, is_rtabmap)


def _build_table(path: FilePath, tag: str, texts: list[str], lines: list[int], is_rtabmap: bool) -> RecordTable:
    layout = LAYOUTS[tag]
    number_count = layout.number_count
    actual_count = len(texts[0].split()) - layout.id_count
    has_link_types = is_rtabmap and bool(layout.residual_dim) and actual_count == number_count + 1
    if has_link_types or (layout.kind is RecordKind.BETWEEN and actual_count == layout.value_count):
        is_uniform = all(len(text.split()) == layout.id_count + actual_count for text in texts)
        number_count = actual_count if is_uniform else number_count
    chunks = (slice(offset, offset + _CHUNK_SIZE) for offset in range(0, len(texts), _CHUNK_SIZE))
    id_chunks, number_chunks = zip(
        *(_parse_chunk(path, tag, texts[chunk], lines[chunk], number_count) for chunk in chunks)
    )
    numbers = np.concatenate(number_chunks)
    link_types = numbers[:, -1] if has_link_types else np.full(len(lines), NO_LINK_TYPE)
    table = RecordTable(
        path, tag, np.array(lines), np.concatenate(id_chunks), numbers[:, : layout.number_count], link_types
    )
    table.reject_records(link_types % 1 != 0, "has a further field that is not one of RTAB-Map's link types")
    return table


def _parse_chunk(
    path: FilePath, tag: str, texts: list[str], lines: list[int], number_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ids and the numbers. Records are validated one by one only if the vectorised conversion fails."""
    id_count = LAYOUTS[tag].id_count
    rows = [text.split() for text in texts]
    with suppress(ValueError, OverflowError):
        ids = np.array([int(token) for row in rows for token in row[:id_count]], dtype=object)
        numbers = np.array([row[id_count:] for row in rows], dtype=float)
        if numbers.shape[1] == number_count and ids.min() >= 0 and (np.abs(numbers) <= MAX_MAGNITUDE).all():
            return ids.astype(np.uint64).reshape(len(rows), id_count), numbers
    errors = ((_find_record_error(row, id_count, number_count), line) for row, line in zip(rows, lines))
    reason, line = next(error for error in errors if error[0])
    raise FileError(path, f"{tag} {reason}", line)


def _find_record_error(tokens: list[str], id_count: int, number_count: int) -> str:
    """Return why a record is invalid, or "" if it is valid."""
    expected_count = id_count + number_count
    if len(tokens) != expected_count:
        return f"has {len(tokens)} fields after its tag, but needs {expected_count}"
    for column, token in enumerate(tokens):
        is_id = column < id_count
        try:
            is_valid = 0 <= int(token) < 1 << 64 if is_id else abs(float(token)) <= MAX_MAGNITUDE
        except ValueError:
            is_valid = False
        if not is_valid:
            expected = "an id from 0 to 2^64 - 1" if is_id else f"a finite number up to {MAX_MAGNITUDE:g}"
            return f"has {quote_value(token)} where it needs {expected}"
    return ""
