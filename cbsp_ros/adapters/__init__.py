"""Conversion of RTAB-Map, slam_toolbox and Kimera graphs from their serialised messages to an `Estimate`."""
