"""A graph convolutional network (Kipf and Welling, 2017) in JAX, on a sparse matrix."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental.sparse import BCSR

import graph
from jax_layers import Layers


def gcn(layers: Layers, h: Array) -> Array:
    matrix, transposed = (
        BCSR((jnp.array(values), jnp.array(columns), jnp.array(starts)), shape=(len(h), len(h)))
        for starts, columns, values in graph.matrices(len(h))
    )

    @jax.custom_vjp
    def propagate(h: Array) -> Array:
        product: Array = matrix @ h
        return product

    propagate.defvjp(lambda h: (propagate(h), None), lambda _, gradient: (transposed @ gradient,))
    for index, width in enumerate(graph.WIDTHS[1:]):
        h = propagate(layers.linear(f"layers.{index}", jax.nn.relu(h) if index else h, width))
    return h
