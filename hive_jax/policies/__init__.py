"""The built-in players of both sides."""
