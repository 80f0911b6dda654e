//! The `ops` family.

use gradwright::prelude::*;

use crate::case::Case;
use crate::config::Config;
use crate::results::{NO_MODEL, Results};

pub fn run(case: &Case) -> Option<Results> {
    let (kind, config) = (case.kind.as_str(), case.config());
    let (mut inputs, mut views) = (Vec::new(), Vec::new());
    for name in input_names(case)? {
        let input = case.input(&name);
        inputs.push(if name == "mask" { input.to_dtype(DType::Bool) } else { input.clone() });
        let has_view = config.has("views") && config.object("views").has(&name);
        views.push(if has_view { config.object("views").objects(&name) } else { Vec::new() });
    }
    let names: Vec<String> = match kind {
        "split" => (0..config.sizes("sizes").len()).map(|i| format!("y{i}")).collect(),
        _ => vec!["y".to_owned()],
    };
    let names: Vec<&str> = names.iter().map(String::as_str).collect();

    let mut results = Results::default();
    let (outputs, indices) = apply(kind, config, &inputs, &views);
    results.add_inference(&names, &outputs);
    results.add_inference(&["indices"], indices.as_slice());
    let pass = forward!({
        let (outputs, indices) = apply(kind, config, &inputs, &views);
        Loss::new(outputs).aux(indices)
    });
    if let Some(indices) = pass.aux() {
        results.add("indices", indices);
    }
    results.differentiate(case, NO_MODEL, &names, pass);
    Some(results)
}

/// The inputs of a kind, in the order in which [`apply`] reads them.
fn input_names(case: &Case) -> Option<Vec<String>> {
    let names: &[&str] = match case.kind.as_str() {
        "add" | "sub" | "mul" | "div" | "pow" | "maximum" | "minimum" | "matmul" => &["a", "b"],
        "where" => &["mask", "a", "b"],
        "masked_fill" => &["x", "mask"],
        "index_select" | "gather" => &["x", "index"],
        "index_add" => &["x", "index", "source"],
        "cat" | "stack" => {
            return Some((0..case.under("input.").count()).map(|i| format!("x{i}")).collect());
        }
        "add_scalar" | "sub_scalar" | "mul_scalar" | "div_scalar" | "pow_scalar"
        | "rsub_scalar" | "rdiv_scalar" | "rpow_scalar" | "neg" | "exp" | "sin" | "cos"
        | "tanh" | "sigmoid" | "silu" | "sqrt" | "log" | "abs" | "relu" | "leaky_relu" | "gelu"
        | "softplus" | "clamp" | "sum" | "mean" | "amax" | "max" | "var" | "logsumexp"
        | "softmax" | "log_softmax" | "normalize" | "reshape" | "expand" | "transpose"
        | "permute" | "narrow" | "split" | "topk" | "erf" | "rsqrt" | "hardswish"
        | "interpolate" | "hardsigmoid" | "relu6" | "elu" => &["x"],
        _ => return None,
    };
    Some(names.iter().map(|&name| name.to_owned()).collect())
}

