//! Minima, running sums, triangles, rounding and sampling: their values, by arithmetic.

use gradwright::prelude::*;

use super::{assert_close, ints};

fn floats(values: &[f64], shape: &[usize]) -> Tensor {
    Tensor::from_vec(values.to_vec(), shape)
}

#[test]
fn minima_mirror_maxima_in_every_dtype() {
    let x = floats(&[2.0, -1.0, -1.0, 5.0, f64::NAN, 0.0], &[2, 3]);
    assert_close(&x.amin(1), &[-1.0, f64::NAN], 0.0);
    assert_eq!(x.argmin(Keep(1)).shape(), [2, 1]);
    assert_eq!(x.min(1).1.to_vec::<usize>(), [1, 1]);
    assert_eq!(ints(&[i64::MAX, i64::MIN, 0], &[3]).amin(..).item::<i64>(), i64::MIN);
    let mask = Tensor::from_vec(vec![true, false, true, true], [2, 2]);
    assert_eq!(mask.amin(1).to_vec::<bool>(), [false, true]);
}

#[test]
fn tied_minima_share_or_the_first_wins() {
    let x = Param::new(floats(&[1.0, 3.0, 1.0], &[3]));
    let mut grads = Grads::new(&x);
    forward!(x.amin(..) + x.min(..).0 * 10.0).backward(&mut grads);
    assert_close(grads.of(&x).unwrap(), &[10.5, 0.0, 0.5], 0.0);
}

#[test]
fn a_norm_survives_any_magnitude_and_has_no_gradient_at_zero() {
    for scale in [1e-30, 1.0, 1e30] {
        let x = (floats(&[3.0, 4.0], &[2]) * scale).to_dtype(DType::F32);
        assert_close(&(x.norm(0).to_dtype(DType::F64) / scale), &[5.0], 1e-6);
    }
    let x = Param::new(floats(&[0.0, 0.0, 3.0, 4.0], &[2, 2]));
    assert_close(&x.std(1, 0), &[0.0, 0.5], 1e-15);
    let mut grads = Grads::new(&x);
    forward!((x.norm(1) + x.std(1, 0)).sum(..)).backward(&mut grads);
    assert_close(grads.of(&x).unwrap(), &[0.0, 0.0, 0.6 - 0.5, 0.8 + 0.5], 1e-15);
}

#[test]
fn running_sums_flips_and_triangles() {
    let x = ints(&[1, 2, 3, 4, 5, 6], &[2, 3]);
    assert_eq!(x.cumsum(1).to_vec::<i64>(), [1, 3, 6, 4, 9, 15]);
    assert_eq!(x.gt(1).cumsum(0).to_vec::<i64>(), [0, 1, 1, 1, 2, 2]);
    assert_eq!(x.flip(-1).to_vec::<i64>(), [3, 2, 1, 6, 5, 4]);
    assert_eq!(x.tril(0).to_vec::<i64>(), [1, 0, 0, 4, 5, 0]);
    assert_eq!(x.tril(-1).to_vec::<i64>(), [0, 0, 0, 4, 0, 0]);
    assert_eq!(x.gt(0).triu(1).to_vec::<i64>(), [0, 1, 1, 0, 0, 1]);
    assert_eq!(Tensor::eye(2).to_vec::<f32>(), [1.0, 0.0, 0.0, 1.0]);
    assert_eq!(Tensor::zeros([2, 0]).flip(1).cumsum(1).shape(), [2, 0]);
    // In `f32`, each 1 would vanish beside 2²⁴.
    let long = Tensor::from_vec(vec![16_777_216.0f32, 1.0, 1.0], 3);
    assert_eq!(long.cumsum(0).select(0, -1).item::<f32>(), 16_777_218.0);
}

#[test]
fn steps_cut_the_gradient_so_that_it_can_go_straight_through() {
    let x = Param::new(floats(&[-1.5, -0.2, 0.0, 2.5], &[4]));
    assert_close(&x.sign(), &[-1.0, -1.0, 0.0, 1.0], 0.0);
    assert_close(&x.floor(), &[-2.0, -1.0, 0.0, 2.0], 0.0);
    assert_close(&(floats(&[1e-20], &[1]).log1p() * 1e20), &[1.0], 1e-15);
    let mut grads = Grads::new(&x);
    forward!((&x + (x.round() - x.detach())).pow(2).sum(..)).backward(&mut grads);
    assert_close(grads.of(&x).unwrap(), &[-4.0, 0.0, 0.0, 4.0], 1e-15);
}

