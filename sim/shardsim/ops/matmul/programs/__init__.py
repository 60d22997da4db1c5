"""The matmul programs. Each has its keys, its rules and its planner in a module of its own."""
