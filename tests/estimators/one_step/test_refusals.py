import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pgjax
from tests.support import KEY, identity, normal, square

PARAMS = jnp.ones((2, 3, 4))


@pytest.mark.parametrize("builder", [pgjax.score_function, pgjax.pathwise, pgjax.measure_valued])
@pytest.mark.parametrize("shape", [(1,), (4,), (3, 1), (1, 4), (8,), (3, 4, 1)])
def test_a_value_of_the_wrong_shape_is_never_broadcast(builder, shape):
    estimator = builder(lambda p, x: jnp.full(shape, x.sum()), normal, samples=8)
    with pytest.raises(ValueError, match=r"must return \(\) or \(3,\) or \(3, 4\)"):
        estimator(KEY, PARAMS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"samples": 0}, "samples must be between"),
        ({"sampling": "qmc"}, "sampling must be one of"),
        ({"sampling": "antithetic", "samples": 5}, "come in pairs"),
        ({"sampling": "sobol", "samples": 1000}, "powers of two, such as 1024"),
        ({"baseline": "mean"}, "baseline must be"),
        ({"baseline": True}, "baseline must be"),
        ({"baseline": np.zeros(3)}, r"baseline has shape \(3,\), but f returns shape \(\)"),
        ({"control": square}, "control must be"),
        ({"control": (square, 2.0)}, "mean is a function of params"),
        ({"control": (identity, jnp.sum)}, r"control has shape \(3, 4\)"),
        ({"control": (square, lambda p: p)}, "control's mean has shape"),
        ({"f": lambda p, x: (x.sum(), x)}, "f must return one array, not tuple"),
        ({"distribution": lambda p: p}, "must return one distribution"),
        ({"distribution": pgjax.Normal(0, 1)}, "must be a function of params"),
        (
            {"distribution": lambda p: pgjax.Normal(jnp.zeros(30_000), 1), "sampling": "sobol"},
            "at most 21,201 dimensions",
        ),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pgjax.score_function(**{"f": square, "distribution": normal} | options)(KEY, PARAMS)


@pytest.mark.parametrize(
    ("f", "distribution", "params", "message"),
    [
        (square, normal, [0, -1], "scale must be positive, but is -1"),
        (square, lambda p: pgjax.Bernoulli(probs=p), 1.5, "negative, above 1 or NaN"),
        (lambda p, x: jnp.log(x), normal, [0, 1], "f, .* is not finite at a sample"),
    ],
)
def test_a_failed_draw_is_named(f, distribution, params, message):
    with pytest.raises(ValueError, match=message):
        pgjax.estimate(pgjax.score_function(f, distribution, samples=8), KEY, params)


def test_a_failed_draw_has_no_finite_hessian():
    estimator = pgjax.pathwise(square, normal, samples=2)
    assert np.isnan(jax.jacfwd(lambda p: estimator(KEY, p)[1])(jnp.array([0, -1.0]))).all()
