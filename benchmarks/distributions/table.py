"""Each distribution, the same from SciPy, and the params to try: ordinary ones come first.

Of a sample on a simplex, the first entry is looked at.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import distrax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as nd
from scipy import stats
from scipy.special import expit, logit, softmax
from tensorflow_probability.substrates import jax as tfp

from benchmarks.distributions.laws import (
    Law,
    by_density,
    by_quantiles,
    continuous,
    discrete,
    mixed,
    point,
    weighted,
)

tfd, tfb = tfp.distributions, tfp.bijectors


class Row(NamedTuple):
    make: Callable[..., Any]
    law: Callable[..., Law]
    points: Sequence[tuple[float, ...]]


ROWS: dict[str, Row] = {}
PLACES = [(0.5, 1.5), (0, 1e-4), (-30, 1e4), (1e3, 0.1)]  # A location and a scale.
SCALES = [(1.5,), (1e-4,), (1e4,)]
SHAPES = [(2, 3), (0.01, 0.01), (2, 0.1), (0.05, 40), (1e4, 3e3)]
LOGITS = [(0.3,), (-6,), (6,), (30,)]
PROBS = [(0.3,), (0.002,), (0.998,)]
GATED = [(0.3, 2), (0.002, 0.5), (0.998, 500)]


def add(law: Callable[..., Law], points: Sequence[Any], **makers: Callable[..., Any]) -> None:
    """A keyword is a library's prefix, an underscore, and a class."""
    ROWS.update(
        {name.replace("_", ".", 1): Row(make, law, points) for name, make in makers.items()}
    )


def named(name: str, law: Callable[..., Law], points: Sequence[Any], *others: str) -> None:
    """For a class of NumPyro, and of the `others`, that takes the params in order."""
    libraries = {"nd": nd, "distrax": distrax, "tfd": tfd}
    add(law, points, **{f"{x}_{name}": getattr(libraries[x], name) for x in ("nd", *others)})


def placed(family: Any) -> Callable[..., Law]:
    return lambda *p: continuous(family(*p))


def normal(loc: float, scale: float) -> Law:
    return continuous(stats.norm(loc, scale))


def gamma(a: float, rate: float, low: float = 0, high: float = np.inf) -> Law:
    return continuous(stats.gamma(a, scale=1 / rate), low, high)


def coin(p: float) -> Law:
    return weighted([0, 1], [1 - p, p])


def three(logit: Any) -> Any:
    return jnp.stack([logit, 0, 1])


def categories(logit: float) -> Law:
    return weighted([0, 1, 2], softmax([logit, 0, 1]))


def first_of(count: int, logit: float) -> Law:
    return discrete(stats.binom(count, softmax([logit, 0, 1])[0]), 0, count)


def asymmetric_laplace(loc: float, scale: float, kappa: float) -> Law:
    return continuous(stats.laplace_asymmetric(kappa, loc, scale))


def von_mises(loc: float, concentration: float) -> Law:
    return by_density(lambda x: concentration * np.cos(x - loc), -np.pi, np.pi)


def two_normals(logit: float, gap: float) -> Law:
    return mixed(expit(logit), normal(gap, 1), normal(0, 1))


def clipped(frozen: Any) -> Law:
    ends = weighted([-1, 1], np.array([frozen.cdf(-1), frozen.sf(1)]) + 1e-300)
    return mixed(frozen.cdf(-1) + frozen.sf(1), ends, continuous(frozen, -1, 1))


def negative_binomial(n: float, p: float) -> Law:
    return discrete(stats.nbinom(n, p))


def hurdle_poisson(gate: float, rate: float) -> Law:
    return mixed(gate, point(0), discrete(stats.poisson(rate), 1))


def inflated_poisson(gate: float, rate: float) -> Law:
    return mixed(gate, point(0), discrete(stats.poisson(rate)))


