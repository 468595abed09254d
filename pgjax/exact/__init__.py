"""Exact values and gradients. Nothing here imports the samplers that they are to test."""
