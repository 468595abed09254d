"""What an estimator assumes of f and of a distribution either holds, or is refused by name."""

import distrax
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as nd
import optax
import pytest
from tensorflow_probability.substrates import jax as tfp

import pgjax
from benchmarks import refusals
from benchmarks.distributions import cells, table
from tests.estimators.test_rounding import one_step
from tests.support import KEY, assert_agrees, identity

tfd = tfp.distributions


def standard(loc, *_):
    return pgjax.Normal(loc, 1)


def above(edge):
    return lambda params, x: jnp.where(x > edge, x, 0).mean()


@pytest.mark.parametrize(
    ("f", "distribution", "params", "samples"),
    [
        (above(3), standard, 0.0, 1024),
        (above(1), standard, 0.0, 8),
        (lambda p, x: x / jnp.abs(x), standard, 0.0, 1024),
        (above(1), lambda p: standard(p * jnp.ones(1000)), 0.0, 1024),
        (lambda p, x: (x * (x > 1)) @ np.resize([1, -1], 1000), standard, np.zeros(1000), 64),
        (lambda p, x: 100 + x**2 + jax.lax.cond(x > 0, jnp.cos, jnp.sin, x), standard, 1e-3, 64),
        (above(0.5), lambda p: nd.Uniform(p, p + 1), 0.0, 1024),
    ],
)
def test_a_hidden_jump_is_refused(f, distribution, params, samples):
    with pytest.raises(ValueError, match="f jumps as x moves"):
        pgjax.estimate(pgjax.pathwise(f, distribution, samples=samples), KEY, params)


def test_the_score_follows_a_jump_unless_params_move_it():
    assert_agrees(
        pgjax.estimate(pgjax.score_function(above(1), standard), KEY, 0.0),
        0.24197,
        0.40063,
        power=0.1,
    )
    with pytest.raises(ValueError, match="f jumps at a place that moves with params"):
        pgjax.estimate(pgjax.score_function(lambda p, x: (x > p) * p * x, standard), KEY, 0.8)


def test_every_way_of_drawing_meets_the_refusal():
    estimator = pgjax.pathwise(above(1), standard)
    assert np.isnan(jax.jit(lambda p: pgjax.estimate(estimator, KEY, p).grad)(0.0))
    with pytest.raises(pgjax.TrainingFailed, match=r"Step 0 failed\. f jumps") as caught:
        pgjax.train(estimator, optax.sgd(0.1), KEY, 0.0, steps=3)
    assert caught.value.run.params == 0
    draws = jax.vmap(estimator, (0, None))(jax.random.split(KEY, 1024), 0.0)[1]
    assert 0 < np.isnan(draws).mean() < 0.05  # A draw on its own is tested now and then.
    assert pgjax.check(estimator, KEY, 0.0, 0.40063).verdict == "biased"


def test_a_jump_that_training_runs_into_is_named():
    estimator = pgjax.pathwise(lambda p, x: jnp.where(x > 0, x - 1, x), standard)
    with pytest.raises(pgjax.TrainingFailed, match="f jumps") as caught:
        pgjax.train(estimator, optax.sgd(0.003), KEY, -8.0, steps=4000)
    assert -5 < caught.value.run.params < 4


@pytest.mark.parametrize(
    "estimator",
    [
        pgjax.score_function(
            identity, lambda p: nd.LeftCensoredDistribution(nd.Normal(p, 1), True)
        ),
        pgjax.reinforce(one_step(), lambda p, observation: nd.Kumaraswamy(2, p / 10)),
    ],
)
def test_a_score_that_the_samples_do_not_follow_is_refused(estimator):
    with pytest.raises(ValueError, match="do not change with params as its log_prob says"):
        pgjax.estimate(estimator, KEY, 0.5)


def test_a_density_that_leaves_out_a_variable_is_refused():
    class Forgetful:
        def __init__(self, loc):
            self.normal = standard(loc)
            self.sample = self.normal.sample

        def log_prob(self, x):
            return self.normal.log_prob(x)[0]

    with pytest.raises(ValueError, match="its sampler and its density differ"):
        pgjax.estimate(pgjax.score_function(lambda p, x: x.sum(), Forgetful), KEY, jnp.zeros(2))


