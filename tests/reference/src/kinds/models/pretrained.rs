//! Published checkpoints. Their cases hold each gradient's norm and first values.

use gradwright::Pass;
use gradwright::prelude::*;
use gradwright_models::{Bert, Pretrained, ResNet};
use sha2::{Digest, Sha256};

use super::one_loss::backward;
use crate::case::Case;
use crate::results::Results;

/// How many values of each gradient are stored.
const HEAD: usize = 8;

fn files(case: &Case) -> Pretrained {
    let files = Pretrained::open(case.config().text("checkpoint")).unwrap();
    let weights = std::fs::read(files.file("model.safetensors").unwrap()).unwrap();
    let digest: String = Sha256::digest(weights).iter().map(|byte| format!("{byte:02x}")).collect();
    assert_eq!(digest, case.config().text("sha256"), "{files} has changed");
    files.dtype(case.dtype).dropout(0.0)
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
    let model = ResNet::load(&files(case)).unwrap();
    let (x, target) = (case.input("x"), case.input("target"));
    let pass = forward!({
        let y = model.forward(x);
        Loss::new(cross_entropy(&y, target)).aux(y)
    });
    finish(case, &model, pass)
}

pub fn minilm(case: &Case) -> Results {
    let model = Bert::load(&files(case)).unwrap();
    let [tokens, types, target] = ["tokens", "token_types", "target"].map(|name| case.input(name));
    let mask = case.mask().expect("the case has a mask");
    let pass = forward!({
        let y = Bert::mean_state(&model.forward(tokens, Some(types), Some(&mask)), &mask);
        Loss::new(mse(&y, target)).aux(y)
    });
    finish(case, &model, pass)
}
