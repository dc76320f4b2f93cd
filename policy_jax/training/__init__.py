"""Datasets, imitation, reinforcement learning, and the loop that runs them."""
