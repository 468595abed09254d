"""Scripts that the docs show."""
