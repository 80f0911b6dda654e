//! `Display` and `Debug`.

use gradwright::prelude::*;

use super::{INF, NAN, vector};

#[test]
fn floats_share_one_notation() {
    let shown = |values: &[f64]| vector(values, DType::F32).to_string();
    assert_eq!(shown(&[1.0, -20.0]), "tensor([  1., -20.])");
    assert_eq!(shown(&[0.5, -1.25, NAN, -INF]), "tensor([ 0.5000, -1.2500,     nan,    -inf])");
    assert_eq!(shown(&[1e-5, 2.0]), "tensor([1.0000e-05, 2.0000e+00])");
    assert_eq!(format!("{:.1}", Tensor::scalar(0.26f64)), "tensor(0.3, dtype=f64)");
}

#[test]
fn axes_are_nested_and_long_rows_wrap() {
    let blocks = Tensor::arange(12).reshape([2, 3, 2]).transpose(1, 2);
    let expected = "\
tensor([[[ 0,  2,  4],
         [ 1,  3,  5]],

        [[ 6,  8, 10],
         [ 7,  9, 11]]])";
    assert_eq!(blocks.to_string(), expected);
    assert!(Tensor::arange(20).to_string().ends_with("16, 17,\n        18, 19])"));
}

#[test]
fn a_large_tensor_shows_its_ends() {
    let long = Tensor::arange(2000);
    assert_eq!(long.to_string(), "tensor([   0,    1,    2, ..., 1997, 1998, 1999], shape=[2000])");
    assert!(format!("{long:#}").contains("1000,"));
    assert_eq!(Tensor::zeros([]).expand([1 << 20, 1 << 20]).to_string().lines().count(), 7);
}

#[test]
fn an_empty_tensor_shows_its_shape() {
    assert_eq!(Tensor::zeros([2, 0]).to_string(), "tensor([], shape=[2, 0])");
    assert_eq!(Tensor::arange(0).to_string(), "tensor([], shape=[0], dtype=i64)");
}

#[test]
fn debug_is_exact_for_every_dtype() {
    let debug = |x: Tensor| format!("{x:?}");
    assert_eq!(debug(Tensor::scalar(0.1f32)), "tensor(0.1, shape=[], dtype=f32)");
    assert_eq!(debug(Tensor::scalar(1e-300f64)), "tensor(1e-300, shape=[], dtype=f64)");
    assert_eq!(debug(Tensor::scalar(i64::MAX)), "tensor(9223372036854775807, shape=[], dtype=i64)");
    assert_eq!(debug(Tensor::arange(2).eq(0)), "tensor([ true, false], shape=[2], dtype=bool)");
}
