"""Writes the twin as a file for other runtimes."""
