"""Results to text and plots."""
