"""The search for the fastest settings of a workload."""
