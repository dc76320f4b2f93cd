"""Release 0.1 documented `Grammar` under this name."""

from mousehive_core.grammar import Grammar

__all__ = ["Grammar"]
