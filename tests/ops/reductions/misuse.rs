//! Each wrong argument panics at the caller's line, naming the op and the values.

use gradwright::prelude::*;

use super::ints;
use crate::elementwise::misuse::refuses;

#[test]
#[rustfmt::skip]
fn axes_and_shapes() {
    let (x, empty) = (Tensor::zeros([2, 3]), Tensor::zeros([2, 0]));
    refuses("sum: shape [2, 3] has no axis 2", || x.sum(2));
    refuses("var: axis 1 of shape [2, 3] is given twice", || forward!(x.var([1, -1], 0)));
    refuses("softmax: shape [2, 3] has no axis -3", || x.softmax(-3));
    refuses("amax: axes [1] of shape [2, 0] hold no values", || empty.amax(1));
    refuses("argmax: axes [1] of shape [2, 0] hold no values", || empty.argmax(1));
    refuses("topk: axis 1 of shape [2, 3] has fewer than 4 values", || x.topk(4, 1));
    refuses("reshape: shape [2, 3] does not fit [4]", || x.reshape([4]));
    refuses("expand: shape [2, 3] does not broadcast to [4, 3]", || x.expand([4, 3]));
    refuses("permute: [1] is no order of the axes of [2, 3]", || x.permute([1]));
    refuses("narrow: 2..4 is outside axis 1 of [2, 3]", || x.narrow(1, 2, 2));
    refuses("flatten: shape [2, 3] has no axis 2", || x.flatten(2));
    refuses("squeeze: axis 0 of shape [2, 3] does not have size 1", || x.squeeze(0));
    refuses("unsqueeze: shape [2, 3] has no place for an axis 3", || x.unsqueeze(3));
    refuses("select: position -4 is out of range 0..3", || forward!(x.select(1, -4)));
    refuses("stack: shapes [2, 3] and [2, 0] differ", || stack(&[&x, &empty], 0));
    refuses("stack: needs at least one tensor", || stack::<Tensor>(&[], 0));
    refuses("cat: shapes [2, 3] and [2, 0] differ outside axis 0", || cat(&[&x, &empty], 0));
    refuses("split: sizes [1, 1] do not add up to axis 1", || x.split_sizes(&[1, 1], 1));
}

#[test]
#[rustfmt::skip]
fn indices_and_labels() {
    let (x, table) = (Tensor::zeros([2, 3]), Embedding::new(3, 2));
    let (high, negative) = (ints(&[0, 3], &[2]), ints(&[-1, 0], &[2]));
    refuses("index_select: index 3 is out of range 0..3", || x.index_select(1, &high));
    refuses("index_add: index -1 is out of range 0..2", || x.index_add(0, &negative, &x));
    refuses("gather: index 3 is out of range 0..3", || x.gather(1, &high.unsqueeze(1)));
    refuses("one_hot: label 3 is out of range 0..3", || high.one_hot(3));
    refuses("embedding: index 3 is out of range 0..3", || table.forward(&high));
    refuses("embedding: index -1 is out of range 0..3", || forward!(table.forward(&negative)));
    refuses("embedding: padding_idx 2 is out of range 0..2", || x.embedding(&high, Some(2)));
    refuses("Embedding: padding_idx 3 is out of range 0..3", || table.clone().padding_idx(3));
    refuses("cross_entropy: label 3 is out of range 0..3", || cross_entropy(&x, &high));
    refuses("cross_entropy: label -1 is out of range 0..3", || forward!(cross_entropy(&x, &negative)));
    refuses("embedding: the table must have two axes, not shape [3]", || x.sum(0).embedding(&high, None));
    refuses("index_select: the index must have one axis", || x.index_select(0, &high.unsqueeze(0)));
    refuses("gather: an index of shape [2] does not fit [2, 3]", || x.gather(0, &high));
    refuses("gather: an index of shape [3, 1] does not fit", || x.gather(1, &ints(&[0; 3], &[3, 1])));
    refuses("index_add: adding to axis 0 of [2, 3] needs a source of shape [1, 3], not [2, 3]", || x.index_add(0, &ints(&[0], &[1]), &x));
}

#[test]
#[rustfmt::skip]
fn dtypes() {
    let (x, labels) = (Tensor::zeros([2, 2]), ints(&[0, 1], &[2]));
    let wide = x.to_dtype(DType::F64);
    refuses("mean: needs f32 or f64, not i64 [2]", || labels.mean(..));
    refuses("softmax: needs f32 or f64, not i64 [2]", || labels.softmax(0));
    refuses("index_select: each index must be i64, not f32 [2]", || x.index_select(0, &x.sum(0)));
    refuses("cross_entropy: each label must be i64, not f32 [2]", || cross_entropy(&x, &x.sum(0)));
    refuses("stack: dtypes differ: f32 [2, 2] and f64 [2, 2]", || stack(&[&x, &wide], 0));
    refuses("layer_norm: dtypes differ: f64 [2, 2] and f32 [2]", || LayerNorm::new([2]).forward(&wide));
    refuses("mse: prediction and target must both be f32 or both f64", || mse(&x, &wide));
}

