"""The image models in JAX, other than the small CNN and ResNet-18."""

import jax.numpy as jnp
from jax import Array
from jax.nn import relu6, silu

from jax_layers import Layers
from jax_sequences import transformer
from workloads import MOBILENET_BLOCKS


def mobilenet(layers: Layers, x: Array) -> Array:
    def pointwise(name: str, x: Array, width: int) -> Array:
        return layers.batch_norm(f"{name}.1", layers.conv(f"{name}.0", x, width, 1))

    x = relu6(layers.batch_norm("stem.1", layers.conv("stem.0", x, 32, 3, 2, 1)))
    for index, (inputs, expansion, outputs, stride) in enumerate(MOBILENET_BLOCKS):
        name = f"blocks.{index}"
        h = relu6(pointwise(f"{name}.expand", x, inputs * expansion)) if expansion > 1 else x
        h = layers.depthwise(f"{name}.depthwise.0", h, stride)
        h = relu6(layers.batch_norm(f"{name}.depthwise.1", h))
        h = pointwise(f"{name}.project", h, outputs)
        x = h + x if h.shape == x.shape else h
    return layers.linear("head", relu6(pointwise("last", x, 256)).mean((1, 2)), 10)


def _unet_block(layers: Layers, name: str, x: Array, width: int) -> Array:
    for conv, norm in ((f"{name}.0", f"{name}.1"), (f"{name}.3", f"{name}.4")):
        x = silu(layers.group_norm(norm, layers.bias(conv, layers.conv(conv, x, width, 3, 1, 1))))
    return x


def _halved(x: Array) -> Array:
    batch, side, _, channels = x.shape
    return x.reshape(batch, side // 2, 2, side // 2, 2, channels).mean((2, 4))


def unet(layers: Layers, images: Array) -> Array:
    full = _unet_block(layers, "down1", images, 32)
    half = _unet_block(layers, "down2", _halved(full), 64)
    h = _unet_block(layers, "middle", _halved(half), 128)
    kernel = layers.param("doubling.weight", 128, 64, 2, 2, axes=(2, 3, 0, 1))
    h = jnp.einsum("bhwi,yxio->bhywxo", h, kernel).reshape(half.shape)
    h = _unet_block(layers, "up2", jnp.concatenate([layers.bias("doubling", h), half], -1), 64)
    h = jnp.concatenate([h.repeat(2, axis=1).repeat(2, axis=2), full], -1)
    return layers.bias("out", layers.conv("out", _unet_block(layers, "up1", h, 32), 3, 1))


def vit(layers: Layers, images: Array) -> Array:
    patches = layers.bias("patches", layers.conv("patches", images, 192, 4, 4))
    class_token = layers.param("class_token", 1, 1, 192).repeat(len(images), axis=0)
    x = jnp.concatenate([class_token, patches.reshape(len(images), -1, 192)], axis=1)
    x = transformer(layers, x + layers.param("positions", *x.shape[1:]), 4, causal=False)
    return layers.linear("head", layers.layer_norm("norm", x[:, 0]), 10)
