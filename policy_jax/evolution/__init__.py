"""Evolutionary search over any pytree of weights."""