#[test]
fn draws_follow_the_weights_and_never_repeat() {
    const ROWS: usize = 20_000;
    let draws = floats(&[1.0, 0.0, 3.0, 4.0], &[4]).expand([ROWS, 4]).multinomial(2);
    let shares = |draw: usize| draws.select(1, draw).one_hot(4).to_dtype(DType::F64).mean(0);
    // Four standard deviations are under 0.015.
    assert_close(&shares(0), &[0.125, 0.0, 0.375, 0.5], 0.015);
    let second = [0.375 / 5.0 + 0.5 / 4.0, 0.0, 0.375 / 7.0 + 0.375, 0.5 / 7.0 + 0.3];
    assert_close(&shares(1), &second, 0.015);
    assert_eq!(draws.eq(1).sum(..).item::<usize>(), 0);
    assert_eq!(draws.select(1, 0).eq(draws.select(1, 1)).sum(..).item::<usize>(), 0);
}

#[test]
fn one_size_of_a_shape_may_be_inferred() {
    let x = Tensor::zeros(24);
    assert_eq!(x.reshape([2, INFER, 4]).shape(), [2, 3, 4]);
    assert_eq!(x.reshape([1, 2, 1, 3, 2, 2]).reshape(INFER).shape(), [24]);
    assert_eq!(x.reshape([1, 24]).expand([2, 3, INFER]).shape(), [2, 3, 24]);
}

#[test]
fn a_deviation_survives_where_its_square_leaves_f32() {
    for scale in [1e-30f32, 1e30] {
        let x = Param::new(Tensor::from_vec(vec![scale, -scale, 0.0], 3));
        let mut grads = Grads::new(&x);
        let outcome = forward!(x.std(.., 1)).backward(&mut grads);
        assert_close(&(&outcome.losses[0] / scale), &[1.0], 1e-6);
        assert_close(grads.of(&x).unwrap(), &[0.5, -0.5, 0.0], 1e-6);
    }
}

#[test]
fn other_integers_are_held_as_i64() {
    let x = Tensor::from_vec(vec![0usize, 255], 2);
    assert_eq!((x.dtype(), x.to_vec::<u8>()), (DType::I64, vec![0, 255]));
    assert_eq!(Tensor::from_vec(vec![-1, 2], 2).to_vec::<i32>(), [-1, 2]);
}

#[test]
fn misuse_says_what_to_do() {
    let cases: [(fn(), &str); 12] = [
        (|| _ = Tensor::zeros(2).expand([INFER, 2]), "a new axis of shape [2] cannot be INFER"),
        (|| _ = Tensor::scalar(f64::NAN).item::<u8>(), "item: NaN does not fit u8"),
        (|| _ = Tensor::scalar(1e30).to_vec::<i64>(), "to_vec: 1e30 does not fit i64"),
        (
            || _ = Tensor::zeros(5).reshape([2, INFER]),
            "shape [5] leaves no one size for INFER beside [2]",
        ),
        (|| _ = Tensor::zeros(4).reshape([INFER, INFER]), "only one size can be INFER"),
        (|| _ = Tensor::scalar(-1).item::<usize>(), "item: -1 does not fit usize"),
        (|| _ = Tensor::arange(300).to_vec::<u8>(), "to_vec: 256 does not fit u8"),
        (|| _ = Tensor::scalar(usize::MAX), "does not fit i64"),
        (|| _ = (-Tensor::ones(2)).multinomial(1), "-1 is no probability"),
        (|| _ = Tensor::eye(2).multinomial(2), "fewer than 2 values above 0"),
        (|| _ = Tensor::ones(2).tril(0), "tril: needs at least two axes"),
        (|| _ = 1.0 - Tensor::ones(3).gt(0), "not bool [3]; convert it with `to_dtype`"),
    ];
    for (case, expected) in cases {
        let payload = std::panic::catch_unwind(case).unwrap_err();
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let message = text.or(payload.downcast_ref::<&str>().copied()).unwrap();
        assert!(message.contains(expected), "{message}");
    }
}
