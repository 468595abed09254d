"""J in JAX alone, so that it can be compiled, batched and differentiated."""
