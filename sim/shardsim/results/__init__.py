"""Result types and their stored forms."""
