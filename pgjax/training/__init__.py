"""Gradient ascent with any estimator and any Optax optimiser."""
