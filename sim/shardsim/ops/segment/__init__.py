"""Defines `segment_prod`, `_sum`, `_mean`, `_max` and `_min`, with baracuda's semantics."""
