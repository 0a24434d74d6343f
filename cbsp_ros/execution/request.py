"""A selected action that has been sent to a driver."""

from dataclasses import dataclass

from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.linalg.arrays import FloatArray
from cbsp_ros.planning.focus import FocusKeys
from cbsp_ros.planning.routes import Goal


@dataclass(frozen=True, eq=False)
class NavigationRequest:
    """A goal to drive to, and what the planner predicted for it.

    Attributes:
        goal: The action's id, kind and final pose.
        path: (k, 7) poses as x y z qx qy qz qw in the estimate's frame.
        predicted_gain: In nats, about `focus`.
        estimate: The estimate that the action was selected on.
        focus: The variables that the gain is about.
        start_time: When the request was sent, in seconds on the executor's clock.
    """

    goal: Goal
    path: FloatArray
    predicted_gain: float
    estimate: Estimate
    focus: FocusKeys
    start_time: float
