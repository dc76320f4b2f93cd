"""Policy networks and the blocks that they are built from, their decoder, and their checkpoints."""

import lazy_loader

# The names are in __init__.pyi. They load on first use, so that a game without a network never imports Flax.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
