"""A plain network with two hidden layers of 64 tanh units, and a policy made of it."""

import itertools

import jax
import jax.numpy as jnp

import pgjax

Layers = list[tuple[jax.Array, jax.Array]]


def layers(key: jax.Array, inputs: int, outputs: int, last_scale: float = 0.01) -> Layers:
    shapes = itertools.pairwise([inputs, 64, 64, outputs])
    return [
        (scale * jax.random.normal(k, shape) / shape[0] ** 0.5, jnp.zeros(shape[1]))
        for k, shape, scale in zip(
            jax.random.split(key, 3), shapes, [1, 1, last_scale], strict=True
        )
    ]


def network(params: Layers, x: jax.Array) -> jax.Array:
    for weights, bias in params[:-1]:
        x = jnp.tanh(x @ weights + bias)
    return x @ params[-1][0] + params[-1][1]


def policy(params: Layers, observation: jax.Array) -> pgjax.Categorical:
    return pgjax.Categorical(logits=network(params, observation))
