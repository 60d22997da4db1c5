"""Design-space sweeps: from a sweep file to a row for each point."""
