//! Rotary embeddings.

use std::collections::BTreeMap;

use gradwright::gradcheck;
use gradwright::prelude::*;

use super::{assert_close, input};

/// From the Llama and the GPT-J of transformers.
const EXPECTED: &str = "../crates/models/tests/fixtures/operations.safetensors";

#[test]
fn both_pairings_give_the_values_and_gradients_of_transformers() {
    let expected: BTreeMap<_, _> =
        gradwright::io::read_tensors(EXPECTED).unwrap().into_iter().collect();
    let (x, weights) = (Param::new(expected["x"].clone()), &expected["weights"]);
    let halves = Rotary::new(6, 10_000.0);
    for (name, rotary) in [("interleaved", halves.clone().interleaved()), ("halves", halves)] {
        assert_close(&rotary.forward(&x, 5), &expected[name], 1e-5);
        let mut grads = Grads::new(&x);
        forward!((rotary.forward(&x, 5) * weights).sum(..)).backward(&mut grads);
        assert_close(grads.of(&x).unwrap(), &expected[&format!("{name}.grad")], 1e-5);
    }
}

#[test]
fn a_score_depends_only_on_the_distance() {
    let rotary = Rotary::new(4, 100.0).map_frequencies(|frequency| frequency / 2.0);
    let [q, k] = [(); 2].map(|()| Tensor::randn([1, 4]).to_dtype(DType::F64));
    let score = |from| (rotary.forward(&q, from + 3) * rotary.forward(&k, from)).sum(..);
    assert_close(&score(100_000), &score(0), 1e-9);
    gradcheck(&input([2, 3, 4]), |x| forward!(rotary.forward(x, 7))).unwrap();
}

#[test]
fn a_half_is_turned_by_exact_angles() {
    let (rotary, x) = (Rotary::new(2, 10.0), Tensor::from_vec(vec![1.0f32, 0.0], [1, 2]));
    let y = rotary.forward(&x.to_dtype(DType::BF16), 1001);
    assert_eq!(y.dtype(), DType::BF16);
    assert_close(&y, &Tensor::from_vec(vec![1001f64.cos(), 1001f64.sin()], [1, 2]), 1.0 / 256.0);
}

#[test]
#[should_panic(expected = "Rotary: the input [3, 6] does not end in [3, 4]")]
fn another_width_is_refused() {
    Rotary::new(4, 100.0).forward(&Tensor::zeros([3, 6]), 0);
}
