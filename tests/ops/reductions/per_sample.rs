//! Per-sample gradients equal those of batches of one.

use gradwright::prelude::*;
use gradwright::{Pass, PerSample, SampleNorms};

use super::{LAYOUTS, assert_close, ints, laid_out, randn, shaken};

/// `losses` gives one loss for each entry of axis 0 of its two inputs.
#[track_caller]
fn check<M: Module, A>(
    model: M,
    inputs: [&Tensor; 2],
    losses: impl Fn(&M, &Tensor, &Tensor) -> Pass<A>,
) {
    let (model, [x, y]) = (shaken(model), inputs);
    let mut together = PerSample::new(&model);
    losses(&model, &x.as_samples(), &y.as_samples()).backward(&mut together);
    let mut from_factors = SampleNorms::new(&model);
    losses(&model, &x.as_samples(), &y.as_samples()).backward(&mut from_factors);
    assert_close(&from_factors.norms(), &together.norms().to_vec(), 1e-10);
    for sample in 0..x.size(0) {
        let mut alone = Grads::new(&model);
        let pass = losses(&model, &x.narrow(0, sample, 1), &y.narrow(0, sample, 1));
        pass.cotangents(vec![Tensor::full([1], 1.0, DType::F64)]).backward(&mut alone);
        for (name, _) in model.named_params() {
            let expected = alone.get(&name).unwrap().to_vec();
            assert_close(&together.get(&name).unwrap().select(0, sample), &expected, 1e-10);
        }
    }
}

#[track_caller]
fn check_layer(layer: impl Layer<In = Tensor, Output = Tensor> + Clone, shape: &[usize]) {
    for layout in 0..LAYOUTS {
        let (x, target) = (laid_out(&randn(shape), layout), randn(shape));
        check([layer.clone(), layer.clone()], [&x, &target], |[first, second], x, target| {
            forward!((second.forward(&first.forward(x).tanh()) * target).flatten(1).sum(1))
        });
    }
}

#[test]
fn norm_layers() {
    check_layer(LayerNorm::new([4]), &[3, 2, 4]);
    check_layer(LayerNorm::new([2, 4]), &[3, 2, 4]);
    check_layer(RmsNorm::new([4]), &[3, 4]);
    check_layer(GroupNorm::new(2, 4), &[3, 4, 2, 3]);
    check_layer(GroupNorm::new(1, 3), &[3, 3]);
    let mut pinned = BatchNorm::new(3);
    pinned.pin_eval();
    check_layer(pinned.clone(), &[3, 3, 2, 2]);
    check_layer(pinned, &[3, 3]);
}

#[test]
fn a_language_model_with_tied_and_positional_tables() {
    let model = (Embedding::new(5, 4).padding_idx(0), Embedding::new(3, 4), LayerNorm::new([4]));
    let tokens = ints(&[1, 1, 0, 4, 2, 1, 3, 0, 0], &[3, 3]);
    let labels = ints(&[1, 2, -100, 0, 4, 4, 3, -100, 1], &[3, 3]);
    let unreduced = CrossEntropy::new().label_smoothing(0.1).reduction(Reduction::None);
    check(model, [&tokens, &labels], |(words, places, norm), tokens, labels| {
        forward!({
            let states =
                norm.forward(&(words.forward(tokens) + places.forward(&Tensor::arange(3))));
            unreduced.loss(&states.linear(&words.weight, None).transpose(1, 2), labels).mean(1)
        })
    });
}

#[test]
fn a_large_table_with_repeated_and_padding_rows() {
    let (tokens, target) = (ints(&[7, 2, 7, 5, 5, 5, 9, 5, 0], &[3, 3]), randn(&[3, 3, 2]));
    check(Embedding::new(10, 2).padding_idx(5), [&tokens, &target], |table, tokens, target| {
        forward!((table.forward(tokens) * target).sum([1, 2]))
    });
}

#[test]
fn samples_on_a_later_axis_and_merged_with_time() {
    let (tokens, labels) = (ints(&[1, 1, 0, 2, 2, 1], &[3, 2]), ints(&[3, 0, 1, 1, 2, 0], &[3, 2]));
    let unreduced = CrossEntropy::new().reduction(Reduction::None);
    check(
        (Embedding::new(3, 4), RmsNorm::new([4])),
        [&tokens, &labels],
        |(words, norm), tokens, labels| {
            forward!({
                let time_first = norm.forward(&words.forward(&tokens.transpose(0, 1))).softmax(0);
                let rows = time_first.transpose(0, 1).reshape([tokens.numel(), 4]);
                unreduced.loss(&rows, &labels.flatten(0)).reshape(labels.shape()).sum(1)
            })
        },
    );
}

#[test]
fn reductions_and_indexing_within_each_sample() {
    let (x, labels) = (randn(&[3, 4]), ints(&[2, 0, 2], &[3]));
    let index = ints(&[3, 3], &[2]);
    check(Param::new(randn(&[4, 4])), [&x, &labels], |weight, x, labels| {
        forward!({
            let h = x.linear(weight, None) + weight.index_select(1, labels).transpose(0, 1);
            let (top, routes) = h.log_softmax(1).topk(2, 1);
            let mixed = h.index_add(1, &index, &(top * h.gather(1, &routes))).normalize(1, 1e-12);
            let both = stack(&[&mixed, &h], 0).pad(2, 1, 0, 0.0).var(Keep(0), 1).squeeze(0);
            let chosen = h.gather(1, &h.max(Keep(1)).1).select(1, 0);
            both.logsumexp(1) + chosen + h.index_select(1, &index).unsqueeze(0).amax([0, 2])
        })
    });
}

#[test]
fn unreduced_losses() {
    let (x, target, none) = (randn(&[3, 2]), randn(&[3, 2]).sigmoid(), Reduction::None);
    let (mse, l1) = (Mse::new().reduction(none), L1::new().reduction(none));
    let (huber, bce) = (Huber::new().reduction(none), BceWithLogits::new().reduction(none));
    check(Linear::new(2, 2), [&x, &target], |layer, x, t| {
        forward!({
            let y = layer.forward(x);
            (mse.loss(&y, t) + l1.loss(&y, t) + huber.loss(&y, t) + bce.loss(&y, t)).sum(1)
        })
    });
}

#[test]
fn ops_that_read_along_another_axis() {
    let (x, target) = (randn(&[3, 4, 4]), randn(&[3]));
    check(Param::new(randn(&[4, 4])), [&x, &target], |w, x, target| {
        forward!({
            let y = (x * w).cumsum(1).flip(2).tril(1) + w.cumsum(0);
            let rows = y.unbind(1);
            let terms = [rows[0].norm(1), rows[2].std(1, 1), rows[3].amin(1), rows[1].min(1).0];
            terms.iter().sum::<Tensor>() * target
        })
    });
}
