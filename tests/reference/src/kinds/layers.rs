//! The `layers` family.

use gradwright::Attention;
use gradwright::prelude::*;

use crate::case::Case;
use crate::config::Config;
use crate::results::{NO_MODEL, Results};

pub fn run(case: &Case) -> Option<Results> {
    let (config, mut results) = (case.config(), Results::default());
    /// Records `$outputs` from a plain call, and then from a differentiated one.
    macro_rules! replay {
        ($model:expr, $names:expr, $($outputs:tt)*) => {{
            results.add_inference(&$names, &{ $($outputs)* });
            results.differentiate(case, $model, &$names, forward!({ $($outputs)* }));
        }};
    }
    let mask = case.mask();
    match case.kind.as_str() {
        "sdpa" => {
            let mut options = Attention::new().causal(config.flag("causal")).align(Align::First);
            if let Some(scale) = config.optional("scale", Config::real) {
                options = options.scale(scale);
            }
            let [q, k, v] = ["q", "k", "v"].map(|name| case.input(name));
            let bias = case.optional_input("bias");
            replay!(NO_MODEL, ["y"], [q.attention(k, v, mask.as_ref(), bias, options)]);
        }
        "multihead_attention" => {
            assert!(config.flag("batch_first"), "only `batch_first` attention exists");
            let layer = MultiheadAttention::new(config.size("embed_dim"), config.size("num_heads"));
            let layer = layer.causal(config.flag("causal")).align(Align::First);
            let layer = case.loaded(unless(config, "bias", layer, MultiheadAttention::no_bias));
            if let Some(x) = case.optional_input("x") {
                replay!(&layer, ["y"], [layer.self_attend(x, mask.as_ref())]);
            } else {
                let [q, k, v] = ["q", "k", "v"].map(|name| case.input(name));
                replay!(&layer, ["y"], [layer.attend(q, k, v, mask.as_ref())]);
            }
        }
        "lstm_cell" => {
            let cell = LstmCell::new(config.size("input_size"), config.size("hidden_size"));
            let cell = case.loaded(unless(config, "bias", cell, LstmCell::no_bias));
            let [x, h, c] = ["x", "h", "c"].map(|name| case.input(name));
            replay!(&cell, ["h", "c"], let (h, c) = cell.forward(x, h, c); [h, c]);
        }
        "gru_cell" => {
            let cell = GruCell::new(config.size("input_size"), config.size("hidden_size"));
            let cell = case.loaded(unless(config, "bias", cell, GruCell::no_bias));
            let [x, h] = ["x", "h"].map(|name| case.input(name));
            replay!(&cell, ["h"], [cell.forward(x, h)]);
        }
        kind => {
            let (layer, x) = (case.loaded(one_input(kind, config)?), case.input("x"));
            if !config.has("training") {
                replay!(&layer, ["y"], [layer.forward(x)]);
            } else if config.flag("training") {
                results.differentiate(case, &layer, &["y"], forward!(layer.forward(x)));
            } else {
                results.add_inference(&["y"], &[layer.forward(x)]);
                results.differentiate(case, &layer, &["y"], forward!(eval, layer.forward(x)));
            }
        }
    }
    Some(results)
}

/// Applies `remove` to the layer unless the config's `key` is true.
pub fn unless<L>(config: Config<'_>, key: &str, layer: L, remove: fn(L) -> L) -> L {
    if config.flag(key) { layer } else { remove(layer) }
}

fn one_input(kind: &str, config: Config<'_>) -> Option<DynLayer> {
    let size = |key| config.size(key);
    macro_rules! convolution {
        ($layer:ident, $axes:literal) => {{
            let window = |key| config.window::<$axes>(key);
            let layer =
                $layer::new(size("in_channels"), size("out_channels"), window("kernel_size"))
                    .stride(window("stride"))
                    .padding(window("padding"))
                    .dilation(window("dilation"))
                    .groups(size("groups"));
            DynLayer::new(unless(config, "bias", layer, $layer::no_bias))
        }};
    }
    macro_rules! pool {
        ($layer:ident) => {{
            let window = |key| config.window::<2>(key);
            $layer::new(window("kernel_size")).stride(window("stride")).padding(window("padding"))
        }};
    }
    macro_rules! norm {
        ($layer:expr, $affine:literal) => {
            DynLayer::new(unless(config, $affine, $layer.eps(config.real("eps")), |l| {
                l.no_affine()
            }))
        };
    }
    Some(match kind {
        "linear" => {
            let layer = Linear::new(size("in_features"), size("out_features"));
            DynLayer::new(unless(config, "bias", layer, Linear::no_bias))
        }
        "embedding" => {
            let layer = Embedding::new(size("num_embeddings"), size("embedding_dim"));
            match config.optional("padding_idx", Config::size) {
                Some(row) => DynLayer::new(layer.padding_idx(row)),
                None => DynLayer::new(layer),
            }
        }
        "conv1d" => convolution!(Conv1d, 1),
        "conv2d" => convolution!(Conv2d, 2),
        "max_pool2d" => DynLayer::new(pool!(MaxPool2d)),
        "avg_pool2d" => {
            DynLayer::new(pool!(AvgPool2d).count_include_pad(config.flag("count_include_pad")))
        }
        "adaptive_avg_pool2d" => {
            DynLayer::new(AdaptiveAvgPool2d::new(config.window::<2>("output_size")))
        }
        "conv_transpose2d" => {
            let window = |key| config.window::<2>(key);
            let layer = ConvTranspose2d::new(
                size("in_channels"),
                size("out_channels"),
                window("kernel_size"),
            )
            .stride(window("stride"))
            .padding(window("padding"))
            .output_padding(window("output_padding"))
            .dilation(window("dilation"))
            .groups(size("groups"));
            DynLayer::new(unless(config, "bias", layer, ConvTranspose2d::no_bias))
        }
        "max_pool1d" | "avg_pool1d" => {
            let [size, stride, padding] =
                ["kernel_size", "stride", "padding"].map(|key| config.window::<1>(key)[0]);
            if kind == "max_pool1d" {
                return Some(DynLayer::new(MaxPool1d::new(size).stride(stride).padding(padding)));
            }
            let layer = AvgPool1d::new(size).stride(stride).padding(padding);
            DynLayer::new(layer.count_include_pad(config.flag("count_include_pad")))
        }
        "adaptive_avg_pool1d" => {
            DynLayer::new(AdaptiveAvgPool1d::new(config.window::<1>("output_size")[0]))
        }
        "reflection_pad2d" => {
            let [left, right, above, below] = config.window("padding");
            assert!((left, above) == (right, below), "only even padding exists");
            DynLayer::new(ReflectionPad2d::new([above, left]))
        }
        "batch_norm1d" | "batch_norm2d" => {
            norm!(BatchNorm::new(size("num_features")).momentum(config.real("momentum")), "affine")
        }
        "group_norm" => norm!(GroupNorm::new(size("num_groups"), size("num_channels")), "affine"),
        "layer_norm" => {
            norm!(LayerNorm::new(config.sizes("normalized_shape")), "elementwise_affine")
        }
        "rms_norm" => norm!(RmsNorm::new(config.sizes("normalized_shape")), "elementwise_affine"),
        _ => return None,
    })
}
