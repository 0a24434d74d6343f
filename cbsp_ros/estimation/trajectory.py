"""Planar poses as a function of time. Times are in nanoseconds."""

from array import array
from bisect import bisect_left

from gtsam import Pose2

from cbsp_ros.errors import InvalidInput

MAX_COORDINATE_SUM = 1e9
"""The largest |x| + |y| + |yaw| of a valid pose."""


class TimedTrajectory:
    """Samples of a pose, interpolated along arcs. A stationary interval is stored as two samples.

    Attributes:
        times: The sample times, ascending.
    """

    def __init__(self) -> None:
        self.times = array("q")
        self._coordinates = array("d")  # x, y and yaw of each sample

    def add_pose(self, time: int, pose: Pose2) -> None:
        """Append a sample. One that is not later than the last is ignored.

        Raises:
            InvalidInput: If `pose` is not finite or is too far from the origin.
        """
        if not is_bounded_pose(pose):
            raise InvalidInput(f"an odometry pose must be finite and within 1e9 m, got {get_xy_yaw(pose)}")
        if self.times and time <= self.times[-1]:
            return
        coordinates = array("d", get_xy_yaw(pose))
        if self._coordinates[-6:] == coordinates * 2:
            self.times[-1] = time
        else:
            self.times.append(time)
            self._coordinates.extend(coordinates)

    def contains_time(self, time: int) -> bool:
        """Return whether `time` is between the first and the last sample."""
        return bool(self.times) and self.times[0] <= time <= self.times[-1]

    def interpolate_pose(self, time: int) -> Pose2:
        """Return the pose at `time`.

        Raises:
            InvalidInput: If `time` is outside the trajectory.
        """
        if not self.contains_time(time):
            raise InvalidInput(f"there is no odometry at {time / 1e9:.3f} s: check that all stamps use the same clock")
        index = bisect_left(self.times, time)
        after = self._get_pose(index)
        if self.times[index] == time:
            return after
        before = self._get_pose(index - 1)
        fraction = (time - self.times[index - 1]) / (self.times[index] - self.times[index - 1])
        return before.compose(Pose2.Expmap(fraction * Pose2.Logmap(before.between(after))))

    def _get_pose(self, index: int) -> Pose2:
        return Pose2(*self._coordinates[3 * index : 3 * index + 3])


def get_xy_yaw(pose: Pose2) -> tuple[float, float, float]:
    """Return x and y in metres, and the yaw in radians."""
    return pose.x(), pose.y(), pose.theta()


def is_bounded_pose(pose: Pose2) -> bool:
    """Return whether `pose` is finite and within `MAX_COORDINATE_SUM`."""
    return sum(map(abs, get_xy_yaw(pose))) <= MAX_COORDINATE_SUM
