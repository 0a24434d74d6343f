"""The built-in two-dimensional simulator."""
