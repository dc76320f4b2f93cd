"""A game describes a state as a scene. These modules draw scenes as text and as pictures, and know no game."""
