"""Grids: sets of cells, paths, and maps as text."""
