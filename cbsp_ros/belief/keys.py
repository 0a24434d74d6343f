"""GTSAM keys as arrays, and the lookup of a variable's index by its key."""

from array import array
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from cbsp_ros.errors import InvalidInput, UnknownKey, format_key
from cbsp_ros.linalg.arrays import BoolArray, IntArray, as_kernel_array
from cbsp_ros.linalg.jit import kernel

type KeyArray = NDArray[np.uint64]

_SYMBOL_CHARACTER_SHIFT = np.uint64(56)
LANDMARK_SYMBOL = "l"
"""The symbol character that marks a pose as a landmark, such as a fiducial tag."""


def has_symbol(keys: KeyArray, character: str) -> BoolArray:
    """Return whether each of `keys` is a `gtsam.symbol` with `character`."""
    return keys >> _SYMBOL_CHARACTER_SHIFT == ord(character)


def as_key_array(keys: Iterable[int]) -> KeyArray:
    """Return `keys` as a uint64 array. They are never converted to floats, which would round a symbol.

    Raises:
        InvalidInput: A key is not an integer in the range of uint64.
    """
    if isinstance(keys, np.ndarray) and keys.dtype == np.uint64 and keys.ndim == 1:
        return keys
    try:
        return np.frombuffer(array("Q", keys), np.uint64)
    except (TypeError, OverflowError) as error:
        raise InvalidInput(f"keys must be a list of integers from 0 to 2^64 - 1: {error}") from None


class KeyIndex:
    """A hash table from each of some distinct keys to its index.

    Raises:
        InvalidInput: A key occurs twice.
    """

    def __init__(self, keys: KeyArray) -> None:
        self.keys = as_kernel_array(keys, np.uint64)
        self._table = np.full(2 << len(keys).bit_length(), -1)
        duplicates = np.flatnonzero(_probe_table(self.keys, self._table, self.keys, True) >= 0)
        if duplicates.size:
            raise InvalidInput(f"key {format_key(keys[duplicates[0]])} is given twice")

    def find_indices(self, keys: KeyArray) -> IntArray:
        """Return the index of each key, or -1 for an unknown key."""
        return _probe_table(self.keys, self._table, as_kernel_array(keys, np.uint64), False)

    def get_indices(self, keys: Iterable[int]) -> IntArray:
        """Return the index of each key, or raise `UnknownKey`."""
        keys = as_key_array(keys)
        indices = self.find_indices(keys)
        if indices.size and indices.min() < 0:
            raise UnknownKey(int(keys[indices.argmin()]))
        return indices


@kernel
def _probe_table(keys: KeyArray, table: IntArray, queries: KeyArray, insert_missing: bool) -> IntArray:
    """Look up `queries` by linear probing in a `table` of indices into `keys`. A missing key gives -1."""
    indices = np.empty(len(queries), np.int64)
    mask = len(table) - 1
    for query_index in range(len(queries)):
        key = queries[query_index]
        # Fibonacci hashing, after folding the symbol's letter into the low half.
        slot = np.int64((key ^ key >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)) & mask
        while table[slot] >= 0 and keys[table[slot]] != key:
            slot = (slot + 1) & mask
        indices[query_index] = table[slot]
        if insert_missing and indices[query_index] < 0:
            table[slot] = query_index
    return indices
