import numpy as np

from cbsp_ros.linalg.memory import allocate_work_array


def test_memory_is_reused_only_after_last_view_is_freed():
    array = allocate_work_array(3_000_000)
    address = array.ctypes.data
    view = array.reshape(1000, -1)[5:]
    del array
    assert not np.shares_memory(allocate_work_array(3_000_000), view)
    del view
    arrays = [allocate_work_array(2_999_999) for _ in range(4)]
    assert address in [array.ctypes.data for array in arrays]
