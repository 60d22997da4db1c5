"""One module or package per op family, each with its own YAML schema."""
