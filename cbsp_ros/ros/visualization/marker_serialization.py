"""Serialise markers to the CDR bytes of a visualization_msgs/MarkerArray.

rclpy and rosbags both need one Python object for each point, which on a large graph takes longer than a decision.
This module copies whole arrays instead. `benchmarks/drawing.py --serialization` compares the three.
"""

import struct
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from cbsp_ros.ros.visualization.markers import Marker, MarkerType

_ADD_ACTION = 0
_DELETE_ALL_ACTION = 3
_LITTLE_ENDIAN_CDR_HEADER = b"\0\1\0\0"
_MAX_MAGNITUDE = 1e18  # rviz squares lengths in single precision
_SPACE_WIDTH = 0.4  # of the text height; rviz2 reads it from scale.x, and at 0 sizes spaces for text 1 m high
_SCALE_FACTORS = {MarkerType.LINE_LIST: (1, 0, 0), MarkerType.TEXT_VIEW_FACING: (_SPACE_WIDTH, 0, 1)}


class _CdrWriter:
    """Writes little-endian plain CDR, in which each number is aligned to its own size."""

    def __init__(self) -> None:
        self.buffer = bytearray()

    def write_integers(self, format_code: str, *values: int) -> None:
        self._align_buffer(struct.calcsize(format_code))
        self.buffer += struct.pack(f"<{len(values)}{format_code}", *values)

    def write_floats(self, values: ArrayLike, item_size: int) -> None:
        if data := np.asarray(values, f"<f{item_size}").clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE).tobytes():
            self._align_buffer(item_size)
            self.buffer += data

    def write_string(self, text: str) -> None:
        data = text.replace("\0", "").encode(errors="replace") + b"\0"
        self.write_integers("I", len(data))
        self.buffer += data

    def _align_buffer(self, alignment: int) -> None:
        self.buffer += bytes(-len(self.buffer) % alignment)


def serialize_markers(markers: Sequence[Marker], frame_id: str) -> bytes:
    """Return a serialised MarkerArray that deletes all earlier markers and adds `markers`.

    List markers without points are omitted. Stamps are zero, for which rviz uses the latest transform, so the result is
    displayed under any clock.
    """
    single_types = (MarkerType.SPHERE, MarkerType.TEXT_VIEW_FACING)
    visible_markers = [marker for marker in markers if marker.type in single_types or np.size(marker.points)]
    writer = _CdrWriter()
    writer.write_integers("I", len(visible_markers) + 1)
    _write_marker(writer, Marker("", MarkerType.SPHERE, (0, 0, 0, 1), 1.0), frame_id, 0, _DELETE_ALL_ACTION)
    next_ids = Counter[str]()
    for marker in visible_markers:
        _write_marker(writer, marker, frame_id, next_ids[marker.namespace], _ADD_ACTION)
        next_ids[marker.namespace] += 1
    return _LITTLE_ENDIAN_CDR_HEADER + writer.buffer


def _write_marker(writer: _CdrWriter, marker: Marker, frame_id: str, marker_id: int, action: int) -> None:
    colors = np.reshape(marker.color, (-1, 4))
    point_colors = colors if np.ndim(marker.color) == 2 else colors[:0]
    scale = np.broadcast_to(marker.scale, 3) * _SCALE_FACTORS.get(marker.type, (1, 1, 1))
    writer.write_integers("i", 0, 0)  # header.stamp
    writer.write_string(frame_id)
    writer.write_string(marker.namespace)
    writer.write_integers("i", marker_id, marker.type, action)
    writer.write_floats(np.concatenate([marker.position, marker.orientation, scale]), 8)
    writer.write_floats(colors[0], 4)
    writer.write_integers("i", 0, 0)  # lifetime
    writer.write_integers("B", 0)  # frame_locked
    writer.write_integers("I", np.size(marker.points) // 3)
    writer.write_floats(marker.points, 8)
    writer.write_integers("I", len(point_colors))
    writer.write_floats(point_colors, 4)
    writer.write_string("")  # texture_resource
    writer.write_integers("i", 0, 0)  # texture.header.stamp
    writer.write_string("")  # texture.header.frame_id
    writer.write_string("")  # texture.format
    writer.write_integers("I", 0, 0)  # texture.data, uv_coordinates
    writer.write_string(marker.text)
    writer.write_string("")  # mesh_resource
    writer.write_string("")  # mesh_file.filename
    writer.write_integers("I", 0)  # mesh_file.data
    writer.write_integers("B", 0)  # mesh_use_embedded_materials
