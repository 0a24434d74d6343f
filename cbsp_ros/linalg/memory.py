"""A pool of large work arrays.

The system allocator returns large blocks to the operating system when they are freed, and the page faults of the next
allocation can take longer than the arithmetic that uses it.
"""

import ctypes
import platform
import threading
import weakref
from collections import deque

import numpy as np

from cbsp_ros.linalg.arrays import FloatArray

_MIN_POOLED_ENTRIES = 20_000
_MAX_POOLED_ENTRIES = 8_000_000
_MAX_FREE_BLOCKS = 6
_CACHE_LINE_BYTES = 64
_CACHE_LINE_ENTRIES = 8

# Parameters of glibc's mallopt, from <malloc.h>.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3

_free_blocks: deque[FloatArray] = deque(maxlen=_MAX_FREE_BLOCKS)
_pool_lock = threading.Lock()


def configure_allocator() -> None:
    """Make glibc retain large freed blocks. The change is permanent: call it only in this package's own processes."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 64 << 20)


def allocate_work_array(count: int) -> FloatArray:
    """Return `count` uninitialised floats. Their memory returns to the pool when the last view of them is freed."""
    if not _MIN_POOLED_ENTRIES <= count <= _MAX_POOLED_ENTRIES:
        return np.empty(count)
    with _pool_lock:
        # Finalisers append without the lock, so the deque cannot be iterated in place.
        blocks = [_free_blocks.popleft() for _ in range(len(_free_blocks))]
        fitting_blocks = [block for block in blocks if count + _CACHE_LINE_ENTRIES <= len(block) <= 2 * count]
        block = min(fitting_blocks, key=len, default=None)
        _free_blocks.extend(other for other in blocks if other is not block)
    if block is None:
        block = np.empty(count + count // 8)  # with spare capacity, since a graph grows between calls
    padding = -block.ctypes.data % _CACHE_LINE_BYTES  # a SIMD access across two cache lines is slow
    array = np.frombuffer(block.data, count=count, offset=padding)  # makes `array`, not `block`, the base of views
    weakref.finalize(array, _free_blocks.append, block)
    return array
