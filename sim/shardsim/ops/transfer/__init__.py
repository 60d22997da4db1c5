"""Defines `transfer`, which does raw reads, writes and multicasts, scripted core by core."""
