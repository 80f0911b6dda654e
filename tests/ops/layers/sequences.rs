//! Recurrent and transformer layers, padding, and dropout of blocks. The reference cases hold their
//! ordinary values.

use std::collections::BTreeSet;

use gradwright::nn::pad_sequence;
use gradwright::prelude::*;

use super::{assert_close, names};
use crate::indexing::on_each_device;
use crate::indexing::per_sample::check;

#[test]
fn recurrent_parameters_have_the_names_and_the_order_of_pytorch() {
    let parts = ["weight_ih", "weight_hh", "bias_ih", "bias_hh"];
    let cells = ["l0", "l0_reverse", "l1", "l1_reverse"];
    let expected = cells.map(|cell| parts.map(|part| format!("{part}_{cell}"))).concat();
    assert_eq!(names(&Lstm::new(2, 3).bidirectional(true).layers(2)), expected);
    assert_eq!(names(&Gru::new(2, 3).no_bias().layers(11))[20], "weight_ih_l10");
}

#[test]
fn padding_changes_no_output_and_no_gradient_even_if_it_is_nan() {
    let lstm = Lstm::new(2, 3).layers(2).bidirectional(true);
    let sequences = [Tensor::randn([4, 2]), Tensor::randn([2, 2])];
    let (mut padded, mut apart) = (Grads::new(&lstm), Grads::new(&lstm));
    let together = forward!({
        let (x, real) = pad_sequence(&sequences, f64::NAN);
        lstm.run(&x, None, Some(&real)).0.sum(..)
    });
    let mut loss = together.backward(&mut padded).loss();
    for sequence in &sequences {
        loss -= forward!(lstm.forward(&sequence.unsqueeze(0)).sum(..)).backward(&mut apart).loss();
    }
    assert!(loss.abs() < 1e-5, "{loss}");
    for name in names(&lstm) {
        assert_close(padded.get(&name).unwrap(), apart.get(&name).unwrap(), 1e-5);
    }
}

#[test]
fn padded_sequences_take_their_gradient() {
    let parts = [[2, 3], [0, 3], [1, 3]].map(|shape| Param::new(Tensor::randn(shape)));
    gradwright::gradcheck(&parts, |[a, b, c]| {
        forward!(pad_sequence(&[a.exp(), b.exp(), c.exp()], 1.0).0)
    })
    .unwrap();
}

#[test]
fn recurrent_dropout_lies_only_between_layers() {
    let x = Tensor::randn([2, 3, 2]);
    for (layers, changes) in [(1, false), (2, true)] {
        let gru = Gru::new(2, 3).layers(layers).dropout(0.9);
        let trained = forward!(gru.forward(&x)).losses()[0].detach();
        assert_eq!(trained.ne(gru.forward(&x)).any(..).item::<bool>(), changes);
    }
}

#[test]
fn a_recurrent_layer_runs_in_bf16_and_keeps_its_state_wide() {
    let (lstm, x) = (Lstm::new(2, 3), Tensor::randn([2, 5, 2]));
    let pass = with_precision(DType::BF16, || forward!(lstm.run(&x, None, None).1.1));
    assert_eq!(pass.losses()[0].dtype(), DType::F32);
    assert_close(&pass.losses()[0], &lstm.run(&x, None, None).1.1, 0.02);
}

#[test]
fn the_layers_keep_samples_apart() {
    let inputs = [Tensor::randn([3, 3, 4]), Tensor::arange(9).reshape([3, 3]).remainder(4).ne(2)];
    let recurrent = (Lstm::new(4, 2).bidirectional(true), Gru::new(4, 2).layers(2));
    check(recurrent, &inputs, |(lstm, gru), inputs| {
        forward!({
            let (y, (_, c)) = lstm.run(&inputs[0], None, Some(&inputs[1]));
            gru.forward(&y).sum([1, 2]) + c.sum([0, 2])
        })
    });
    let encoder = TransformerEncoderLayer::new(4, 2, 3).dropout(0.0);
    let decoder = TransformerDecoderLayer::new(4, 2, 3).dropout(0.0).causal(true);
    check((encoder, decoder), &inputs, |(encoder, decoder), inputs| {
        forward!({
            let memory = encoder.encode(&inputs[0], Some(&inputs[1]));
            decoder.decode(&inputs[0], &memory, None, Some(&inputs[1])).sin().sum([1, 2])
        })
    });
    let images = Sequential::new()
        .then(ConvTranspose2d::new(2, 4, 2).stride(2).groups(2))
        .then(Elu::new(1.0))
        .then(ReflectionPad2d::new(1))
        .then(ConvTranspose2d::new(4, 1, 2));
    check(images, &[Tensor::randn([3, 2, 2, 2])], |net, inputs| {
        forward!(MaxPool1d::new(2).forward(&net.forward(&inputs[0]).flatten(2)).sum([1, 2]))
    });
}

#[test]
fn a_transformer_layer_drops_only_in_training() {
    let (mut layer, x) = (TransformerEncoderLayer::new(4, 2, 8), Tensor::randn([2, 9, 4]));
    let differs = |layer: &TransformerEncoderLayer| {
        let gap = forward!(layer.forward(&x)).losses()[0].detach() - layer.forward(&x);
        gap.abs().amax(..).item::<f32>() > 1e-5
    };
    assert!(differs(&layer) && !differs(&layer.clone().dropout(0.0)));
    layer.pin_eval();
    assert!(!differs(&layer));
}

#[test]
fn blocks_are_dropped_whole_and_the_rest_is_scaled() {
    on_each_device(|| {
        gradwright::seed(2);
        let x = Param::new(Tensor::ones([200, 3, 2, 2]));
        let layers =
            [DynLayer::new(Dropout2d::new(0.25)), DynLayer::new(StochasticDepth::new(0.25))];
        for (layer, blocks) in layers.into_iter().zip([600, 200]) {
            assert_close(&layer.forward(&x), &x, 0.0);
            let (pass, mut grads) = (forward!(layer.forward(&x)), Grads::new(&x));
            let y = pass.losses()[0].detach();
            pass.cotangents([y.ones_like()]).backward(&mut grads);
            assert_close(grads.of(&x).unwrap(), &y, 0.0);
            let by_block = y.reshape([blocks, INFER]);
            assert_close(&by_block.amax(1), &by_block.amin(1), 0.0);
            assert!((y.amax(..).item::<f64>() - 1.0 / 0.75).abs() < 1e-6);
            // Four standard deviations of the share that is kept.
            let spread = 4.0 * (0.25 * 0.75 / blocks as f64).sqrt();
            assert!((y.mean(..).item::<f64>() * 0.75 - 0.75).abs() < spread);
            assert_eq!(
                y.amax([1, 2, 3]).eq(y.amin([1, 2, 3])).all(..).item::<bool>(),
                blocks == 200
            );
        }
        let depth = StochasticDepth::new(0.5).per_batch(true);
        let mean = |_| forward!(depth.forward(&x).mean(..)).losses()[0].item::<f32>().round() as u8;
        assert_eq!((0..12).map(mean).collect::<BTreeSet<_>>(), BTreeSet::from([0, 2]));
    });
}