# On the real line
named("Normal", normal, PLACES, "distrax", "tfd")
named("Laplace", placed(stats.laplace), PLACES, "distrax")
named("Logistic", placed(stats.logistic), PLACES, "distrax")
named("Gumbel", placed(stats.gumbel_r), PLACES, "distrax")
named("Cauchy", placed(stats.cauchy), PLACES)
named("SoftLaplace", placed(stats.hypsecant), PLACES)
named("Levy", placed(stats.levy), PLACES)
named("StudentT", placed(stats.t), [(4, 0.5, 1.5), (0.3, 0, 1), (1e3, 0, 1e-3)])
named("AsymmetricLaplace", asymmetric_laplace, [(0.5, 1.5, 2), (0, 1, 0.01), (0, 1e-3, 100)])
named(
    "AsymmetricLaplaceQuantile",
    lambda loc, s, q: asymmetric_laplace(loc, s / (q * (1 - q)) ** 0.5, (q / (1 - q)) ** 0.5),
    [(0.5, 1.5, 0.3), (0, 1, 0.002)],
)
add(
    lambda loc, log_scale: normal(loc, np.exp(log_scale)),
    [(0.5, 0.3), (0, -9), (0, 9)],
    distrax_LogStddevNormal=distrax.LogStddevNormal,
)
add(point, [(0.5,)], nd_Delta=nd.Delta, distrax_Deterministic=distrax.Deterministic)

# On the positive line
named("Gamma", gamma, SHAPES, "distrax", "tfd")
named(
    "InverseGamma",
    lambda a, b: continuous(stats.invgamma(a, scale=b)),
    [(2, 3), (0.2, 0.01), (1e4, 3e3)],
)
named("Chi2", placed(stats.chi2), [(3,), (0.02,), (1e4,)])
named("Exponential", lambda rate: gamma(1, rate), SCALES)
named("HalfNormal", lambda s: continuous(stats.halfnorm(0, s)), SCALES)
named("HalfCauchy", lambda s: continuous(stats.halfcauchy(0, s)), SCALES)
named("LogNormal", lambda *p: normal(*p).mapped(np.exp), [(0.5, 0.7), (0, 10), (-20, 1e-3)], "tfd")
named(
    "Weibull",
    lambda s, k: continuous(stats.weibull_min(k, 0, s)),
    [(1.5, 2), (1, 0.05), (1e3, 200)],
)
named(
    "Gompertz",
    lambda c, b: continuous(stats.gompertz(c, 0, 1 / b)),
    [(2, 3), (1e-3, 1), (1e3, 0.01)],
)
named(
    "Dagum",
    lambda p, a, b: continuous(stats.burr(a, p, 0, b)),
    [(2, 3, 1.5), (0.02, 1, 1), (50, 100, 1)],
)
named("Pareto", lambda s, a: continuous(stats.pareto(a, 0, s)), [(1.5, 3), (1, 0.2), (1, 500)])
add(
    lambda a: continuous(stats.pareto(-a - 1)),
    [(-3,), (-1.2,), (-300,)],
    nd_LowerTruncatedPowerLaw=lambda a: nd.LowerTruncatedPowerLaw(a, 1.0),
)
add(
    lambda *p: normal(*p).mapped(np.abs),
    PLACES,
    nd_FoldedDistribution=lambda *p: nd.FoldedDistribution(nd.Normal(*p)),
)

# On an interval, a circle or a simplex
named("Beta", placed(stats.beta), SHAPES, "distrax", "tfd")
named(
    "BetaProportion",
    lambda m, c: continuous(stats.beta(m * c, (1 - m) * c)),
    [(0.3, 5), (0.5, 0.02), (0.002, 1e4)],
)
named(
    "Kumaraswamy",
    lambda a, b: by_quantiles(lambda u: (-np.expm1(np.log(u) / b)) ** (1 / a)),
    SHAPES,
)
named(
    "Uniform",
    lambda a, b: continuous(stats.uniform(a, b - a)),
    [(-1, 2), (0, 1e-4), (1e3, 1001)],
    "distrax",
)
named("LogUniform", placed(stats.loguniform), [(0.3, 2), (1e-6, 1e6)])
named("VonMises", von_mises, [(0.5, 2), (2.5, 2), (0, 0.01), (0, 1e3)], "distrax")
add(
    lambda a, b: continuous(stats.beta(a, 2 * b)),
    SHAPES,
    **{
        f"{name}_Dirichlet": lambda a, b, make=library.Dirichlet: make(jnp.stack([a, b, b]))
        for name, library in (("nd", nd), ("distrax", distrax), ("tfd", tfd))
    },
)
add(
    lambda t, logit: continuous(stats.logistic(logit / t, 1 / t)).mapped(expit),
    [(0.7, 0.3), (0.02, 1), (30, -5)],
    nd_RelaxedBernoulliLogits=nd.RelaxedBernoulliLogits,
)
add(
    lambda a: by_density(lambda x: a * np.log(x), 1, 5),
    [(-2,), (-0.99,), (30,)],
    nd_DoublyTruncatedPowerLaw=lambda a: nd.DoublyTruncatedPowerLaw(a, 1.0, 5.0),
)
add(
    lambda logit: mixed(
        expit(logit), continuous(stats.uniform(0, 1)), continuous(stats.uniform(1, 1))
    ),
    LOGITS,
    distrax_CategoricalUniform=lambda x: distrax.CategoricalUniform(
        low=0.0, high=2.0, logits=jnp.stack([x, 0])
    ),
)

