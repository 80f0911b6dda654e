//! Each family against transformers: outputs, losses, gradients and greedy tokens.

use std::fs;
use std::path::Path;

use gradwright::Pass;
use gradwright::prelude::*;
use gradwright_models::{Bert, LanguageModel, Pretrained, ResNet, Sampling, Vit, adapter};

use crate::*;

/// A gradient that is 0 but for rounding, such as that of a key's bias, is measured against this
/// share of the whole gradient.
const FLOOR: f64 = 1e-3;

/// Compares a pass of `model`, whose `aux` is its output, with a case. `gradients` holds the expected ones.
fn compare(case: &Path, model: &dyn Params, pass: Pass<Tensor>, gradients: &dyn Params) {
    let (expected, mut grads) = (tensors(case.join("expected.safetensors")), Grads::new(model));
    let outcome = pass.backward(&mut grads);
    assert_close(&outcome.aux, &expected["output"]);
    assert_close(&outcome.losses[0], &expected["loss"]);
    let mut all = gradients.named_params();
    all.retain(|(_, param)| !param.is_frozen());
    let whole = all.iter().map(|(_, grad)| norm(grad).powi(2)).sum::<f64>().sqrt();
    let mut worst = 0f64;
    for (name, expected) in all {
        let off = norm(&(grads.get(&name).unwrap() - expected.detach()));
        let off = off / norm(expected).max(FLOOR * whole);
        assert!(off <= TOLERANCE, "{}: the gradient of {name} is off by {off:e}", case.display());
        worst = worst.max(off);
    }
    let loss = error(&outcome.losses[0], &expected["loss"]);
    println!("{}: the loss is off by {loss:.1e}, a gradient by up to {worst:.1e}", case.display());
}

pub fn check_language_model(case: &Path, model: &LanguageModel, gradients: &LanguageModel) {
    let expected = tensors(case.join("expected.safetensors"));
    let (tokens, targets) = (&expected["tokens"], &expected["targets"]);
    let output = model.logits(tokens).select(0, 0).narrow(0, tokens.size(1) - 3, 3).detach();
    let pass = forward!(eval, Loss::new(model.loss(tokens, targets)).aux(output.clone()));
    compare(case, model, pass, gradients);

    let (prompt, greedy) = (tokens.select(0, 0).to_vec(), expected["greedy"].to_vec::<i64>());
    assert_eq!(Vec::from_iter(model.generate(&prompt, greedy.len(), &Sampling::greedy())), greedy);
}

pub fn check_adapter(case: &Path, base: &LanguageModel) {
    let [model, gradients] = [case.to_owned(), case.join("gradients")].map(|folder| {
        let mut model = base.clone();
        adapter::load(&mut model, &open(folder)).unwrap();
        model
    });
    check_language_model(case, &model, &gradients);
}

fn check(case: &Path, files: &Pretrained) {
    let (expected, gradients) =
        (tensors(case.join("expected.safetensors")), &open(case.join("gradients")));
    match files.config().unwrap().json["model_type"].as_str().unwrap() {
        "bert" => {
            let model = Bert::load(files).unwrap();
            let [tokens, types, mask] = ["tokens", "types", "mask"].map(|name| &expected[name]);
            let pass = forward!(eval, {
                scored(&model.first_token(&model.forward(tokens, Some(types), Some(mask))))
            });
            compare(case, &model, pass, &Bert::load(gradients).unwrap());
        }
        "vit" => {
            let (model, images) = (Vit::load(files).unwrap(), &expected["images"]);
            let pass = forward!(eval, scored(&model.forward(images)));
            compare(case, &model, pass, &Vit::load(gradients).unwrap());
        }
        "resnet" => {
            let (model, images) = (ResNet::load(files).unwrap(), &expected["images"]);
            let pass = forward!(eval, scored(&model.forward(images)));
            compare(case, &model, pass, &ResNet::load(gradients).unwrap());
        }
        _ => {
            let model = LanguageModel::load(files).unwrap();
            check_language_model(case, &model, &LanguageModel::load(gradients).unwrap());
            if case.join("adapter").exists() {
                check_adapter(&case.join("adapter"), &model);
            }
        }
    }
}

#[graph]
fn scored(output: &Tensor) -> Loss<Tensor, Tensor> {
    Loss::new(cross_entropy(output, &Tensor::arange(2))).aux(output.clone())
}

macro_rules! families {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            check(&fixture(stringify!($name)), &open(fixture(stringify!($name))));
        }
    )*};
}
families!(llama llama_biased qwen2 qwen3 gpt2 bert vit resnet_basic resnet_bottleneck);

#[test]
#[ignore = "needs the folder that `hub_models.py real` writes, in GRADWRIGHT_CASES"]
fn published_checkpoints() {
    let folder = std::env::var("GRADWRIGHT_CASES").expect("GRADWRIGHT_CASES names a folder");
    let cases: Vec<_> = fs::read_dir(folder).unwrap().flatten().map(|entry| entry.path()).collect();
    assert!(!cases.is_empty());
    for case in cases {
        let files = open(fs::read_to_string(case.join("name")).unwrap());
        if case.join("text.json").exists() {
            text::check_tokenizer(&case, &files);
        }
        check(&case, &files);
    }
}

#[test]
fn recomputed_layers_give_the_same_gradients() {
    for name in ["qwen3", "gpt2"] {
        let (case, mut model) = (fixture(name), language_model(fixture(name)));
        model.set_recompute(true);
        check_language_model(&case, &model, &language_model(case.join("gradients")));
    }
}

#[test]
fn a_context_takes_several_tokens_and_rows_at_a_time() {
    for name in ["llama", "gpt2"] {
        let (model, tokens) = (language_model(fixture(name)), Tensor::randint(300, [2, 9]));
        let (whole, mut context) = (model.logits(&tokens), model.context(4));
        for (start, length) in [(0, 3), (3, 1), (4, 5)] {
            let logits = model.next_logits(&tokens.narrow(1, start, length), &mut context);
            assert_close(&logits, &whole.select(1, (start + length - 1) as i64));
        }
        assert_eq!(context.positions(), 9);
    }
}

#[test]
fn each_samples_gradient_is_that_of_its_row_alone() {
    for name in ["qwen3", "gpt2"] {
        let model = LanguageModel::load(&open(fixture(name)).dropout(0.0)).unwrap();
        let case = tensors(fixture(name).join("expected.safetensors"));
        let (tokens, targets) = (case["tokens"].as_samples(), case["targets"].as_samples());
        let mut each = PerSample::new(&model);
        forward!(model.sample_losses(&tokens, &targets)).backward(&mut each);
        for row in 0..2 {
            let [tokens, targets] = ["tokens", "targets"].map(|name| case[name].narrow(0, row, 1));
            let mut grads = Grads::new(&model);
            forward!(model.loss(&tokens, &targets)).backward(&mut grads);
            for (name, _) in model.named_params() {
                let own = each.get(&name).unwrap().select(0, row as i64);
                assert_close(&own, grads.get(&name).unwrap());
            }
        }
    }
}

#[test]
fn dropout_follows_the_config_unless_it_is_overridden() {
    let case = tensors(fixture("gpt2/expected.safetensors"));
    let (tokens, targets) = (&case["tokens"], &case["targets"]);
    let in_training = |files| {
        let model = LanguageModel::load(&files).unwrap();
        error(&forward!(model.loss(tokens, targets)).losses()[0], &case["loss"])
    };
    gradwright::seed(0);
    assert!(in_training(open(fixture("gpt2"))) > TOLERANCE);
    assert!(in_training(open(fixture("gpt2")).dropout(0.0)) < TOLERANCE);
}
