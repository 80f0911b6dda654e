//! The `ops` that slice, repeat, read or write by index, and `prod`, `einsum` and those without a gradient.

use gradwright::einsum;
use gradwright::prelude::*;

use crate::case::Case;
use crate::config::Config;
use crate::results::{NO_MODEL, Results};

const KINDS: &str = "slice slice_scatter repeat repeat_interleave roll pad_reflect chunk prod scatter \
    scatter_add index index_put masked_select einsum any all isinf full_like floor_divide remainder linspace";

pub fn run(case: &Case) -> Option<Results> {
    KINDS.split(' ').find(|&kind| kind == case.kind)?;
    let (mut results, outputs) = (Results::default(), apply(case));
    let numbered: Vec<String> = (0..outputs.len()).map(|at| format!("y{at}")).collect();
    let numbered = numbered.iter().map(String::as_str).collect();
    let names = if case.kind == "chunk" { numbered } else { vec!["y"] };
    results.add_inference(&names, &outputs);
    if !case.variables.is_empty() {
        results.differentiate(case, NO_MODEL, &names, forward!(apply(case)));
    }
    Some(results)
}

/// The inputs `index0` or `mask0`, `index1` or `mask1`, and so on.
fn index_inputs(case: &Case) -> Vec<Tensor> {
    let index = |at| match case.optional_input(&format!("mask{at}")) {
        Some(mask) => Some(mask.to_dtype(DType::Bool)),
        None => case.optional_input(&format!("index{at}")).cloned(),
    };
    (0..).map_while(index).collect()
}

fn operands(case: &Case) -> Vec<&Tensor> {
    (0..).map_while(|at| case.optional_input(&format!("x{at}"))).collect()
}

#[graph]
fn apply(case: &Case) -> Vec<Tensor> {
    let (kind, config) = (case.kind.as_str(), case.config());
    vec![match kind {
        "chunk" => return case.input("x").chunk(config.size("chunks"), config.integer("dim")),
        "einsum" => einsum(config.text("equation"), &operands(case)),
        "linspace" => no_grad!(
            Tensor::linspace(config.real("start"), config.real("end"), config.size("steps"))
                .to_dtype(case.dtype)
        ),
        "prod" | "any" | "all" => folded(kind, config, case.input("x")),
        "index" | "index_put" | "masked_select" | "scatter" | "scatter_add" => by_index(case),
        _ => rearranged(case),
    }]
}

#[graph]
fn folded(kind: &str, config: Config<'_>, x: &Tensor) -> Tensor {
    let axes = config.integers("dims");
    match (kind, config.flag("keepdim")) {
        ("prod", false) => x.prod(&axes),
        ("prod", true) => x.prod(Keep(&axes)),
        ("any", false) => x.any(&axes).to_dtype(DType::I64),
        ("any", true) => x.any(Keep(&axes)).to_dtype(DType::I64),
        (_, false) => x.all(&axes).to_dtype(DType::I64),
        (_, true) => x.all(Keep(&axes)).to_dtype(DType::I64),
    }
}

#[graph]
fn by_index(case: &Case) -> Tensor {
    let (x, config, indices) = (case.input("x"), case.config(), index_inputs(case));
    let indices: Vec<&Tensor> = indices.iter().collect();
    match (case.kind.as_str(), case.optional_input("source")) {
        ("index", _) => x.index(&indices),
        ("index_put", Some(values)) => x.index_put(&indices, values, config.flag("accumulate")),
        ("index_put", None) => {
            x.index_put(&indices, config.real("value"), config.flag("accumulate"))
        }
        ("masked_select", _) => x.masked_select(&case.input("mask").ne(0)),
        ("scatter", Some(source)) => x.scatter(config.integer("dim"), case.input("index"), source),
        ("scatter", None) => {
            x.scatter(config.integer("dim"), case.input("index"), config.real("value"))
        }
        _ => x.scatter_add(config.integer("dim"), case.input("index"), case.input("source")),
    }
}

#[graph]
fn rearranged(case: &Case) -> Tensor {
    let (x, config) = (case.input("x"), case.config());
    match case.kind.as_str() {
        kind @ ("slice" | "slice_scatter") => {
            let (axis, step) = (config.integer("dim"), config.size("step"));
            let (start, end) = (config.integer("start"), config.integer("end"));
            match kind {
                "slice" => x.slice(axis, start, end, step),
                _ => x.slice_scatter(case.input("source"), axis, start, end, step),
            }
        }
        "repeat" => x.repeat(config.sizes("repeats")),
        "repeat_interleave" => match case.optional_input("counts") {
            Some(counts) => x.repeat_interleave(counts, config.integer("dim")),
            None => x.repeat_interleave(config.size("repeats"), config.integer("dim")),
        },
        "roll" => x.roll(config.integer("shift"), config.integer("dim")),
        "pad_reflect" => x.pad_reflect(-1, config.size("before"), config.size("after")),
        "isinf" => x.isinf().to_dtype(DType::I64),
        "full_like" => x.full_like(config.real("value")),
        "floor_divide" => x.floor_divide(case.input("other")),
        "remainder" => x.remainder(case.input("other")),
        kind => panic!("`{kind}` is no op of this file"),
    }
}
