//! Every op, layer and loss against finite differences, in each layout.

use gradwright::gradcheck;
use gradwright::prelude::*;

use super::{LAYOUTS, ints, laid_out, randn, shaken};

/// Checks an expression of named random inputs. Its cotangent arrives in another layout.
macro_rules! check {
    (|$($input:ident: $shape:tt),*| $body:expr) => {
        let inputs = [$(Param::new(randn(&$shape))),*];
        for layout in 0..LAYOUTS {
            let result = gradcheck(&inputs, |[$($input),*]| forward!({
                $(let $input = laid_out($input, layout);)*
                laid_out(&$body, layout / 2 + 1)
            }));
            assert!(result.is_ok(), "{} in layout {layout}: {result:?}", stringify!($body));
        }
    };
}

#[track_caller]
fn check_layer(layer: impl Layer<In = Tensor, Output = Tensor> + Clone, shape: &[usize]) {
    let model = (shaken(layer), Param::new(randn(shape)));
    for layout in 0..LAYOUTS {
        gradcheck(&model, |(layer, x)| forward!(layer.forward(&laid_out(x, layout)))).unwrap();
    }
}

const CUBE: [usize; 3] = [2, 3, 4];

#[test]
fn reductions() {
    for axes in [vec![0], vec![-1], vec![2, 0], vec![0, 1, 2], vec![]] {
        check!(|x: CUBE| x.sum(&axes) * x.mean(&axes) + x.var(&axes, 0));
        check!(|x: CUBE| x.sum(Keep(&axes)) * x.mean(Keep(&axes)) + x.var(Keep(&axes), 0));
        check!(|x: CUBE| x.amax(&axes) * x.logsumexp(&axes) + x.max(&axes).0);
        check!(|x: CUBE| x.amax(Keep(&axes)) * x.logsumexp(Keep(&axes)) + x.max(Keep(&axes)).0);
        check!(|x: CUBE| x.amin(&axes) * x.norm(&axes) + x.min(&axes).0);
    }
    check!(|x: CUBE| x.var(1, 1) + x.std(1, 1));
    check!(|x: CUBE| x.std(Keep([0, 2]), 0) * x.norm(Keep(1)) + x.amin(Keep(0)));
}

#[test]
fn ops_along_one_axis() {
    for axis in [0, 1, -1] {
        check!(|x: CUBE| x.topk(2, axis).0 * x.bottomk(2, axis).0);
        check!(|x: CUBE| x.cumsum(axis) * x.flip(axis));
        check!(|x: CUBE| x.tril(axis) * x.abs().log1p() + x.triu(axis));
        check!(|x: CUBE| {
            let slices = x.unbind(axis);
            &slices[0] * slices[1].sin()
        });
        check!(|x: CUBE| x.softmax(axis));
        check!(|x: CUBE| x.log_softmax(axis));
        check!(|x: CUBE| x.normalize(axis, 1e-12) + x.normalize(axis, 1.5));
    }
}

#[test]
fn views_and_joins() {
    check!(|x: CUBE| x.reshape([4, 3, 2]).permute([2, 0, 1]).transpose(0, -1).flatten(1));
    check!(|x: CUBE| x.narrow(1, 1, 1).squeeze(1).unsqueeze(-1).expand([2, 2, 4, 3]));
    for axis in [0, 1, -1] {
        check!(|x: CUBE| x.select(axis, -1) * x.select(axis, 0));
        check!(|x: [2, 3, 2, 2]| x.pad(axis, 2, 1, 0.5));
        check!(|a: [2, 3], b: [2, 3]| stack(&[&a, &b, &a], axis));
        check!(|a: [2, 2, 2, 2], b: [2, 2, 2, 2]| cat(&[&a, &b, &a], axis));
    }
}

#[test]
fn indexing() {
    let (index, picks) = (ints(&[1, 0, 1], &[3]), ints(&[1, 0, 0, 0, 1, 1, 0, 1], &[2, 2, 2]));
    for axis in [0, 1, -1] {
        check!(|x: CUBE| x.index_select(axis, &index));
        check!(|x: CUBE| x.gather(axis, &picks.transpose(0, 2)));
        check!(|x: [3, 3, 3], source: [3, 3, 3]| x.index_add(axis, &index, &source));
    }
    check!(|table: [3, 2]| table.embedding(&picks, None));
}

