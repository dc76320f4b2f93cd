"""Games as text, in a window, or as a GIF."""
