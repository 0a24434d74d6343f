"""Tours: the order of the frontiers, and the detours that lower the map error at the end."""
