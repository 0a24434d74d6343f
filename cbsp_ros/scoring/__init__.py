"""Score, rank and select actions on a belief."""
