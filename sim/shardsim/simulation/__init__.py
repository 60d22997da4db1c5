"""Runs a planned graph: it dispatches tasks, replays equal ones, and computes the values."""
