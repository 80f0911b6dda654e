//! Checkpoints that leave out what is frozen, and buffers that no file holds.

use gradwright::io;
use gradwright::prelude::*;

use crate::{assert_mentions, file_of};

fn adapted(base: &Linear) -> Linear {
    let mut layer = base.clone();
    LoraConfig::new(2).attach(&mut layer);
    layer
}

fn adapter(layer: &Linear) -> Vec<f32> {
    layer.param("lora_A.weight").to_vec()
}

#[test]
fn only_what_trains_is_saved_and_restored() {
    let (base, file) = (Linear::new(200, 200), file_of(""));
    let saved = adapted(&base);
    Checkpoint::trainable(&saved).save(file.path()).unwrap();
    assert!(file.path().metadata().unwrap().len() < 5_000, "the base takes 160,800 bytes");

    let (mut restored, mut loaded) = (adapted(&base), adapted(&base));
    restored.unfreeze();
    Checkpoint::read(file.path()).unwrap().restore(&mut restored).unwrap();
    io::load(&mut loaded, file.path()).unwrap();
    assert_eq!([adapter(&restored), adapter(&loaded)], [adapter(&saved), adapter(&saved)]);
    assert!(restored.weight.is_frozen());
}

#[test]
fn another_base_is_refused_and_the_same_values_in_a_half_are_not() {
    let (mut base, file) = (Linear::new(3, 3), file_of(""));
    base.set_dtype(DType::BF16);
    Checkpoint::trainable(&adapted(&base)).save(file.path()).unwrap();
    let saved = Checkpoint::read(file.path()).unwrap();
    base.set_dtype(DType::F32);
    saved.restore(&mut adapted(&base)).unwrap();
    assert_mentions(saved.restore(&mut adapted(&base.clone().no_bias())).unwrap_err(), &["`bias`"]);

    base.weight.set(base.weight.detach().flip(0));
    let mut other = adapted(&base);
    let before = adapter(&other);
    assert_mentions(saved.restore(&mut other).unwrap_err(), &["`weight`", "same base model"]);
    assert_mentions(io::load(&mut other, file.path()).unwrap_err(), &["same base model"]);
    assert_eq!(adapter(&other), before);
}

#[test]
fn an_unsaved_buffer_is_in_no_file_and_follows_its_model() {
    let model = |value| (Linear::new(1, 1), Buffer::new(Tensor::ones([2]) * value).unsaved());
    let (mut target, file) = (model(2.0).clone(), file_of(""));
    io::save(&model(1.0), file.path()).unwrap();
    assert_eq!(io::read_tensors(file.path()).unwrap().len(), 2);
    io::load(&mut target, file.path()).unwrap();
    Checkpoint::new(&model(1.0)).restore(&mut target).unwrap();
    target.set_dtype(DType::F64);
    assert_eq!(
        (target.1.get().dtype(), target.1.get().to_vec::<f64>()),
        (DType::F64, vec![2.0; 2])
    );
}
