"""rosbag2 recordings: reading the last estimate, and saving a decision."""

from cbsp_ros.formats.bag.reader import Recording, is_bag, read_bag
from cbsp_ros.formats.bag.writer import write_decision

__all__ = ["Recording", "is_bag", "read_bag", "write_decision"]
