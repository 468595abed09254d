"""Sampled gradients with standard errors, beside exact ones."""

from pgjax import envs, plot
from pgjax.checking.check import assert_unbiased, check
from pgjax.checking.report import Report
from pgjax.checking.samples import check_samples
from pgjax.distributions import Bernoulli, Categorical, Normal
from pgjax.engine.ergodic import ergodic_mean
from pgjax.engine.estimate import Estimate, estimate
from pgjax.engine.means import Mean, iid_mean
from pgjax.estimators.actor_critic import actor_critic
from pgjax.estimators.episodes import Episodes, sample_episodes
from pgjax.estimators.gpomdp import gpomdp
from pgjax.estimators.natural import natural
from pgjax.estimators.one_step.measure_valued import measure_valued
from pgjax.estimators.one_step.pathwise import pathwise
from pgjax.estimators.one_step.score import score_function
from pgjax.estimators.reinforce import reinforce
from pgjax.estimators.returns import gae, returns
from pgjax.exact.enumeration import Expectation, exact_expectation
from pgjax.exact.optimum import Optimum, optimal
from pgjax.exact.solution import Solution, solve
from pgjax.exact.traced.value import exact_estimator, exact_value
from pgjax.policies import softmax_policy
from pgjax.training.loop import train
from pgjax.training.run import Run, TrainingFailed, TrainingInterrupted
from pgjax.training.step import make_step

__all__ = [
    "Bernoulli",
    "Categorical",
    "Episodes",
    "Estimate",
    "Expectation",
    "Mean",
    "Normal",
    "Optimum",
    "Report",
    "Run",
    "Solution",
    "TrainingFailed",
    "TrainingInterrupted",
    "actor_critic",
    "assert_unbiased",
    "check",
    "check_samples",
    "envs",
    "ergodic_mean",
    "estimate",
    "exact_estimator",
    "exact_expectation",
    "exact_value",
    "gae",
    "gpomdp",
    "iid_mean",
    "make_step",
    "measure_valued",
    "natural",
    "optimal",
    "pathwise",
    "plot",
    "reinforce",
    "returns",
    "sample_episodes",
    "score_function",
    "softmax_policy",
    "solve",
    "train",
]
