"""What the trainer, the twin and the Pi all use. No JAX, no torch."""
