"""Loads a workload, places its tensors, schedules its ops on a chip, and returns a `Result`."""
