"""The hero's built-in players."""
