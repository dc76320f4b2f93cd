"""The Raspberry Pi runtime and service, and what the trainer shares with them. No JAX, no torch.

`mousehive_pi.runtime.Model` plays an exported file.
"""
