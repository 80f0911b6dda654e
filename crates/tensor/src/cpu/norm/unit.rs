//! Scaling vectors to unit length.

use crate::Tensor;
use crate::cpu::reduce::lanes::{Real, dot};
use crate::cpu::reduce::rows::Rows;
use crate::dtype::with_float;

/// The L2 norm, also of `f32` values whose squares overflow or vanish.
#[inline(always)]
fn length_of<T: Real>(x: &[T]) -> f64 {
    let squares = dot(x, x);
    if (1e-24..1e37).contains(&squares) {
        return squares.sqrt();
    }
    x.iter().map(|x| x.to_f64().powi(2)).sum::<f64>().sqrt()
}

/// `x / max(‖x‖, eps)` along `axis`.
pub(crate) fn normalize(x: &Tensor, axis: usize, eps: f64) -> Tensor {
    with_float!(x.dtype(), T => Rows::new(x.shape(), &[axis]).zip(
        x,
        x,
        #[inline(always)]
        |x: &[T], _, out| {
            let length = length_of(x);
            let divisor = if length < eps { eps } else { length } as T;
            for (out, &x) in out.iter_mut().zip(x) {
                *out = x / divisor;
            }
        },
    ))
}

/// The part of `grad` across `x`, over `‖x‖`; or `grad / eps` where `‖x‖` is below `eps`.
pub fn normalize_gradient(grad: &Tensor, x: &Tensor, axis: usize, eps: f64) -> Tensor {
    with_float!(x.dtype(), T => Rows::new(x.shape(), &[axis]).zip(
        grad,
        x,
        #[inline(always)]
        |grad: &[T], x, out| {
            let length = length_of(x);
            let (along, divisor) =
                if length < eps { (0.0, eps) } else { (dot(grad, x) / length / length, length) };
            let (along, divisor) = (along as T, divisor as T);
            for ((out, &grad), &x) in out.iter_mut().zip(grad).zip(x) {
                *out = (grad - x * along) / divisor;
            }
        },
    ))
}
