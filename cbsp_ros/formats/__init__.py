"""File formats: factor graphs, fields, rosbag2 recordings, occupancy maps and candidate actions."""
