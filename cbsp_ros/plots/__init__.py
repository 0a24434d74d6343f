"""Figures and animations for the command line."""
