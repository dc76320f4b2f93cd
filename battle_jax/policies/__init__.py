"""The duel's built-in players."""
