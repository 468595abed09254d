"""The randomness of one chunk of samples: independent, antithetic, or quasi-Monte Carlo.

A chunk's samples lie in lanes, [lanes, members], flattened. Lanes are independent of each other,
in this chunk and in all others, so one lane can supply a baseline for another.
"""

import abc
import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pgjax.backend import in_memory, power_of_two_below
from pgjax.estimators.one_step import keys, sobol
from pgjax.estimators.one_step.words import box_muller, normal_quantiles
from pgjax.hashing import random_word_pairs, threefry


class Chunks(NamedTuple):
    """How a draw's samples are divided."""

    number: int
    lanes: int
    members: int


@dataclasses.dataclass(frozen=True, eq=False)
class Noise(abc.ABC):
    seed: jax.Array  # The draw's.
    index: jax.Array  # The chunk's.
    chunks: Chunks

    def __len__(self) -> int:
        return self.chunks.lanes * self.chunks.members

    @staticmethod
    @abc.abstractmethod
    def divide(samples: int, most: int, crossed: bool) -> Chunks:
        """Makes equal chunks of about `most` samples, with two lanes or more if `crossed`."""

    @abc.abstractmethod
    def words(self, size: int) -> jax.Array:
        """Uniform 32-bit words, [samples, size]."""

    @abc.abstractmethod
    def normals(self, size: int, dtype: Any) -> jax.Array:
        """Standard normals, [samples, size]."""

    @abc.abstractmethod
    def keys(self) -> jax.Array:
        """A key for each sample."""

    @classmethod
    def key_shape(cls, samples: int, crossed: bool) -> jax.ShapeDtypeStruct:
        """That of one of those keys, however the samples are divided."""
        chunks = cls.divide(samples, 2, crossed)
        return jax.eval_shape(lambda: cls(jnp.zeros(2, jnp.uint32), jnp.int32(0), chunks).keys()[0])


def _evenly(total: int, most: int) -> tuple[int, int]:
    """Returns the number and the size of equal parts, which may hold a little more than `total`."""
    number = -(-total // most)
    return number, -(-total // number)


class Independent(Noise):
    @staticmethod
    def divide(samples: int, most: int, crossed: bool) -> Chunks:
        return Chunks(*_evenly(samples, max(most, 2)), members=1)

    def _pairs(self, size: int) -> jax.Array:
        shape = (-(-self.chunks.lanes * size // 2),)
        return in_memory(lambda: random_word_pairs(self.seed, self.index, shape)).ravel()

    def _by_lane(self, flat: jax.Array, size: int) -> jax.Array:
        return flat[: self.chunks.lanes * size].reshape(-1, size)

    def words(self, size: int) -> jax.Array:
        return self._by_lane(self._pairs(size), size)

    def normals(self, size: int, dtype: Any) -> jax.Array:
        return self._by_lane(box_muller(self._pairs(size), dtype), size)

    def keys(self) -> jax.Array:
        return jax.random.wrap_key_data(self.words(2), impl="threefry2x32")


class Antithetic(Independent):
    """Each lane is a pair, u and 1 − u, or z and −z."""

    @staticmethod
    def divide(samples: int, most: int, crossed: bool) -> Chunks:
        return Chunks(*_evenly(samples // 2, max(most // 2, 2)), members=2)

    def words(self, size: int) -> jax.Array:
        first = super().words(size)
        return jnp.stack([first, ~first], 1).reshape(-1, size)

    def normals(self, size: int, dtype: Any) -> jax.Array:
        signs = np.array([1, -1], dtype).reshape(1, 2, 1)
        return (super().normals(size, dtype)[:, None] * signs).reshape(-1, size)

    def keys(self) -> jax.Array:
        members = jnp.arange(2, dtype=jnp.uint32)
        return keys.coupled_keys(super().words(2), members, keys.antithetic_generator())


class Sobol(Noise):
    """Each lane is one scramble of the Sobol points, and runs on from chunk to chunk."""

    @staticmethod
    def divide(samples: int, most: int, crossed: bool) -> Chunks:
        lanes = min(1 + crossed, samples)
        members = min(power_of_two_below(most // lanes), samples // lanes)
        return Chunks(samples // (lanes * members), lanes, members)

    @property
    def _count(self) -> int:
        return self.chunks.number * self.chunks.members

    def _seeds(self) -> jax.Array:
        lanes = jnp.arange(self.chunks.lanes, dtype=jnp.uint32)
        return jnp.stack(threefry(self.seed, lanes, np.uint32(0)), 1)

    def _members(self) -> jax.Array:
        members = self.chunks.members
        return self.index.astype(jnp.uint32) * members + jnp.arange(members, dtype=jnp.uint32)

    def _by_dimension(self, size: int) -> jax.Array:
        """Words [lanes, size, members]. A CPU's vector code needs the long axis last."""
        return jax.vmap(lambda seed: sobol.words(seed, self._members(), size, self._count))(
            self._seeds()
        )

    def words(self, size: int) -> jax.Array:
        return in_memory(lambda: self._by_dimension(size)).mT.reshape(-1, size)

    def normals(self, size: int, dtype: Any) -> jax.Array:
        words = in_memory(lambda: self._by_dimension(size))
        return in_memory(lambda: normal_quantiles(words, dtype)).mT.reshape(-1, size)

    def keys(self) -> jax.Array:
        return keys.coupled_keys(self._seeds(), self._members(), keys.sobol_generator(self._count))


SAMPLINGS: dict[str, type[Noise]] = {
    "independent": Independent,
    "antithetic": Antithetic,
    "sobol": Sobol,
}
