"""Dtypes, layouts and data sources."""
