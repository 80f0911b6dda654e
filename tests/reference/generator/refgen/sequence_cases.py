"""Recipes for recurrent and transformer layers, and for those that resize signals and images."""

from .case import Case, Config
from .cookbook import Cookbook
from .draw import Draw
from .layers import layer_case

RECIPES = Cookbook()


@RECIPES.add("{}_{}", "lstm gru", "plain state layers bidirectional packed no_bias")
def recurrent(d: Draw, kind: str, variant: str) -> Case:
    batch, steps, inputs, hidden = 3, d.randint(3, 5), d.small(), d.randint(2, 4)
    config = {
        "input_size": inputs,
        "hidden_size": hidden,
        "num_layers": 2 if variant in ("layers", "packed", "no_bias") else 1,
        "bidirectional": variant in ("bidirectional", "packed"),
        "bias": variant != "no_bias",
        "batch_first": True,
    }
    tensors = {"x": d.normal(batch, steps, inputs)}
    if variant in ("state", "packed"):
        cells = 4 if variant == "packed" else 1
        tensors |= {name: d.normal(cells, batch, hidden) for name in "hc"[: 1 + (kind == "lstm")]}
    if variant == "packed":
        tensors["mask"] = d.padding_mask(batch, steps)
    return layer_case(d, kind, config, **tensors)


@RECIPES.add("transformer_{}_layer_{}", "encoder decoder", "plain norm_first masks no_bias")
def transformer(d: Draw, side: str, variant: str) -> Case:
    width, (length, remembered) = 6, d.sample(range(3, 6), 2)
    config: Config = {
        "d_model": width,
        "nhead": d.randint(2, 3),
        "dim_feedforward": d.medium(),
        "dropout": 0.0,
        "activation": "relu" if variant == "plain" else "gelu",
        "layer_norm_eps": 1e-5 if variant == "plain" else 1e-2,
        "norm_first": variant == "norm_first",
        "bias": variant != "no_bias",
        "batch_first": True,
        "causal": variant in ("masks", "norm_first"),
    }
    tensors = {"x": d.normal(2, length, width)}
    if side == "decoder":
        tensors["memory"] = d.normal(2, remembered, width)
    if variant == "masks":
        tensors["mask"] = d.padding_mask(2, length)
    if variant == "masks" and side == "decoder":
        tensors["memory_mask"] = d.padding_mask(2, remembered)
    return layer_case(d, f"transformer_{side}_layer", config, **tensors)


@RECIPES.add("conv_transpose2d_{}", "plain upsample combined depthwise many_channels size0")
def conv_transpose(d: Draw, variant: str) -> Case:
    config: Config = {"in_channels": 2, "out_channels": 3, "kernel_size": [2, 3], "groups": 1}
    config |= {"stride": [1, 1], "padding": [0, 0], "output_padding": [0, 0], "dilation": [1, 1]}
    changes: dict[str, Config] = {
        "upsample": {"kernel_size": [4, 4], "stride": [2, 2], "padding": [1, 1]},
        "combined": {"stride": [3, 2], "padding": [1, 2], "output_padding": [2, 1]}
        | {"dilation": [1, 2], "in_channels": 4, "out_channels": 6, "groups": 2},
        "depthwise": {"in_channels": 3, "groups": 3, "stride": [2, 2], "output_padding": [1, 0]},
        "many_channels": {"in_channels": 9, "out_channels": 10, "kernel_size": [3, 3]},
    }
    config |= changes.get(variant, {}) | {"bias": variant != "upsample"}
    x = d.normal(0 if variant == "size0" else 2, config["in_channels"], *d.sample((2, 3, 4), 2))
    return layer_case(d, "conv_transpose2d", config, x=x)


@RECIPES.add("{}_{}", "max_pool1d avg_pool1d", "plain padded")
def pool(d: Draw, kind: str, variant: str) -> Case:
    size = d.randint(3, 4)
    stride, padding = (size, 0) if variant == "plain" else (2, 1)
    config: Config = {"kernel_size": [size], "stride": [stride], "padding": [padding]}
    if kind == "avg_pool1d":
        config["count_include_pad"] = variant == "plain"
    return layer_case(d, kind, config, x=d.distinct(2, d.small(), d.wide()) - 3)


@RECIPES.add("adaptive_avg_pool1d")
def adaptive_pool(d: Draw) -> Case:
    x = d.normal(2, d.small(), d.wide())
    return layer_case(d, "adaptive_avg_pool1d", {"output_size": [d.small()]}, x=x)


@RECIPES.add("reflection_pad2d")
def reflection_pad(d: Draw) -> Case:
    rows, columns = d.sample((1, 2, 3), 2)
    config = {"padding": [columns, columns, rows, rows]}
    return layer_case(d, "reflection_pad2d", config, x=d.normal(2, 2, 4, 5))
