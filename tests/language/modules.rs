//! `#[derive(Module)]`: names, identity and state.

use std::collections::BTreeMap;

use gradwright::prelude::*;

#[derive(Module, Clone)]
struct Inner(Param, Buffer);

#[derive(Module, Clone)]
struct Outer {
    width: usize,
    r#type: Param,
    #[module(name = "LayerNorm")]
    norm: Inner,
    #[module(flatten)]
    flat: Linear,
    #[module(skip)]
    hidden: Param,
    absent: Option<Linear>,
    named: BTreeMap<&'static str, [Param; 2]>,
}

fn value(value: f32) -> Param {
    Param::new(Tensor::scalar(value))
}

fn outer(start: f32) -> Outer {
    Outer {
        width: 3,
        r#type: value(start),
        norm: Inner(value(start), Buffer::new(Tensor::scalar(start))),
        flat: Linear::new(2, 1),
        hidden: value(start),
        absent: None,
        named: [("left", [value(start), value(start)])].into(),
    }
}

#[test]
fn names_follow_the_declaration() {
    let model = outer(0.0);
    let names: Vec<String> = model.named_params().into_iter().map(|(name, _)| name).collect();
    assert_eq!(names, ["type", "LayerNorm.0", "weight", "bias", "named.left.0", "named.left.1"]);
    assert_eq!(model.named_buffers()[0].0, "LayerNorm.1");
    assert_eq!((model.param_count(), model.width, model.hidden.numel()), (7, 3, 1));
}

#[test]
fn clones_are_new_parameters_and_buffers() {
    let blocks = vec![outer(1.0); 2];
    let mut grads = Grads::new(&blocks);
    forward!(&blocks[1].r#type * 3.0).backward(&mut grads);
    assert_eq!(
        grads.iter().map(|(name, g)| (name, g.item())).collect::<Vec<_>>(),
        [("1.type", 3.0f32)]
    );
    blocks[0].norm.1.set(Tensor::scalar(5.0f32));
    assert_eq!(blocks[1].norm.1.get().item::<f32>(), 1.0);
}

#[test]
fn copying_and_interpolating_keep_the_identity() {
    let mut model = outer(0.0);
    let mut grads = Grads::new(&model);
    model.lerp_from(&outer(8.0), 0.25);
    assert_eq!((model.r#type.item::<f32>(), model.norm.1.get().item::<f32>()), (2.0, 2.0));
    model.copy_from(&outer(3.0));
    forward!(&model.r#type * &model.r#type).backward(&mut grads);
    assert_eq!(grads.get("type").unwrap().item::<f32>(), 6.0);
}

#[test]
fn a_frozen_parameter_passes_the_gradient_on_and_takes_none() {
    let mut pair = (value(2.0), value(3.0));
    let mut grads = Grads::new(&pair);
    pair.1.freeze();
    forward!(&pair.0 * &pair.1).backward(&mut grads);
    assert_eq!((grads.get("0").unwrap().item::<f32>(), grads.get("1").is_none()), (3.0, true));
    pair.unfreeze();
    forward!(&pair.0 * &pair.1).backward(&mut grads);
    assert_eq!(grads.get("1").unwrap().item::<f32>(), 2.0);
}

#[test]
fn a_pinned_module_evaluates_inside_a_training_pass() {
    let mut model = (value(1.0), Mode::default());
    let trains = |model: &(Param, Mode)| {
        *forward!(Loss::new(model.0.clone()).aux(model.1.is_training())).aux()
    };
    assert!(trains(&model));
    model.pin_eval();
    assert!(!trains(&model));
    model.unpin_eval();
    assert!(trains(&model));
}

#[test]
fn a_pass_borrows_nothing_and_can_be_sent() {
    let weight = value(3.0);
    let pass = {
        let x = Tensor::scalar(2.0f32);
        forward!(&weight * &x)
    };
    let mut grads = Grads::new(&weight);
    let backward = std::thread::spawn(move || (pass.backward(&mut grads).loss(), grads));
    let (loss, grads) = backward.join().unwrap();
    assert_eq!((loss, grads.of(&weight).unwrap().item::<f32>()), (6.0, 2.0));
}
