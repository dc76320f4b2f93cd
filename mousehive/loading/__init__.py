"""Turns names and files into models, policies and data."""
