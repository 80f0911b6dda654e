//! Empty axes, infinities, ties, ignored labels and running statistics. Values are worked by hand.

use std::f64::consts::LN_2;

use gradwright::prelude::*;

use super::{assert_close, ints};

const NAN: f64 = f64::NAN;
const INF: f64 = f64::INFINITY;

/// Checks an expression's value, and the gradient of its sum, in both precisions.
macro_rules! expect {
    (|$x:ident = $values:expr, $shape:tt| $body:expr, $value:expr, $gradient:expr) => {
        for (dtype, tolerance) in [(DType::F32, 1e-6), (DType::F64, 1e-14)] {
            let $x = Param::new(Tensor::from_vec::<f64>($values.to_vec(), $shape).to_dtype(dtype));
            assert_close(&$body, &$value, tolerance);
            let mut grads = Grads::new(&$x);
            forward!($body.sum(..)).backward(&mut grads);
            assert_close(grads.get("").unwrap(), &$gradient, tolerance);
        }
    };
}

#[test]
fn empty_axes() {
    expect!(|x = [], [2, 0]| x.sum(1), [0.0; 2], []);
    expect!(|x = [], [2, 0]| x.mean(1), [NAN; 2], []);
    expect!(|x = [], [2, 0]| x.var(1, 0), [NAN; 2], []);
    expect!(|x = [], [2, 0]| x.logsumexp(1), [-INF; 2], []);
    expect!(|x = [], [2, 0]| x.softmax(1).log_softmax(0).normalize(1, 0.1).amax(0), [], []);
    expect!(|x = [], [0, 2]| x.layer_norm([2], None, None, 0.1).group_norm(1, None, None, 0.1), [], []);
    expect!(|x = [], [0, 2]| cross_entropy(&x, &ints(&[], &[0])), [NAN], []);
    expect!(|x = [1.0, 2.0], [2]| x.index_select(0, &ints(&[], &[0])), [], [0.0; 2]);
    expect!(|x = [1.0, 2.0], [2]| x.topk(0, 0).0, [], [0.0; 2]);
}

#[test]
fn infinite_logits() {
    let rows = [0.0, -INF, 0.0, -INF, -INF, -INF];
    let softmax = [0.5, 0.0, 0.5, NAN, NAN, NAN];
    expect!(|x = rows, [2, 3]| x.softmax(1), softmax, [0.0, 0.0, 0.0, NAN, NAN, NAN]);
    let logs = [-LN_2, -INF, -LN_2, NAN, NAN, NAN];
    expect!(|x = rows, [2, 3]| x.log_softmax(1), logs, [-0.5, 1.0, -0.5, NAN, NAN, NAN]);
    expect!(|x = rows, [2, 3]| x.logsumexp(1), [LN_2, -INF], softmax);
    expect!(|x = [1e4, 1e4], [2]| x.logsumexp(0), [1e4 + LN_2], [0.5; 2]);
    let gradient = [-0.5, 0.0, 0.5, 0.0, 0.0, 0.0];
    expect!(|x = rows, [2, 3]| cross_entropy(&x, &ints(&[0, -100], &[2])), [LN_2], gradient);
    let extreme = Tensor::from_vec(vec![INF, 1.0, NAN, -INF], [2, 2]);
    assert_close(&extreme.logsumexp(1), &[INF, NAN], 0.0);
}

#[test]
fn ties_and_nan_in_maxima() {
    let rows = [1.0, 3.0, 3.0, -INF, -INF, -INF];
    let third = 1.0 / 3.0;
    expect!(|x = rows, [2, 3]| x.amax(1), [3.0, -INF], [0.0, 0.5, 0.5, third, third, third]);
    expect!(|x = rows, [2, 3]| x.max(1).0, [3.0, -INF], [0.0, 1.0, 0.0, 1.0, 0.0, 0.0]);
    let x = Tensor::from_vec(vec![2.0, NAN, 5.0, 2.0], [4]);
    assert_close(&x.amax(0), &[NAN], 0.0);
    assert_eq!(x.argmax(..).item::<i64>(), 1);
    assert_eq!(x.topk(4, 0).1.to_vec::<i64>(), [1, 2, 0, 3]);
    assert_eq!(x.bottomk(4, 0).1.to_vec::<i64>(), [0, 3, 2, 1]);
}

#[test]
fn degenerate_variances_and_lengths() {
    expect!(|x = [1.0, 3.0], [2]| x.var(0, 1), [2.0], [-2.0, 2.0]);
    expect!(|x = [1.0], [1]| x.var(0, 1), [NAN], [NAN]);
    expect!(|x = [0.0, 0.0], [2]| x.normalize(0, 0.25), [0.0; 2], [4.0; 2]);
    let huge = Tensor::from_vec(vec![3e30f32, 4e30], [2]);
    assert_close(&huge.normalize(0, 1e-12), &[0.6, 0.8], 1e-6);
}

#[test]
fn a_long_f32_sum_keeps_its_precision() {
    // Adding 0.1 a million times in f32 ends 1 % too high.
    let x = Tensor::full([1 << 20, 3], 0.1, DType::F32);
    assert_close(&x.sum(0), &[104_857.6; 3], 1e-6);
    assert_close(&x.mean(..), &[0.1], 1e-7);
}

