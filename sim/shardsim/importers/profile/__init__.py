"""Imports TT-Metal's profiler CSV. `table` selects its rows, and `rows` reads the op in each."""
