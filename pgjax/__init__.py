"""Sampled policy gradients with standard errors, beside exact ones."""

from pgjax import envs
from pgjax.distributions import Bernoulli, Categorical, Normal
from pgjax.engine.estimate import Estimate, estimate
from pgjax.estimators.reinforce import reinforce
from pgjax.exact.solution import Solution, solve
from pgjax.policies import softmax_policy
from pgjax.training.loop import Run, train
from pgjax.training.step import make_step

__all__ = [
    "Bernoulli",
    "Categorical",
    "Estimate",
    "Normal",
    "Run",
    "Solution",
    "envs",
    "estimate",
    "make_step",
    "reinforce",
    "softmax_policy",
    "solve",
    "train",
]
