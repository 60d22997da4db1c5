"""Planners that most ops share: `regions` for elementwise ops and copies, `rows` for reductions."""
