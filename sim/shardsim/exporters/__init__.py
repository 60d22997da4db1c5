"""Turns a planned workload into code for other tools."""
