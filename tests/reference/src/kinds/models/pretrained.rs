//! Published checkpoints. Their cases hold each gradient's norm and first values.

use std::path::PathBuf;

use gradwright::Pass;
use gradwright::prelude::*;
use gradwright_examples::models::{Bert, BertConfig, ResNet18};
use gradwright_pretrained::hub::Hub;

use super::one_loss::backward;
use crate::case::Case;
use crate::results::Results;

/// How many values of each gradient are stored.
const HEAD: usize = 8;

fn weights(case: &Case) -> PathBuf {
    let (name, sha256) = (case.config().text("checkpoint"), case.config().text("sha256"));
    let path = Hub::from_env().file(name, "model.safetensors", Some(sha256));
    path.unwrap_or_else(|error| panic!("{error}"))
}

fn finish(case: &Case, model: &dyn Params, pass: Pass<Tensor>) -> Results {
    case.expect_parameter_order(model);
    let mut results = Results::default();
    let (grads, _) = backward(case, model, pass, &mut results);
    for (name, param) in model.named_params() {
        let Some(grad) = grads.of(param) else { continue };
        let norm = grad.to_dtype(DType::F64).pow(2.0).sum(..).sqrt();
        results.add(format!("grad_norm.param.{name}"), &norm.to_dtype(grad.dtype()));
        let head = grad.flatten(0).narrow(0, 0, HEAD.min(grad.numel()));
        results.add(format!("grad_head.param.{name}"), &head);
    }
    results
}

pub fn resnet18(case: &Case) -> Results {
    let mut model = ResNet18::new(1000);
    gradwright::io::load(&mut model, weights(case)).unwrap_or_else(|error| panic!("{error}"));
    model.set_dtype(case.dtype);
    let (x, target) = (case.input("x"), case.input("target"));
    let pass = forward!({
        let y = model.forward(x);
        Loss::new(cross_entropy(&y, target)).aux(y)
    });
    finish(case, &model, pass)
}

pub fn minilm(case: &Case) -> Results {
    let mut model = Bert::new(&BertConfig::MINILM);
    model.load(&weights(case)).unwrap_or_else(|error| panic!("{error}"));
    model.set_dtype(case.dtype);
    let [tokens, types, target] = ["tokens", "token_types", "target"].map(|name| case.input(name));
    let mask = case.mask().expect("the case has a mask");
    let pass = forward!({
        let y = Bert::mean_state(&model.forward(tokens, Some(types), Some(&mask)), &mask);
        Loss::new(mse(&y, target)).aux(y)
    });
    finish(case, &model, pass)
}
