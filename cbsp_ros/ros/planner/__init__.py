"""The planner node: its subscriptions, planning loop, publishers and services."""
