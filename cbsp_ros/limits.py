"""Sizes above which input is rejected, before anything of that size is allocated."""

from cbsp_ros.errors import LimitExceeded

MAX_VARIABLES = 5_000_000
"""Variables in one estimate."""
MAX_STATES = 30_000_000
"""Scalar states in one estimate."""
MAX_VARIABLE_STATES = 1_000
"""Scalar states in one variable of a message."""
MAX_CANDIDATES = 1_000_000
"""Actions in one ranking."""
MAX_ACTION_ROWS = 20_000
"""Measurement rows in one action."""
MAX_ACTION_COLUMNS = 50_000
"""Columns of one action's factors, summed."""
MAX_FACTOR_ENTRIES = 1_000_000_000
"""Predicted entries of the square-root information factor R, at 8 bytes each."""
MAX_DENSE_STATES = 20_000
"""Rows of a dense covariance, or of a joint marginal."""
MAX_FILE_BYTES = 2_000_000_000
"""Bytes in a graph, candidate or field file."""
MAX_GRID_CELLS = 100_000_000
"""Cells in an occupancy grid."""
MAX_PATH_NODES = 30_000_000
"""Nodes of the lattice on which paths are planned; a larger planning_resolution needs fewer."""
MAX_PATHS = 20_000
"""Goals and routes in one plan."""
MAX_PATH_LENGTH = 100_000
"""Metres from the robot to a goal, and along a given route."""
MAX_MAP_YAML_BYTES = 1_000_000
"""Bytes in the YAML file of an occupancy map."""


def check_limit(quantity: str, count: int, limit: int) -> None:
    """Raise `LimitExceeded` if `count` exceeds `limit`; `quantity` is the plural noun for the message."""
    if count > limit:
        raise LimitExceeded(f"{count:,} {quantity} are more than the limit of {limit:,}")
