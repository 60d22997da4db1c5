"""This package runs design-space sweeps, which turn a sweep file into a row for each point."""
