"""Paths and visibility: grid search, frontiers, ray casting, and the roadmap of existing poses."""
