"""Exact, real-time information gains for a robot's next measurement or path.

The public names load on first use, so that the command line starts quickly. None of them imports ROS.
"""

import sys
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cbsp_ros.errors import CbspError

if TYPE_CHECKING:
    from cbsp_ros.belief.belief import Belief
    from cbsp_ros.formats.graph import read_graph
    from cbsp_ros.scoring.action import Action
    from cbsp_ros.scoring.assignment import assign_actions
    from cbsp_ros.scoring.placement import place_sensors
    from cbsp_ros.scoring.ranking import rank
    from cbsp_ros.scoring.selection import select

__all__ = ["Action", "Belief", "CbspError", "assign_actions", "place_sensors", "rank", "read_graph", "select"]

# An editable install keeps the generated `msg` and `srv` packages here.
__path__.append(str(Path(sys.prefix, "lib", __name__, "generated")))

_DEFINING_MODULES = {
    "Action": "scoring.action",
    "Belief": "belief.belief",
    "assign_actions": "scoring.assignment",
    "place_sensors": "scoring.placement",
    "rank": "scoring.ranking",
    "read_graph": "formats.graph",
    "select": "scoring.selection",
}


def __getattr__(name: str) -> Any:
    if name not in _DEFINING_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_DEFINING_MODULES[name]}"), name)
