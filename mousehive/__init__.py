"""The workflows, the command line, and the table of games, policies and shipped checkpoints."""

import lazy_loader

# The names are in __init__.pyi. They load on first use, so that `--help` does not wait for JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
