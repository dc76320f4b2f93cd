"""Playing whole games, and what came of them."""
