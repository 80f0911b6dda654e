//! The tiled and blocked kernels against index arithmetic, over random shapes and strides.

use gradwright::prelude::*;
use proptest::prelude::*;

/// How an operand lies in memory, for each axis of the result.
#[derive(Clone, Debug)]
struct Arrangement {
    /// The axes from the outermost in memory to the innermost.
    order: Vec<usize>,
    /// Unused positions before the first one.
    margins: Vec<usize>,
    broadcast: Vec<bool>,
}

fn arrangement(rank: usize) -> impl Strategy<Value = Arrangement> {
    let row_major = || Just((0..rank).collect::<Vec<_>>());
    let order = prop_oneof![row_major(), row_major().prop_shuffle()];
    let margins = prop::collection::vec(prop_oneof![5 => Just(0), 1 => 1..3usize], rank);
    let broadcast = prop::collection::vec(prop::bool::weighted(0.2), rank);
    (order, margins, broadcast).prop_map(|(order, margins, broadcast)| Arrangement {
        order,
        margins,
        broadcast,
    })
}

/// A view arranged as asked, and the values that it gives when broadcast to `shape`.
fn operand(shape: &[usize], how: &Arrangement, dtype: DType) -> (Tensor, Vec<f64>) {
    let size = |axis: usize| if how.broadcast[axis] { 1 } else { shape[axis] };
    let stored: Vec<usize> = how.order.iter().map(|&axis| size(axis) + how.margins[axis]).collect();
    let value = |offset: usize| (offset * 37 % 1009) as f64 - 500.0;
    let values = (0..stored.iter().product()).map(value).collect();
    let mut place = vec![0; shape.len()];
    how.order.iter().enumerate().for_each(|(at, &axis)| place[axis] = at);
    let mut view = Tensor::from_vec(values, &stored).to_dtype(dtype).permute(&place);
    let mut offsets = vec![0];
    for axis in 0..shape.len() {
        view = view.narrow(axis, how.margins[axis], size(axis));
        let stride: usize = stored[place[axis] + 1..].iter().product();
        let step = |i| stride * (how.margins[axis] + if how.broadcast[axis] { 0 } else { i });
        offsets =
            offsets.iter().flat_map(|at| (0..shape[axis]).map(move |i| at + step(i))).collect();
    }
    (view, offsets.into_iter().map(value).collect())
}

fn cases(shapes: impl Strategy<Value = Vec<usize>>) -> impl Strategy<Value = Case> {
    let dtype = prop::sample::select(vec![DType::F32, DType::F64, DType::I64]);
    (shapes, dtype).prop_flat_map(|(shape, dtype)| {
        let pair = (arrangement(shape.len()), arrangement(shape.len()));
        (Just(shape), Just(dtype), pair)
    })
}

type Case = (Vec<usize>, DType, (Arrangement, Arrangement));

fn check((shape, dtype, (first, second)): Case, threads: usize) {
    gradwright::set_threads(threads);
    let ((a, xs), (b, ys)) = (operand(&shape, &first, dtype), operand(&shape, &second, dtype));
    let agrees = |name: &str, got: Tensor, formula: fn(f64, f64) -> f64| {
        let got = got.expand(&shape).to_dtype(dtype).to_vec::<f64>();
        let expected = xs.iter().zip(&ys).map(|(&x, &y)| formula(x, y));
        assert!(got.into_iter().eq(expected), "{name} differs");
    };
    agrees("copy", a.expand(&shape).reshape([xs.len()]).reshape(&shape), |x, _| x);
    agrees("sub", &a - &b, |x, y| x - y);
    agrees("clamp", a.clamp(-7.0, 90.0), |x, _| x.clamp(-7.0, 90.0));
    agrees("choose", a.lt(&b).choose(&a, &b * 2), |x, y| if x < y { x } else { 2.0 * y });
    let (mut unshared, _) = operand(&shape, &first, dtype);
    unshared *= &b;
    agrees("in place", unshared, |x, y| x * y);
    if let Some(last) = shape.len().checked_sub(1) {
        let joined = cat(&[a.expand(&shape), b.expand(&shape)], last);
        agrees("cat", joined.narrow(last, shape[last], shape[last]), |_, y| y);
    }
}

fn small_shapes() -> impl Strategy<Value = Vec<usize>> {
    let size = prop_oneof![1 => Just(0), 12 => 1..5usize, 6 => 15..35usize, 1 => 1020..1030usize];
    prop::collection::vec(size, 0..5)
        .prop_filter("too large", |shape| shape.iter().map(|n| n + 2).product::<usize>() < 30_000)
}

/// Enough elements for two threads.
fn large_shapes() -> impl Strategy<Value = Vec<usize>> {
    let sizes = |(a, b): (usize, usize)| vec![a, b, 132_000 / (a * b) + 1];
    (1..40usize, 17..60usize).prop_map(sizes).prop_shuffle()
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(300))]
    #[test]
    fn small_tensors_match_plain_loops(case in cases(small_shapes())) {
        check(case, 1);
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(12))]
    #[test]
    fn two_threads_match_plain_loops(case in cases(large_shapes())) {
        check(case, 2);
    }
}
