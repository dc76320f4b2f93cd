"""Datasets: recording, storing and loading them."""