#[test]
fn integers_and_masks() {
    let x = ints(&[2, 0, 1, i64::MAX - 3], &[2, 2]);
    assert_eq!(x.sum(..).item::<i64>(), i64::MAX);
    assert_eq!(x.gt(0).sum(0).to_vec::<i64>(), [2, 1]);
    assert_eq!(x.amax(1).to_vec::<i64>(), [2, i64::MAX - 3]);
    assert_eq!(x.transpose(0, 1).nonzero().to_vec::<i64>(), [0, 1, 3]);
    assert_eq!(x.select(1, 0).one_hot(3).to_vec::<i64>(), [0, 0, 1, 0, 1, 0]);
    assert_eq!(x.select(0, 0).pad(0, 1, 2, -100.0).to_vec::<i64>(), [-100, 2, 0, -100, -100]);
}

#[test]
fn cross_entropy_options() {
    expect!(|x = [1.0, 2.0], [1, 2]| cross_entropy(&x, &ints(&[-100], &[1])), [NAN], [0.0; 2]);
    // Both softmaxes are (1/4, 3/4), and the second sample is ignored.
    let (logits, labels) = ([0.0, 3f64.ln(), 0.0, 3f64.ln()], ints(&[0, 1], &[2]));
    let loss = |dtype| {
        let weight = Tensor::from_vec(vec![2.0, 4.0], [2]).to_dtype(dtype);
        CrossEntropy::new().weight(&weight).ignore_index(1).label_smoothing(0.5)
    };
    // The target puts 0.5·2 + 0.25·2 on class 0 and 0.25·4 on class 1; the mean divides by 2.
    let value = -(1.5 * 0.25f64.ln() + 0.75f64.ln()) / 2.0;
    let slope = (2.5 * 0.25 - 1.5) / 2.0;
    expect!(|x = logits, [2, 2]| loss(x.dtype()).loss(&x, &labels), [value], [slope, -slope, 0.0, 0.0]);
}

#[test]
fn elementwise_losses_at_kinks_and_extremes() {
    let errors = [0.0, 1.0, -2.0, 4.0];
    expect!(|x = errors, [4]| mse(&x, &x.zeros_like()), [5.25], [0.0, 0.5, -1.0, 2.0]);
    expect!(|x = errors, [4]| l1(&x, &x.zeros_like()), [1.75], [0.0, 0.25, -0.25, 0.25]);
    expect!(|x = errors, [4]| huber(&x, &x.zeros_like(), 2.0), [2.125], [0.0, 0.25, -0.5, 0.5]);
    let value = (LN_2 + 1000.0) / 4.0;
    expect!(
        |x = [0.0, 1e3, -1e3, 1e3], [4]| bce_with_logits(&x, &x.ones_like()),
        [value],
        [-0.125, 0.0, -0.25, 0.0]
    );
}

#[test]
fn the_padding_row_starts_at_zero_and_is_read_as_stored() {
    let table = Embedding::new(3, 2).padding_idx(2);
    assert_eq!(table.weight.eq(0).to_vec::<i64>(), [0, 0, 0, 0, 1, 1]);
    let tokens = ints(&[1, 0, 0], &[3]);
    expect!(|x = [5.0, 7.0], [2, 1]| x.embedding(&tokens, Some(1)), [7.0, 5.0, 5.0], [2.0, 0.0]);
}

#[derive(Module, Clone)]
struct Recomputed(BatchNorm);

#[graph]
impl Recomputed {
    #[graph(recompute)]
    fn forward(&self, x: &Tensor) -> Tensor {
        self.0.forward(x)
    }
}

#[test]
fn running_statistics_move_once_for_each_training_forward() {
    let model = Recomputed(BatchNorm::new(1).momentum(0.5).eps(0.0));
    let (norm, x) = (&model.0, Tensor::from_vec(vec![1.0f32, 7.0], [2, 1]));
    let state = || {
        [&norm.running_mean, &norm.running_var, &norm.num_batches_tracked]
            .map(|b| b.get().item::<f32>())
    };
    assert_close(&norm.forward(&x), &[1.0, 7.0], 0.0);
    assert_close(&forward!(eval, norm.forward(&x)).losses()[0], &[1.0, 7.0], 0.0);
    assert_eq!(state(), [0.0, 1.0, 0.0]);

    let mut grads = Grads::new(&model);
    forward!(model.forward(&x).amax(..)).backward(&mut grads);
    assert_close(grads.get("0.weight").unwrap(), &[1.0], 1e-6);
    assert_eq!(state(), [2.0, 9.5, 1.0]);
    assert_close(&norm.forward(&x), &[-1.0 / 9.5f64.sqrt(), 5.0 / 9.5f64.sqrt()], 1e-6);

    forward!(norm.forward(&x.narrow(0, 0, 0)).sum(..)).backward(&mut grads);
    assert_eq!(state(), [2.0, 9.5, 1.0]);
    assert_close(grads.get("0.weight").unwrap(), &[1.0], 1e-6);
}
