"""The SimPy models of a chip, and their settings."""
