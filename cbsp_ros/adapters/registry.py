"""The available adapters, by the name that users pass as `slam`."""

from cbsp_ros.adapters.base import SlamAdapter
from cbsp_ros.adapters.kimera import KimeraAdapter
from cbsp_ros.adapters.rtabmap import RtabMapAdapter
from cbsp_ros.adapters.slam_toolbox import SlamToolboxAdapter

ADAPTERS: dict[str, type[SlamAdapter]] = {
    "rtabmap": RtabMapAdapter,
    "slam_toolbox": SlamToolboxAdapter,
    "kimera": KimeraAdapter,
}
