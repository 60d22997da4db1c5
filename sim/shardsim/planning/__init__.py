"""The passes that take a workload to plans, addresses and a schedule. Nothing here simulates."""
