//! The `losses` family.

use gradwright::prelude::*;

use crate::case::Case;
use crate::results::{NO_MODEL, Results};

pub fn run(case: &Case) -> Option<Results> {
    let config = case.config();
    macro_rules! replay {
        (as_it_is $loss:expr) => {{
            let loss = $loss;
            let (x, target) = (case.input("x"), case.input("target"));
            let mut results = Results::default();
            results.add_inference(&["y"], &[loss.loss(x, target)]);
            results.differentiate(case, NO_MODEL, &["y"], forward!(loss.loss(x, target)));
            Some(results)
        }};
        ($loss:expr) => {
            replay!(as_it_is $loss.reduction(reduction(config.text("reduction"))))
        };
    }
    match case.kind.as_str() {
        "mse" => replay!(Mse::new()),
        "l1" => replay!(L1::new()),
        "huber" => replay!(Huber::new().delta(config.real("delta"))),
        "bce_with_logits" => {
            let loss = with_input(case, "weight", BceWithLogits::new(), BceWithLogits::weight);
            replay!(with_input(case, "pos_weight", loss, BceWithLogits::pos_weight))
        }
        "cross_entropy" => replay!(cross_entropy(case)),
        "linear_cross_entropy" => {
            let loss = cross_entropy(case).reduction(reduction(config.text("reduction")));
            let [x, matrix, target] = ["x", "matrix", "target"].map(|name| case.input(name));
            let bias = case.optional_input("bias");
            let mut results = Results::default();
            results.add_inference(&["y"], &[loss.linear_loss(x, matrix, bias, target)]);
            let pass = forward!(loss.linear_loss(x, matrix, bias, target));
            results.differentiate(case, NO_MODEL, &["y"], pass);
            Some(results)
        }
        "nll" => {
            let loss = Nll::new().ignore_index(config.integer("ignore_index"));
            replay!(with_input(case, "weight", loss, Nll::weight))
        }
        "kl_div" => {
            let loss = KlDiv::new().log_target(config.flag("log_target"));
            match config.text("reduction") {
                "batchmean" => replay!(as_it_is loss.batch_mean()),
                _ => replay!(loss),
            }
        }
        _ => None,
    }
}

fn cross_entropy(case: &Case) -> CrossEntropy {
    let config = case.config();
    let loss = CrossEntropy::new()
        .ignore_index(config.integer("ignore_index"))
        .label_smoothing(config.real("label_smoothing"));
    with_input(case, "weight", loss, CrossEntropy::weight)
}

fn reduction(name: &str) -> Reduction {
    match name {
        "none" => Reduction::None,
        "sum" => Reduction::Sum,
        "mean" => Reduction::Mean,
        _ => panic!("there is no reduction `{name}`"),
    }
}

/// Sets an option of the loss, if the case has an input for it.
fn with_input<L>(case: &Case, name: &str, loss: L, set: fn(L, &Tensor) -> L) -> L {
    case.optional_input(name).into_iter().fold(loss, set)
}
