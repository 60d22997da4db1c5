"""Turns YAML and overrides into frozen settings, with errors that carry file, line and key."""