/// The float outputs of an op, and its indices if it has any.
#[graph]
fn apply(
    kind: &str,
    config: Config<'_>,
    stored: &[Tensor],
    views: &[Vec<Config<'_>>],
) -> (Vec<Tensor>, Option<Tensor>) {
    let mut inputs = Vec::new();
    for (input, steps) in stored.iter().zip(views) {
        let mut view = input.clone();
        for step in steps {
            view = movement(step.text("kind"), *step, &view);
        }
        inputs.push(view);
    }
    let x = &inputs[0];
    let y = match kind {
        "split" => return (x.split_sizes(&config.sizes("sizes"), config.integer("dim")), None),
        "max" | "topk" => {
            let (values, indices) = ranked(kind, config, x);
            return (vec![values], Some(indices));
        }
        "cat" => cat(&inputs, config.integer("dim")),
        "stack" => stack(&inputs, config.integer("dim")),
        "where" => x.choose(&inputs[1], &inputs[2]),
        "index_add" => x.index_add(config.integer("dim"), &inputs[1], &inputs[2]),
        "reshape" | "expand" | "transpose" | "permute" | "narrow" => movement(kind, config, x),
        "sum" | "mean" | "amax" | "var" | "logsumexp" => reduction(kind, config, x),
        _ if inputs.len() == 2 => binary(kind, config, x, &inputs[1]),
        _ if kind.ends_with("_scalar") => with_scalar(kind, x, config.real("scalar")),
        _ => unary(kind, config, x),
    };
    (vec![y], None)
}

#[graph]
fn binary(kind: &str, config: Config<'_>, a: &Tensor, b: &Tensor) -> Tensor {
    match kind {
        "add" => a + b,
        "sub" => a - b,
        "mul" => a * b,
        "div" => a / b,
        "pow" => a.pow(b),
        "maximum" => a.maximum(b),
        "minimum" => a.minimum(b),
        "matmul" => a.matmul(b),
        "masked_fill" => a.masked_fill(b, config.real("value")),
        "index_select" => a.index_select(config.integer("dim"), b),
        "gather" => a.gather(config.integer("dim"), b),
        _ => panic!("`{kind}` is no op of two tensors"),
    }
}

#[graph]
fn with_scalar(kind: &str, x: &Tensor, scalar: f64) -> Tensor {
    match kind {
        "add_scalar" => x + scalar,
        "sub_scalar" => x - scalar,
        "mul_scalar" => x * scalar,
        "div_scalar" => x / scalar,
        "pow_scalar" => x.pow(scalar),
        "rsub_scalar" => scalar - x,
        "rdiv_scalar" => scalar / x,
        "rpow_scalar" => Tensor::full([], scalar, x.dtype()).pow(x),
        _ => panic!("`{kind}` is no op of a tensor and a number"),
    }
}

#[graph]
fn unary(kind: &str, config: Config<'_>, x: &Tensor) -> Tensor {
    match kind {
        "neg" => -x,
        "exp" => x.exp(),
        "sin" => x.sin(),
        "cos" => x.cos(),
        "tanh" => x.tanh(),
        "erf" => x.erf(),
        "sigmoid" => x.sigmoid(),
        "silu" => x.silu(),
        "hardswish" => x.hardswish(),
        "hardsigmoid" => x.hardsigmoid(),
        "relu6" => x.relu6(),
        "elu" => x.elu(config.real("alpha")),
        "sqrt" => x.sqrt(),
        "rsqrt" => x.rsqrt(),
        "log" => x.log(),
        "abs" => x.abs(),
        "relu" => x.relu(),
        "leaky_relu" => x.leaky_relu(config.real("negative_slope")),
        "gelu" if config.text("approximate") == "none" => x.gelu(),
        "gelu" if config.text("approximate") == "tanh" => x.gelu_tanh(),
        "softplus" => x.softplus(config.real("beta"), config.real("threshold")),
        "clamp" => {
            x.clamp(config.optional("min", Config::real), config.optional("max", Config::real))
        }
        "softmax" => x.softmax(config.integer("dim")),
        "log_softmax" => x.log_softmax(config.integer("dim")),
        "normalize" => x.normalize(config.integer("dim"), config.real("eps")),
        "interpolate" => x.interpolate(config.sizes("size"), interpolation(config)),
        _ => panic!("`{kind}` with this config is no op of one tensor"),
    }
}

fn interpolation(config: Config<'_>) -> Interpolation {
    match (config.text("mode"), config.optional("align_corners", Config::flag)) {
        ("nearest", None) => Interpolation::Nearest,
        ("linear" | "bilinear" | "trilinear", Some(false)) => Interpolation::Linear,
        ("linear" | "bilinear" | "trilinear", Some(true)) => Interpolation::LinearAlignCorners,
        other => panic!("{other:?} is no mode of `interpolate`"),
    }
}

#[graph]
fn reduction(kind: &str, config: Config<'_>, x: &Tensor) -> Tensor {
    let axes = config.integers("dims");
    match (kind, config.flag("keepdim")) {
        ("sum", false) => x.sum(&axes),
        ("sum", true) => x.sum(Keep(&axes)),
        ("mean", false) => x.mean(&axes),
        ("mean", true) => x.mean(Keep(&axes)),
        ("amax", false) => x.amax(&axes),
        ("amax", true) => x.amax(Keep(&axes)),
        ("logsumexp", false) => x.logsumexp(&axes),
        ("logsumexp", true) => x.logsumexp(Keep(&axes)),
        ("var", false) => x.var(&axes, config.size("correction")),
        ("var", true) => x.var(Keep(&axes), config.size("correction")),
        _ => panic!("`{kind}` is no reduction"),
    }
}

#[graph]
fn ranked(kind: &str, config: Config<'_>, x: &Tensor) -> (Tensor, Tensor) {
    let axis = config.integer("dim");
    match kind {
        "max" if config.flag("keepdim") => x.max(Keep(axis)),
        "max" => x.max(axis),
        _ if config.flag("largest") => x.topk(config.size("k"), axis),
        _ => x.bottomk(config.size("k"), axis),
    }
}

#[graph]
fn movement(kind: &str, config: Config<'_>, x: &Tensor) -> Tensor {
    match kind {
        "reshape" => x.reshape(config.sizes("shape")),
        "expand" => x.expand(config.sizes("shape")),
        "transpose" => x.transpose(config.integer("dim0"), config.integer("dim1")),
        "permute" => x.permute(config.integers("dims")),
        "narrow" => x.narrow(config.integer("dim"), config.size("start"), config.size("length")),
        _ => panic!("`{kind}` is no view"),
    }
}