#[test]
fn discrete_results_steer_the_gradient() {
    check!(|x: [3, 4]| x.gather(1, &x.argmax(Keep(1))) + x.gather(1, &x.topk(2, 1).1));
    check!(|x: [3, 4]| &x * x.argmax(1).one_hot(4).to_dtype(DType::F64));
    check!(|x: [8]| x.index_select(0, &x.gt(0).nonzero()));
}

#[test]
fn a_table_that_is_also_a_weight() {
    let tokens = ints(&[2, 0, 2, 3], &[2, 2]);
    let table = shaken(Embedding::new(4, 3));
    let tied = |table: &Embedding| forward!(table.forward(&tokens).linear(&table.weight, None));
    gradcheck(&table, tied).unwrap();
    gradcheck(&table, |table| {
        forward!(table.forward(&tokens) * table.weight.transpose(0, 1).sum(1))
    })
    .unwrap();
}

#[test]
fn norm_ops() {
    check!(|x: CUBE, w: [3, 4], b: [3, 4]| x.layer_norm([3, 4], Some(&w), Some(&b), 0.1));
    check!(|x: CUBE, w: [3, 4]| x.rms_norm([3, 4], Some(&w), 0.1));
    check!(|x: [2, 4, 3], w: [4], b: [4]| x.group_norm(2, Some(&w), Some(&b), 0.1));
    check!(|x: CUBE, w: [3], b: [3]| x.batch_norm(Some(&w), Some(&b), 0.1).0);
    let (mean, variance) = (randn(&[3]), randn(&[3]).abs());
    check!(|x: CUBE, w: [3], b: [3]| x.batch_norm_with(&mean, &variance, Some(&w), Some(&b), 0.1));
}

#[test]
fn norms_of_a_constant_input() {
    let x = randn(&CUBE);
    check!(|b: [4]| x.layer_norm([4], None, Some(&b), 0.1));
    check!(|w: [3]| x.group_norm(1, Some(&w), None, 0.1) * x.batch_norm(None, Some(&w), 0.1).0);
}

#[test]
fn norm_layers() {
    check_layer(LayerNorm::new([4]), &CUBE);
    check_layer(LayerNorm::new([4]).no_bias(), &[4]);
    check_layer(LayerNorm::new([3, 4]).no_affine(), &CUBE);
    check_layer(RmsNorm::new([4]), &CUBE);
    check_layer(RmsNorm::new([4]).no_affine().eps(0.1), &CUBE);
    check_layer(GroupNorm::new(2, 4), &[2, 4, 2, 2]);
    check_layer(GroupNorm::new(2, 6).no_affine(), &[2, 6]);
    check_layer(BatchNorm::new(3), &[4, 3]);
    check_layer(BatchNorm::new(3).no_affine(), &[2, 3, 2, 2]);
    let mut pinned = BatchNorm::new(3);
    pinned.pin_eval();
    check_layer(pinned, &CUBE);
}

#[test]
fn losses() {
    let (weight, labels) = (randn(&[3]).abs(), ints(&[0, 2, -100, 1, 1, 0, 2, -100], &[2, 4]));
    for reduction in [Reduction::Mean, Reduction::Sum, Reduction::None] {
        let (mse, l1) = (Mse::new().reduction(reduction), L1::new().reduction(reduction));
        let huber = Huber::new().delta(0.7).reduction(reduction);
        let bce = BceWithLogits::new().weight(&weight).pos_weight(&weight).reduction(reduction);
        check!(|x: [2, 3], t: [2, 3]| mse.loss(&x, &t) + l1.loss(&x, &t) + huber.loss(&x, &t));
        check!(|x: [2, 3], t: [2, 3]| bce.loss(&x, &t));
        let plain = CrossEntropy::new().reduction(reduction);
        let smooth = plain.clone().label_smoothing(0.2);
        for loss in [plain.clone().weight(&weight), smooth.clone().weight(&weight), plain, smooth] {
            check!(|x: CUBE| loss.loss(&x, &labels));
        }
    }
    check!(|x: [5], t: [5]| mse(&x, &t) + l1(&x, &t) + huber(&x, &t, 0.5) + bce_with_logits(&x, &t));
    check!(|x: CUBE, t: CUBE| x.fused_mse(&t, 3));
    check!(|x: [3]| cross_entropy(&x, &Tensor::scalar(1i64)));
    check!(|x: CUBE| x.fused_cross_entropy(&labels, None, -100, 1.0, Reduction::Sum));
}