def test_a_mask_hides_nothing_from_the_score():
    def policy(p, observation):
        return nd.Normal(p, 1).mask(jnp.array([True, False]))

    sampled = pgjax.estimate(pgjax.reinforce(one_step(jnp.sum), policy), KEY, jnp.zeros(2))
    assert_agrees(sampled, 0, [1, 1])


def test_a_poisson_of_tensorflow_probability():
    with pytest.raises(TypeError, match="Poisson makes a discrete choice"):
        pgjax.pathwise(identity, tfd.Poisson)(KEY, 2.0)
    estimator = pgjax.score_function(identity, lambda p: distrax.as_distribution(tfd.Poisson(p)))
    assert_agrees(pgjax.estimate(estimator, KEY, 2.0), 2, 1)


def test_samples_that_wrap_are_refused_only_if_f_sees_it():
    def angle(loc):
        return distrax.VonMises(loc, 2.0)

    with pytest.raises(ValueError, match="samples of VonMises wrap around"):
        pgjax.estimate(pgjax.pathwise(lambda p, x: (x - 1) ** 2, angle), KEY, 2.5)
    sampled = pgjax.estimate(pgjax.pathwise(lambda p, x: jnp.cos(x), angle), KEY, 2.5)
    ratio = 0.697775  # I₁(2) / I₀(2)
    assert_agrees(sampled, ratio * np.cos(2.5), -ratio * np.sin(2.5))


def test_a_where_that_is_continuous_gives_what_minimum_does():
    def grad(f):
        estimator = pgjax.pathwise(f, lambda p: nd.LogNormal(p, 3))
        return pgjax.estimate(estimator, KEY, 0.0, draws=2000).grad

    assert grad(lambda p, x: jnp.where(x < 1, x, 1)) == pytest.approx(
        grad(lambda p, x: jnp.minimum(x, 1))
    )


@pytest.mark.parametrize("name", refusals.QUICK)
def test_a_sound_problem_is_not_refused(name):
    assert refusals.refused(name, runs=10) == 0


@pytest.mark.parametrize(
    ("name", "estimator"),
    [
        ("distrax.Dirichlet", "score_function"),
        ("tfd.Gamma", "score_function"),
        ("distrax.Joint", "score_function"),
        ("distrax.Transformed", "pathwise"),
        ("nd.LogNormal", "reinforce"),
    ],
)
def test_part_of_the_sweep_agrees_with_quadrature(name, estimator):
    row = table.ROWS[name]
    found = [cells.measure(row, point, estimator) for point in row.points]
    assert [cell for cell in found if cell.verdict != "agrees"] == []


class Edgy:
    """An Exponential whose uniform has few bits, so that it is sometimes 0."""

    def __init__(self, rate, bits):
        self.rate, self.bits = rate, bits

    def sample(self, key):
        u = jax.random.uniform(key)
        return jnp.where(u < 2.0**-self.bits, 0, -jnp.log1p(-u) / self.rate)

    def log_prob(self, x):
        return jnp.log(self.rate * (x > 0)) - self.rate * x


@pytest.mark.parametrize(
    "build",
    [
        lambda q: pgjax.score_function(identity, q),
        lambda q: pgjax.reinforce(one_step(), lambda p, observation: q(p)),
    ],
)
def test_a_sample_on_the_edge_is_passed_over_only_if_that_is_rare(build):
    rare, common = (build(lambda p, bits=bits: Edgy(p, bits)) for bits in (18.0, 8.0))
    assert_agrees(pgjax.estimate(rare, KEY, 1.0, draws=2048), 1, -1)
    with pytest.raises(ValueError, match="rounds to the edge"):
        pgjax.estimate(common, KEY, 1.0)


def test_a_function_with_only_a_reverse_derivative_is_tested_too():
    same = jax.custom_vjp(lambda x: x)
    same.defvjp(lambda x: (x, None), lambda _, g: (g,))
    with pytest.raises(ValueError, match="f jumps"):
        pgjax.estimate(pgjax.pathwise(lambda p, x: same(x) * (x > 1), standard), KEY, 0.0)
    sound = pgjax.score_function(identity, lambda p: distrax.Laplace(same(p), 1))
    assert_agrees(pgjax.estimate(sound, KEY, 0.0), 0, 1)
