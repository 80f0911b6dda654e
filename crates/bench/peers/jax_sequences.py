"""The models in JAX that run along time: an ODE solver, an LSTM and GPT-2."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.nn import sigmoid

from jax_layers import Layers
from workloads import ODE_STEP_SIZE, ODE_STEPS, Workload, gpt_sizes

Pair = tuple[Array, Array]


def oscillators(layers: Layers, start: Array, recompute: bool = False) -> Array:
    k, c, b = (layers.param(name, start.shape[1]) for name in ("stiffness", "damping", "cubic"))
    dt = ODE_STEP_SIZE

    def acceleration(x: Array, v: Array) -> Array:
        return -(k * x + c * v + b * x * x * x)

    def rk4(state: Pair, _: None) -> tuple[Pair, None]:
        x, v = state
        a1 = acceleration(x, v)
        v2 = v + a1 * (dt / 2)
        a2 = acceleration(x + v * (dt / 2), v2)
        v3 = v + a2 * (dt / 2)
        a3 = acceleration(x + v2 * (dt / 2), v3)
        v4 = v + a3 * dt
        a4 = acceleration(x + v3 * dt, v4)
        x += (v + (v2 + v3) * 2 + v4) * (dt / 6)
        return (x, v + (a1 + (a2 + a3) * 2 + a4) * (dt / 6)), None

    body = jax.checkpoint(rk4, prevent_cse=False) if recompute else rk4
    return jnp.stack(lax.scan(body, (start[0], start[1]), length=ODE_STEPS)[0])


def lstm(layers: Layers, x: Array) -> Array:
    batch, _, width = x.shape
    weight_ih, weight_hh = (
        layers.param(f"lstm.weight_{part}_l0", 4 * width, width, axes=(1, 0))
        for part in ("ih", "hh")
    )
    bias = layers.param("lstm.bias_ih_l0", 4 * width) + layers.param("lstm.bias_hh_l0", 4 * width)

    def cell(state: Pair, projected: Array) -> tuple[Pair, Array]:
        h, c = state
        i, f, g, o = jnp.split(projected + h @ weight_hh, 4, axis=1)
        c = sigmoid(f) * c + sigmoid(i) * jnp.tanh(g)
        h = sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    # The inputs of all steps share one product.
    projected = x.swapaxes(0, 1).reshape(-1, width) @ weight_ih + bias
    zeros = jnp.zeros((batch, width))
    _, outputs = lax.scan(cell, (zeros, zeros), projected.reshape(-1, batch, 4 * width))
    return layers.linear("head", outputs.mean(0), 10)


def transformer(layers: Layers, x: Array, depth: int, causal: bool) -> Array:
    """GPT-2's blocks, on [batch, time, width]."""
    batch, length, width = x.shape
    x = x.reshape(-1, width)
    for name in (f"blocks.{index}" for index in range(depth)):
        qkv = layers.linear(f"{name}.qkv", layers.layer_norm(f"{name}.norm1", x), 3 * width)
        q, k, v = qkv.reshape(batch, length, 3, -1, 64).transpose(2, 0, 3, 1, 4)
        scores = q @ k.mT / 8
        if causal:
            scores = jnp.where(jnp.tri(length, dtype=bool), scores, -jnp.inf)
        attended = (jax.nn.softmax(scores) @ v).transpose(0, 2, 1, 3).reshape(x.shape)
        x += layers.linear(f"{name}.out", attended, width)
        hidden = layers.linear(f"{name}.up", layers.layer_norm(f"{name}.norm2", x), 4 * width)
        x += layers.linear(f"{name}.down", jax.nn.gelu(hidden, approximate=True), width)
    return x.reshape(batch, length, width)


def gpt(workload: Workload, layers: Layers, ids: Array) -> Array:
    width, depth = gpt_sizes(workload)
    table = layers.param("tokens.weight", workload.outputs, width)
    x = table[ids] + layers.param("positions.weight", ids.shape[1], width)
    rows = transformer(layers, x, depth, causal=True).reshape(-1, width)
    return jnp.einsum("bi,oi->bo", layers.layer_norm("norm", rows), table)