# Transformed, truncated, clipped, censored and wrapped
add(
    lambda *p: normal(*p).mapped(np.tanh),
    [(0.5, 0.7), (3, 5), (0, 50), (-2, 1e-2)],
    nd_TransformedDistribution=lambda *p: nd.TransformedDistribution(
        nd.Normal(0, 1),
        [
            nd.transforms.AffineTransform(2 * p[0], 2 * p[1]),
            nd.transforms.SigmoidTransform(),
            nd.transforms.AffineTransform(-1, 2),
        ],
    ),
    distrax_Transformed=lambda *p: distrax.Transformed(
        distrax.Normal(0, 1), distrax.Chain([distrax.Tanh(), distrax.ScalarAffine(*p)])
    ),
    tfd_TransformedDistribution=lambda *p: tfd.TransformedDistribution(tfd.Normal(*p), tfb.Tanh()),
)
TAILS = [(0.5, 1.5), (-4, 1), (8, 1), (0.3, 1e3), (1e-3, 1e-3)]
for kind, ends in (("Left", (0.0, None)), ("Right", (None, 1.0)), ("TwoSided", (0.0, 1.0))):
    low, high = -np.inf if ends[0] is None else 0, ends[1] or np.inf
    ROWS[f"nd.{kind}TruncatedDistribution"] = Row(
        lambda *p, ends=ends: nd.TruncatedNormal(*p, low=ends[0], high=ends[1]),
        lambda *p, ends=(low, high): continuous(stats.norm(*p), *ends),
        TAILS,
    )
    bounds = {"Left": (0.5,), "Right": (2.0,), "TwoSided": (0.5, 2.0)}[kind]
    ROWS[f"nd.{kind}TruncatedGamma"] = Row(
        lambda *p, name=f"{kind}TruncatedGamma", at=bounds: getattr(nd, name)(nd.Gamma(*p), *at),
        lambda *p, ends=(0.5 * (kind != "Right"), 2 * high): gamma(*p, *ends),
        [(2, 3), (0.01, 0.01), (2, 30), (40, 10)],
    )
add(
    lambda *p: clipped(stats.norm(*p)),
    TAILS,
    distrax_Clipped=lambda *p: distrax.Clipped(distrax.Normal(*p), -1.0, 1.0),
    distrax_ClippedNormal=lambda *p: distrax.ClippedNormal(*p, -1.0, 1.0),
)
add(
    lambda *p: clipped(stats.logistic(*p)),
    TAILS,
    distrax_ClippedLogistic=lambda *p: distrax.ClippedLogistic(*p, -1.0, 1.0),
)
add(
    normal,
    PLACES,
    nd_LeftCensoredDistribution=lambda *p: nd.LeftCensoredDistribution(nd.Normal(*p), True),
    nd_RightCensoredDistribution=lambda *p: nd.RightCensoredDistribution(nd.Normal(*p), True),
    nd_IntervalCensoredDistribution=lambda *p: nd.IntervalCensoredDistribution(
        nd.Normal(*p), True, False
    ),
    nd_MaskedDistribution=lambda *p: nd.Normal(*p).mask(jnp.array([False, True])),
)
add(
    placed(stats.beta),
    SHAPES,
    nd_ExpandedDistribution=lambda *p: nd.Beta(*p).expand((2,)),
    nd_Independent=lambda *p: nd.Beta(*p).expand((2,)).to_event(),
    distrax_Independent=lambda a, b: distrax.Independent(distrax.Beta(a * jnp.ones(2), b), 1),
    distrax_Joint=lambda *p: distrax.Joint([distrax.Beta(*p), distrax.Normal(p[0], 1)]),
)

