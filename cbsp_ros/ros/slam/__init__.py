"""Nodes that produce `graph_estimate`, and the lidar front end."""
