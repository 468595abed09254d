"""Sampled gradients. Nothing here imports the exact solver that they are tested against."""
