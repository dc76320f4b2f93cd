"""The Raspberry Pi runtime and service. No JAX, no torch.

`mousehive_pi.runtime.Model` plays an exported file.
"""
