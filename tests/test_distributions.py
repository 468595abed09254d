import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from pgjax import Bernoulli, Categorical, Normal
from tests.support import KEY

PROBS = np.array([0.2, 0.5, 0.3])
WIDE = special.softmax(np.linspace(0, 2, 12))
CASES = [
    (Categorical(probs=PROBS), stats.rv_discrete(values=(range(3), PROBS))),
    (Categorical(probs=[2, 5, 3]), stats.rv_discrete(values=(range(3), PROBS))),
    (Categorical(logits=np.log(PROBS) + 7), stats.rv_discrete(values=(range(3), PROBS))),
    (Categorical(logits=np.log(WIDE)), stats.rv_discrete(values=(range(12), WIDE))),
    (Bernoulli(probs=0.3), stats.bernoulli(0.3)),
    (Bernoulli(logits=-1), stats.bernoulli(special.expit(-1))),
    (Normal(1, 0.1), stats.norm(1, 0.1)),
]


@pytest.mark.parametrize(("ours", "reference"), CASES)
def test_matches_scipy(ours, reference):
    points = np.arange(-1, 4, 0.5)
    expected = reference.logpdf(points) if isinstance(ours, Normal) else reference.logpmf(points)
    np.testing.assert_allclose(ours.log_prob(points), expected, rtol=1e-5)
    np.testing.assert_allclose(jax.jit(lambda d: d.entropy())(ours), reference.entropy(), rtol=1e-5)
    np.testing.assert_allclose(ours.log_prob(np.arange(-1, 4)), expected[::2], rtol=1e-5)
    samples = np.asarray(jax.vmap(ours.sample)(jax.random.split(KEY, 50_000)), float)
    for power in (1, 2):
        assert abs((samples**power).mean() - reference.moment(power)) < 4 * stats.sem(
            samples**power
        )


@pytest.mark.parametrize(
    ("make", "given"),
    [
        (lambda x: Categorical(logits=x), [0, 0, -np.inf]),
        (lambda x: Categorical(probs=x), [0.5, 0.5, 0]),
    ],
)
def test_a_masked_category_is_safe(make, given):
    given = jnp.array(given)
    assert make(given).entropy() == pytest.approx(np.log(2))
    assert make(given).log_prob(2) == -np.inf
    assert np.isfinite(jax.grad(lambda x: make(x).entropy())(given)).all()
    assert np.isfinite(jax.grad(lambda x: make(x).log_prob(0))(given)).all()
    assert set(jax.vmap(make(given).sample)(jax.random.split(KEY, 10_000)).tolist()) == {0, 1}


@pytest.mark.parametrize("logit", [np.inf, -np.inf, 200.0])
def test_a_certain_bernoulli_is_safe(logit):
    certain = int(logit > 0)
    assert Bernoulli(logits=logit).sample(KEY) == certain
    assert jax.value_and_grad(lambda x: Bernoulli(logits=x).entropy())(logit) == (0, 0)
    assert jax.value_and_grad(lambda x: Bernoulli(logits=x).log_prob(certain))(logit) == (0, 0)


def test_leading_axes_are_independent():
    for batch in Categorical(np.zeros((5, 4, 3))), Bernoulli(np.zeros((5, 4))):
        assert batch.log_prob(batch.sample(KEY)).shape == batch.entropy().shape == (5, 4)
    assert len(np.unique(Normal(0, np.ones(5)).sample(KEY))) == 5


def test_the_score_of_a_normal_divides_by_the_variance():
    assert jax.grad(lambda loc: Normal(loc, 0.1).log_prob(0.2))(0.0) == pytest.approx(20)


@pytest.mark.parametrize("kind", [Categorical, Bernoulli])
@pytest.mark.parametrize("given", [{}, {"logits": [0, 0], "probs": [0.5, 0.5]}])
def test_takes_logits_or_probs(kind, given):
    with pytest.raises(ValueError, match="exactly one"):
        kind(**given)