# Mixtures
add(
    two_normals,
    [(0.3, 2), (-6, 50), (0, 1e-3)],
    nd_MixtureSameFamily=lambda x, gap: nd.MixtureSameFamily(
        nd.Categorical(logits=jnp.stack([x, 0])), nd.Normal(jnp.stack([gap, 0]), 1)
    ),
    nd_MixtureGeneral=lambda x, gap: nd.MixtureGeneral(
        nd.Categorical(logits=jnp.stack([x, 0])), [nd.Normal(gap, 1), nd.Normal(0, 1)]
    ),
    distrax_MixtureSameFamily=lambda x, gap: distrax.MixtureSameFamily(
        distrax.Categorical(jnp.stack([x, 0])), distrax.Normal(jnp.stack([gap, 0]), 1)
    ),
    distrax_MixtureOfTwo=lambda x, gap: distrax.MixtureOfTwo(
        1 / (1 + jnp.exp(-x)), distrax.Normal(gap, 1), distrax.Normal(0, 1)
    ),
)
named("HurdleGamma", lambda g, a, b: mixed(g, point(0), gamma(a, b)), [(0.3, 2, 3), (0.3, 0.01, 1)])
named(
    "HurdleLogNormal",
    lambda g, *p: mixed(g, point(0), normal(*p).mapped(np.exp)),
    [(0.3, 0.5, 0.7), (0.002, 0, 10)],
)
add(
    hurdle_poisson,
    GATED,
    nd_HurdlePoisson=nd.HurdlePoisson,
    nd_HurdleProbs=lambda g, rate: nd.HurdleProbs(nd.Poisson(rate), g),
    nd_HurdleLogits=lambda g, rate: nd.HurdleLogits(nd.Poisson(rate), jnp.log(g / (1 - g))),
)
add(
    inflated_poisson,
    GATED,
    nd_ZeroInflatedPoisson=nd.ZeroInflatedPoisson,
    nd_ZeroInflatedProbs=lambda g, rate: nd.ZeroInflatedDistribution(nd.Poisson(rate), gate=g),
    nd_ZeroInflatedLogits=lambda g, rate: nd.ZeroInflatedDistribution(
        nd.Poisson(rate), gate_logits=jnp.log(g / (1 - g))
    ),
)

