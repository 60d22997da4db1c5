"""This package holds the models of a chip's hardware, and their settings."""