#[test]
#[rustfmt::skip]
fn norms() {
    let (x, one, weight) = (Tensor::zeros([2, 3]), Tensor::zeros([1, 3]), Param::new(Tensor::ones([3])));
    let norm = BatchNorm::new(3);
    refuses("layer_norm: shape [2, 3] does not end with [2]", || LayerNorm::new([2]).forward(&x));
    refuses("rms_norm: the normalised shape needs at least one axis", || x.rms_norm([], None, 0.1));
    refuses("rms_norm: an input of shape [2, 3] needs a weight of shape [3], not [1, 3]", || x.rms_norm([3], Some(&one), 0.1));
    refuses("group_norm: the 3 channels of shape [2, 3] do not divide into 2", || x.group_norm(2, None, None, 0.1));
    refuses("group_norm: needs a shape [samples, channels, …], not [3]", || weight.group_norm(1, None, None, 0.1));
    refuses("group_norm: needs a shape [samples, 2, …], not [2, 3]", || GroupNorm::new(1, 2).no_affine().forward(&x));
    refuses("GroupNorm: 3 channels do not divide into 0 groups", || GroupNorm::new(0, 3));
    refuses("batch_norm: shape [1, 3] has only one value in each channel", || forward!(norm.forward(&one)));
    refuses("batch_norm_with: the mean and the variance take no gradient", || forward!(x.batch_norm_with(&weight, &weight, None, None, 0.1)));
    refuses("BatchNorm: momentum 2 is outside 0..=1", || BatchNorm::new(3).momentum(2.0));
    refuses("LayerNorm: eps must be 0 or more, not -1", || LayerNorm::new([3]).eps(-1.0));
    refuses("normalize: eps must be 0 or more, not NaN", || x.normalize(0, f64::NAN));
}

#[test]
#[rustfmt::skip]
fn losses() {
    let (row, column, labels) = (Tensor::zeros([2]), Tensor::zeros([2, 1]), ints(&[0, 0], &[2]));
    let clash = |op: &str| format!("{op}: prediction [2, 1] and target [2] differ in shape");
    refuses(&clash("mse"), || forward!(mse(&column, &row)));
    refuses(&clash("l1"), || l1(&column, &row));
    refuses(&clash("huber"), || huber(&column, &row, 1.0));
    refuses(&clash("bce_with_logits"), || bce_with_logits(&column, &row));
    refuses("huber: delta must be above 0, not 0", || huber(&row, &row, 0.0));
    refuses("bce_with_logits: weight [2, 1] does not broadcast to the logits [2]", || BceWithLogits::new().weight(&column).loss(&row, &row));
    refuses("bce_with_logits: pos_weight [2] does not broadcast", || BceWithLogits::new().pos_weight(&row).loss(&column, &column));
    refuses("cross_entropy: logits of shape [2, 1], with classes on axis 1, need a target of shape [2], not [2, 1]", || cross_entropy(&column, &labels.unsqueeze(1)));
    refuses("cross_entropy: logits of shape [] have no axis", || cross_entropy(&row.sum(0), &labels));
    refuses("cross_entropy: label smoothing 1.5 is outside", || CrossEntropy::new().label_smoothing(1.5).loss(&column, &labels));
    refuses("cross_entropy: an input of shape [2, 1] needs a weight of shape [1], not [2]", || CrossEntropy::new().weight(&row).loss(&column, &labels));
    let learned = CrossEntropy::new().weight(&Param::new(Tensor::ones([1])));
    refuses("cross_entropy: class weights take no gradient", || forward!(learned.loss(&column, &labels)));
}

#[test]
#[rustfmt::skip]
fn ops_that_mix_samples() {
    let (x, order, norm) = (Tensor::zeros([2, 2]).as_samples(), ints(&[1, 0], &[2]), BatchNorm::new(2));
    let mixes = |op: &str| format!("{op}: mixes the samples along axis 0 of shape [2, 2]");
    refuses(&mixes("batch_norm"), || forward!(norm.forward(&x)));
    assert_eq!(norm.num_batches_tracked.get().item::<i64>(), 0);
    refuses(&mixes("mean"), || forward!(x.mean(Keep(0))));
    refuses(&mixes("softmax"), || forward!(x.softmax(0)));
    refuses(&mixes("topk"), || forward!(x.topk(2, 0).0));
    refuses(&mixes("select"), || forward!(x.select(0, 1)));
    refuses(&mixes("pad"), || forward!(x.pad(0, 1, 0, 0.0)));
    refuses(&mixes("index_select"), || forward!(x.index_select(0, &order)));
    refuses(&mixes("gather"), || forward!(x.gather(0, &order.expand([2, 2]))));
    refuses(&mixes("index_add"), || forward!(x.index_add(0, &order, &x)));
    refuses(&mixes("embedding"), || forward!(x.embedding(&order, None)));
    refuses(&mixes("layer_norm"), || forward!(x.layer_norm([2, 2], None, None, 0.1)));
    refuses(&mixes("cross_entropy"), || forward!(cross_entropy(&x, &order)));
}
