"""What-if runs."""
