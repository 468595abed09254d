"""Tracing and compiling a user's functions. All that reads a jaxpr is here."""