# Discrete
add(
    lambda x: coin(expit(x)),
    LOGITS,
    nd_BernoulliLogits=nd.BernoulliLogits,
    distrax_Bernoulli=distrax.Bernoulli,
    tfd_Bernoulli=tfd.Bernoulli,
)
named("BernoulliProbs", coin, PROBS)
add(
    categories,
    LOGITS,
    nd_CategoricalLogits=lambda x: nd.CategoricalLogits(three(x)),
    nd_CategoricalProbs=lambda x: nd.CategoricalProbs(jnp.exp(three(x)) / jnp.exp(three(x)).sum()),
    distrax_Categorical=lambda x: distrax.Categorical(three(x)),
    distrax_Softmax=lambda x: distrax.Softmax(2 * three(x), temperature=2),
    tfd_Categorical=lambda x: tfd.Categorical(three(x)),
)
add(
    lambda x: first_of(1, x),
    LOGITS,
    distrax_OneHotCategorical=lambda x: distrax.OneHotCategorical(three(x)),
)
add(
    lambda x: first_of(7, x),
    LOGITS,
    nd_MultinomialLogits=lambda x: nd.MultinomialLogits(three(x), 7),
    nd_MultinomialProbs=lambda x: nd.MultinomialProbs(
        jnp.exp(three(x)) / jnp.exp(three(x)).sum(), 7
    ),
    distrax_Multinomial=lambda x: distrax.Multinomial(7, three(x)),
)
add(
    lambda e: weighted([0, 1], [e / 2, 1 - e / 2]),
    PROBS,
    distrax_EpsilonGreedy=lambda e: distrax.EpsilonGreedy(jnp.arange(2.0), e),
)
add(lambda x: point(0 if x > 1 else 2), LOGITS, distrax_Greedy=lambda x: distrax.Greedy(three(x)))
add(
    lambda x: weighted([0, 1, 2], np.diff([0, expit(-x), expit(1 - x), 1])),
    LOGITS,
    nd_OrderedLogistic=lambda x: nd.OrderedLogistic(x, jnp.arange(2.0)),
)
add(
    lambda x: weighted(range(4), np.ones(4)),
    [(0.5,)],
    nd_DiscreteUniform=lambda x: nd.DiscreteUniform(0, 3),
)
add(
    lambda *p: weighted(
        k := np.arange(-3000, 3001), np.diff(stats.norm(*p).cdf([k - 1, k]), axis=0)[0]
    ),
    [(0.5, 1.5), (0.01, 0.01), (0, 300)],
    distrax_Quantized=lambda *p: distrax.Quantized(distrax.Normal(*p)),
)
add(
    lambda p: discrete(stats.binom(100, p)),
    PROBS,
    nd_BinomialProbs=lambda p: nd.BinomialProbs(p, 100),
)
add(
    lambda x: discrete(stats.binom(100, expit(x))),
    LOGITS,
    nd_BinomialLogits=lambda x: nd.BinomialLogits(x, 100),
)
add(
    lambda *p: discrete(stats.betabinom(10, *p), 0, 10),
    SHAPES,
    nd_BetaBinomial=lambda *p: nd.BetaBinomial(*p, 10),
    nd_DirichletMultinomial=lambda *p: nd.DirichletMultinomial(jnp.stack(p), 10),
)
add(
    lambda a, b: discrete(stats.betanbinom(3, b, a)),
    [(2, 6), (0.05, 40), (1e3, 3e3)],
    nd_BetaNegativeBinomial=lambda *p: nd.BetaNegativeBinomial(*p, 3),
)
named("Poisson", lambda rate: discrete(stats.poisson(rate)), [(1.5,), (0.002,), (1e4,)], "tfd")
named("GeometricProbs", lambda p: discrete(stats.geom(p, -1)), PROBS)
named("GeometricLogits", lambda x: discrete(stats.geom(expit(x), -1)), LOGITS)
named("GammaPoisson", lambda a, b: negative_binomial(a, b / (1 + b)), SHAPES)
named(
    "NegativeBinomial2",
    lambda m, a: negative_binomial(a, a / (a + m)),
    [(2, 3), (0.01, 0.01), (500, 1e4)],
)
named(
    "NegativeBinomialProbs",
    lambda n, p: negative_binomial(n, 1 - p),
    [(3, 0.3), (0.02, 0.99), (1e3, 0.002)],
)
named(
    "NegativeBinomialLogits",
    lambda n, x: negative_binomial(n, expit(-x)),
    [(3, 0.3), (0.02, logit(0.99)), (1e3, -6)],
)

LEFT_OUT = (
    *(
        "Distribution",
        "ImproperUniform",
        "Unit",
        "TruncatedPolyaGamma",
    ),  # No sampler, or no params.
    *("Multivariate", "LowRank", "Matrix", "Gaussian", "Wishart", "InverseWishart", "LKJ", "CAR"),
    *("Sine", "Projected", "Circulant", "ZeroSum", "EulerMaruyama"),
)
"""How the names begin of the classes that are neither univariate nor on a simplex."""


def missing() -> list[str]:
    """Classes that the libraries have gained since."""
    return [
        f"{prefix}.{name}"
        for prefix, library in (("nd", nd), ("distrax", distrax))
        for name, kind in vars(library).items()
        if isinstance(kind, type) and issubclass(kind, library.Distribution)
        if not name.startswith(LEFT_OUT) and f"{prefix}.{name}" not in ROWS
    ]
