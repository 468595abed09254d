"""pgjax's distributions, and how those of other libraries are read."""

from pgjax.distributions.families import (
    Bernoulli,
    Categorical,
    Distribution,
    Normal,
    all_probs,
    given_probs,
)

__all__ = ["Bernoulli", "Categorical", "Distribution", "Normal", "all_probs", "given_probs"]
