//! What attention does to one query's row of scores. All of it inlines into vector code.

use crate::cpu::matmul::Factor;

const LANES: usize = 16;
/// How many terms are added in the element type before their sum moves to `f64`.
const SHORT_SUM: usize = 4096;

#[inline(always)]
pub(super) fn add_bias<T: Factor>(row: &mut [T], bias: &[T], stride: usize) {
    update(row, bias, stride, |score, bias| score + bias);
}

#[inline(always)]
pub(super) fn apply_mask<T: Factor>(row: &mut [T], mask: &[u8], stride: usize) {
    update(row, mask, stride, |score, seen| if seen == 0 { T::NEG_INFINITY } else { score });
}

/// Multiplies by the factors, of which 0 gives 0 whatever it meets.
pub(super) fn drop_out<T: Factor>(values: &mut [T], factors: &[T]) {
    update(values, factors, 1, |value, factor| factor.times(value));
}

#[inline(always)]
fn update<T: Copy, S: Copy>(row: &mut [T], from: &[S], stride: usize, f: impl Fn(T, S) -> T) {
    if stride == 1 {
        for (score, &other) in row.iter_mut().zip(from) {
            *score = f(*score, other);
        }
    } else {
        for (key, score) in row.iter_mut().enumerate() {
            *score = f(*score, from[key * stride]);
        }
    }
}

/// Folds `term(a[i], b[i])` in an order that suits vectors of any width.
#[inline(always)]
fn fold<T: Factor>(
    (a, b): (&[T], &[T]),
    start: T,
    term: impl Fn(T, T) -> T,
    combine: impl Fn(T, T) -> T,
) -> T {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut lanes = [start; LANES];
    for (a, b) in a.iter().zip(b) {
        for i in 0..LANES {
            lanes[i] = combine(lanes[i], term(a[i], b[i]));
        }
    }
    // Through memory, or the compiler splits the loop's vectors to suit the halving below.
    let mut lanes = std::hint::black_box(lanes);
    for half in [8, 4, 2, 1] {
        for i in 0..half {
            lanes[i] = combine(lanes[i], lanes[i + half]);
        }
    }
    let mut total = lanes[0];
    for (&a, &b) in a_rest.iter().zip(b_rest) {
        total = combine(total, term(a, b));
    }
    total
}

#[inline(always)]
fn sum<T: Factor>((a, b): (&[T], &[T]), term: impl Fn(T, T) -> T + Copy) -> T {
    if a.len() <= SHORT_SUM {
        return fold((a, b), T::ZERO, term, |a, b| a + b);
    }
    let mut total = 0.0;
    for part in a.chunks(SHORT_SUM).zip(b.chunks(SHORT_SUM)) {
        total += fold(part, T::ZERO, term, |a, b| a + b).to_f64();
    }
    T::from_f64(total)
}

/// The softmax, but zeros for a row of only −∞.
#[inline(always)]
pub(super) fn softmax<T: Factor>(row: &mut [T]) {
    let max = fold((row, row), T::NEG_INFINITY, |a, _| a, |a, b| if b > a { b } else { a });
    let shift = if max == T::NEG_INFINITY { T::ZERO } else { max };
    for score in row.iter_mut() {
        *score = (*score - shift).exp();
    }
    let sum = sum((row, row), |a, _| a);
    let scale = if sum == T::ZERO { T::ZERO } else { T::ONE / sum };
    for weight in row {
        *weight = (*weight * scale).flushed();
    }
}

/// Turns the gradient of the weights into that of the scores.
#[inline(always)]
pub(super) fn softmax_gradient<T: Factor>(weights: &[T], grad: &mut [T]) {
    let mean = sum((weights, grad), |a, b| a * b);
    for (grad, &weight) in grad.iter_mut().zip(weights) {
        *grad = (weight * (*grad - mean)).flushed();
    }
}

/// [`softmax_gradient`] where a hidden key, or a query with no gradient, may have given a NaN.
pub(super) fn careful_softmax_gradient<T: Factor>(weights: &[T], grad: &mut [T]) {
    update(grad, weights, 1, |grad, weight| if weight == T::ZERO { T::ZERO } else { grad });
    if grad.iter().any(|&grad| grad != T::ZERO) {
        softmax_gradient(weights, grad);
    }
}
