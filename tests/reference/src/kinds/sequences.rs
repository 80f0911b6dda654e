//! The `layers` that read whole sequences: recurrent and transformer layers.

use gradwright::prelude::*;

use super::layers::unless;
use crate::case::Case;
use crate::results::Results;

pub fn run(case: &Case) -> Option<Results> {
    let (config, mut results) = (case.config(), Results::default());
    /// Records `$outputs` from a plain call, and then from a differentiated one.
    macro_rules! replay {
        ($model:expr, $names:expr, $($outputs:tt)*) => {{
            results.add_inference(&$names, &{ $($outputs)* });
            results.differentiate(case, $model, &$names, forward!({ $($outputs)* }));
        }};
    }
    macro_rules! recurrent {
        ($layer:ident) => {{
            let layer = $layer::new(config.size("input_size"), config.size("hidden_size"))
                .layers(config.size("num_layers"))
                .bidirectional(config.flag("bidirectional"));
            case.loaded(unless(config, "bias", layer, $layer::no_bias))
        }};
    }
    macro_rules! transformer {
        ($layer:ident) => {{
            let [dim, heads, hidden] =
                ["d_model", "nhead", "dim_feedforward"].map(|key| config.size(key));
            let layer = $layer::new(dim, heads, hidden)
                .dropout(config.real("dropout"))
                .eps(config.real("layer_norm_eps"))
                .norm_first(config.flag("norm_first"))
                .causal(config.flag("causal"));
            let layer = match config.text("activation") {
                "relu" => layer,
                "gelu" => layer.activation(Gelu),
                other => panic!("there is no activation `{other}`"),
            };
            case.loaded(unless(config, "bias", layer, $layer::no_bias))
        }};
    }
    let (mask, h) = (case.mask(), case.optional_input("h"));
    let mask = mask.as_ref();
    match case.kind.as_str() {
        "lstm" => {
            let (lstm, x, state) =
                (recurrent!(Lstm), case.input("x"), h.zip(case.optional_input("c")));
            replay!(&lstm, ["y", "h", "c"], let (y, (h, c)) = lstm.run(x, state, mask); [y, h, c]);
        }
        "gru" => {
            let (gru, x) = (recurrent!(Gru), case.input("x"));
            replay!(&gru, ["y", "h"], let (y, h) = gru.run(x, h, mask); [y, h]);
        }
        "transformer_encoder_layer" => {
            let (layer, x) = (transformer!(TransformerEncoderLayer), case.input("x"));
            replay!(&layer, ["y"], [layer.encode(x, mask)]);
        }
        "transformer_decoder_layer" => {
            let (layer, x) = (transformer!(TransformerDecoderLayer), case.input("x"));
            let (memory, real) = (case.input("memory"), case.optional_input("memory_mask"));
            let real = real.map(|real| real.ne(0));
            replay!(&layer, ["y"], [layer.decode(x, memory, mask, real.as_ref())]);
        }
        _ => return None,
    }
    Some(results)
}
