"""YAML to frozen, validated objects; overrides; errors that carry file, line and key."""
