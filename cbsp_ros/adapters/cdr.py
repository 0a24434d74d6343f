"""Deserialisation of sequences of fixed-size records from a ROS message directly into arrays.

rclpy and rosbags build a Python object for every nested message, which for a large graph takes longer than the rest
of a decision. `benchmarks/adapters.py --deserialization` compares the three.
"""

from collections.abc import Sequence
from struct import Struct

import numpy as np

from cbsp_ros.errors import InvalidInput

type FieldGroup = tuple[str, int]
"""The NumPy type code and the count of consecutive fields, such as `("f8", 7)` for a pose."""

POSE_FIELDS: FieldGroup = ("f8", 7)
MAX_ALIGNMENT = 8
"""Bytes; CDR aligns each number to its own size."""

_BYTE_ORDERS = {b"\0\0": ">", b"\0\1": "<"}
_ENCAPSULATION_BYTES = 4
_STAMP_BYTES = 8
_HEADER_PREFIX_BYTES = 12  # the stamp and the length of frame_id


class CdrReader:
    """Reads the fields of one plain CDR message in order. Every method raises `InvalidInput` if it is malformed."""

    def __init__(self, data: bytes, type_name: str) -> None:
        self._error_text = f"a message is damaged, or is not the {type_name} that this version of cbsp_ros supports"
        representation = bytes(data[:2])
        if representation not in _BYTE_ORDERS:
            raise InvalidInput(self._error_text)
        self._byte_order = _BYTE_ORDERS[representation]
        self._unpack_length = Struct(f"{self._byte_order}I").unpack_from
        self._payload = memoryview(data)[_ENCAPSULATION_BYTES:]
        self._offset = 0

    @property
    def remaining_bytes(self) -> int:
        """Number of bytes not yet read."""
        return len(self._payload) - self._offset

    def read_header(self) -> str:
        """Read a `std_msgs/Header` and return its `frame_id`."""
        length = int(self.read_record([("u4", 3)])[0][0, 2])
        start = self._offset
        self._advance_to(start + length)
        return str(self._payload[start : self._offset], "utf-8", "replace").rstrip("\0")

    def read_record(self, groups: Sequence[FieldGroup]) -> list[np.ndarray]:
        """Read one record and return an array of shape (1, field_count) for each of `groups`."""
        return self._read_records(1, groups, has_headers=False)

    def read_sequence(self, groups: Sequence[FieldGroup], has_headers: bool = False) -> list[np.ndarray]:
        """Read a sequence of records and return an array of shape (record_count, field_count) for each of `groups`.

        Args:
            groups: The fields of one record.
            has_headers: Whether each record starts with a `std_msgs/Header`, which is skipped.
        """
        record_count = int(self.read_record([("u4", 1)])[0][0, 0])
        # Reject a corrupt count before allocating for it. Padding is less than half of a record.
        if record_count * _compute_record_end(0, groups) > 2 * self.remaining_bytes:
            raise InvalidInput(self._error_text)
        return self._read_records(record_count, groups, has_headers)

    def check_end(self) -> None:
        """Check that only padding remains; more indicates another definition of the message type."""
        if self.remaining_bytes >= MAX_ALIGNMENT:
            raise InvalidInput(self._error_text)

    def _read_records(self, record_count: int, groups: Sequence[FieldGroup], has_headers: bool) -> list[np.ndarray]:
        # A record's padding, and so its size, depends on its offset modulo the alignment.
        record_sizes = [_compute_record_end(start, groups) - start for start in range(MAX_ALIGNMENT)]
        max_header_offset = len(self._payload) - _HEADER_PREFIX_BYTES
        record_offsets = []
        offset = self._offset
        for _ in range(record_count):
            if has_headers:  # needs no padding, because every record ends on a multiple of 4
                if offset > max_header_offset:
                    raise InvalidInput(self._error_text)
                offset += _HEADER_PREFIX_BYTES + self._unpack_length(self._payload, offset + _STAMP_BYTES)[0]
            record_offsets.append(offset)
            offset += record_sizes[offset % MAX_ALIGNMENT]
        self._advance_to(offset)

        byte_offsets = np.array(record_offsets, np.int64)
        columns = []
        for type_code, field_count in groups:
            item_size = int(type_code[1])
            shape = (max(len(self._payload) // item_size - field_count + 1, 0), field_count)
            windows = np.ndarray(shape, self._byte_order + type_code, self._payload, strides=(item_size, item_size))
            item_offsets = -(-byte_offsets // item_size)  # rounded up to the alignment
            columns.append(windows[item_offsets].astype(type_code, copy=False))
            byte_offsets = (item_offsets + field_count) * item_size
        return columns

    def _advance_to(self, offset: int) -> None:
        if offset > len(self._payload):
            raise InvalidInput(self._error_text)
        self._offset = offset


def _compute_record_end(offset: int, groups: Sequence[FieldGroup]) -> int:
    """Return the byte offset after a record that starts at `offset`."""
    for type_code, field_count in groups:
        item_size = int(type_code[1])
        offset += -offset % item_size + item_size * field_count
    return offset
