"""The policy network, its decoder, and its checkpoints."""
