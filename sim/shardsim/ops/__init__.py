"""One module or package for each family of ops, with its own YAML keys."""
