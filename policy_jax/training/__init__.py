"""Algorithms, the tools that they learn with, and the trainer that runs them."""
