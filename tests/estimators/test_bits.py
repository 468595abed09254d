import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.random import threefry_2x32

from pgjax import hashing
from pgjax.estimators import bits

SEED = jnp.array([123, 2**32 - 5], jnp.uint32)


def test_the_hash_is_that_of_jax():
    counters = jnp.arange(200, dtype=jnp.uint32) * 40_000_001
    ours = hashing.threefry(SEED, counters[:100], counters[100:])
    np.testing.assert_array_equal(jnp.concatenate(ours), threefry_2x32(SEED, counters))


def test_streams_share_no_words():
    words = [hashing.random_word_pairs(SEED, jnp.int32(stream), (20, 8)) for stream in range(4)]
    assert len(np.unique(words)) == 4 * 20 * 8 * 2


def floor_sum(n, m, a, b):
    """Σ_{i < n} ⌊(a i + b) / m⌋, by Euclid's algorithm."""
    whole, a, b = n * (n - 1) // 2 * (a // m) + n * (b // m), a % m, b % m
    top = a * n + b
    return whole + (floor_sum(top // m, a, m, top % m) if top >= m else 0)


def test_the_two_uniforms_of_a_word_are_independent_to_1e_8():
    size = 2**32
    multiplier = 2 * int(bits.second_uniform(jnp.uint32(1))) + 1
    rng = np.random.default_rng(0)
    for x, y in (
        (size * rng.random((2000, 2)) ** rng.choice([1, 6], (2000, 2))).astype(int).tolist()
    ):
        # The exact count of the words w < x with w · multiplier mod 2³² < y.
        count = floor_sum(x, size, multiplier, 0) - floor_sum(x, size, multiplier, size - y) + x
        assert abs(count / size - x * y / size**2) < 1e-8 / 4  # A rectangle has four corners.


@pytest.mark.parametrize("width", [3, 16, 17, 100])
def test_each_category_gets_its_share(width):
    probs = np.random.default_rng(width).dirichlet(np.ones(width), 3).astype(np.float32)
    probs[0, -1], probs[1, 0], probs[1, -1], probs[2, 1] = 1e-8, 0, 0, 0
    probs /= probs.sum(1, keepdims=True)
    bounds = bits.lower_bounds(jnp.asarray(probs))
    masses = np.diff(np.asarray(bounds, np.int64), append=bits.ONE)
    np.testing.assert_allclose(masses / bits.ONE, probs, rtol=1e-5, atol=0.5 / bits.ONE)

    rows, columns = np.nonzero(probs)
    for offset in (0, masses[rows, columns] - 1):
        u = jnp.asarray(np.asarray(bounds)[rows, columns] + offset, jnp.uint32)
        np.testing.assert_array_equal(
            bits.choose(bounds, jnp.asarray(rows), u), rows * width + columns
        )
