"""The small duel that the battle AI trains on."""

import lazy_loader

# The names are in __init__.pyi. They load on first use, so that the rules' flags can be made without JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
