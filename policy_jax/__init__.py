"""What all games share: the contract, rollouts, the model, its training, and evolution."""

import lazy_loader

# The names are in __init__.pyi. They load on first use, so that settings can be read without JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
