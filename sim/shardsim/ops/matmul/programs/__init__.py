"""This package holds the matmul programs. Each has a module with its keys, rules and planner."""
