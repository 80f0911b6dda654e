//! What attention does to one query's row of scores. All of it inlines into vector code.

use crate::cpu::matmul::Real;

const LANES: usize = 16;

#[inline(always)]
pub(super) fn add_bias<T: Real>(row: &mut [T], bias: &[T], stride: usize) {
    update(row, bias, stride, |score, bias| score + bias);
}

#[inline(always)]
pub(super) fn apply_mask<T: Real>(row: &mut [T], mask: &[u8], stride: usize) {
    update(row, mask, stride, |score, seen| if seen == 0 { T::NEG_INFINITY } else { score });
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
fn fold<T: Real>(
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

/// The softmax, but zeros for a row of only −∞.
#[inline(always)]
pub(super) fn softmax<T: Real>(row: &mut [T]) {
    let max = fold((row, row), T::NEG_INFINITY, |a, _| a, |a, b| if b > a { b } else { a });
    let shift = if max == T::NEG_INFINITY { T::ZERO } else { max };
    for score in row.iter_mut() {
        *score = (*score - shift).exp();
    }
    let sum = fold((row, row), T::ZERO, |a, _| a, |a, b| a + b);
    let scale = if sum == T::ZERO { T::ZERO } else { T::ONE / sum };
    for weight in row {
        *weight = *weight * scale;
    }
}

/// Turns the gradient of the weights into that of the scores.
#[inline(always)]
pub(super) fn softmax_gradient<T: Real>(weights: &[T], grad: &mut [T]) {
    let mean = fold((weights, grad), T::ZERO, |a, b| a * b, |a, b| a + b);
    for (grad, &weight) in grad.iter_mut().zip(weights) {
        *grad = weight * (*grad - mean);
    }
}
