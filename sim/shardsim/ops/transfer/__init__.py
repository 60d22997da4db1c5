"""`transfer`: raw reads, writes and multicasts, scripted core by core."""
