"""Decisions as rviz markers and as console output."""
