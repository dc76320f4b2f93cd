"""The mouse's built-in players."""
