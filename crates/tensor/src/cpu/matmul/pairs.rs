//! Products of bf16 on processors that multiply them.
//!
//! One instruction takes two neighbours along the inner axis from each side. Such a pair has the size
//! of an `f32`, and packing only moves bits, so all but the innermost loop is that of `f32`.

use half::bf16;

use super::kernels::pair_kernels;
use super::{Matrix, MatrixMut, Product, Walk, tasks_for};
use crate::copy::packed_as;
use crate::cpu::reduce::rows::{share, values};
use crate::shape::Dims;
use crate::{DType, Tensor};

/// Whether the factors are bf16, and this processor multiplies those.
pub(crate) fn applies(factors: [&Tensor; 2]) -> bool {
    factors.iter().all(|x| x.dtype() == DType::BF16 && x.numel() > 0) && pair_kernels().is_some()
}

/// A bf16 matrix `[outer, inner]`, as `[outer, ⌈inner/2⌉]` pairs.
enum Paired {
    /// Neighbours in memory, with the distance between rows in pairs.
    InPlace(Tensor, usize),
    /// `f32` that holds the bits of the pairs.
    Copied(Tensor),
}

impl Paired {
    #[track_caller]
    fn new(x: &Tensor) -> Self {
        let (&[outer, inner], &[down, across]) = (x.shape(), &x.layout.strides[..]) else {
            unreachable!("it is a matrix")
        };
        if across == 1 && [inner, down, x.layout.offset].iter().all(|n| n.is_multiple_of(2)) {
            return Self::InPlace(x.clone(), down / 2);
        }
        let lines = x.view(x.layout.permuted(&[1, 0]));
        let lines = if down == 1 { lines } else { packed_as(&lines, DType::BF16) };
        let (from, stride) = (lines.data::<bf16>(), lines.layout.strides[0]);
        let mut out = Tensor::stale(DType::F32, &[inner.div_ceil(2), outer]);
        share(
            out.data_mut::<f32>(),
            inner.div_ceil(2),
            x.numel(),
            #[inline(always)]
            |pairs, out| {
                for (pair, out) in pairs.zip(out.chunks_exact_mut(outer)) {
                    // An odd line at the end is paired with zeros.
                    let (second, kept) = if 2 * pair + 1 < inner { (1, !0) } else { (0, 0) };
                    let low = &from[2 * pair * stride..][..outer];
                    let high = &from[(2 * pair + second) * stride..][..outer];
                    for at in 0..outer {
                        let high = u32::from(high[at].to_bits() & kept) << 16;
                        out[at] = f32::from_bits(u32::from(low[at].to_bits()) | high);
                    }
                }
            },
        );
        Self::Copied(out)
    }

    fn matrix(&self) -> Matrix<'_, f32> {
        match self {
            Self::Copied(pairs) => Matrix::of(pairs, 0).transposed(),
            Self::InPlace(x, down) => {
                let (halves, &[outer, inner]) = (x.data::<bf16>(), x.shape()) else {
                    unreachable!("it is a matrix")
                };
                let bits: &[u16] = bytemuck::cast_slice(&halves[..halves.len() & !1]);
                let (rows, columns) = (Walk::line(outer, *down), Walk::line(inner / 2, 1));
                Matrix::new(bytemuck::cast_slice(bits), 0, rows, columns)
            }
        }
    }
}

/// `x` with one row for each position on its leading axes.
#[track_caller]
fn as_rows(x: &Tensor) -> Tensor {
    x.reshaped(&[x.numel() / x.size(-1), x.size(-1)])
}

/// Writes `scale · a · bᵀ`, plus the bias or what is there.
#[track_caller]
fn multiply(
    sides: [&Tensor; 2],
    bias: Option<&[f32]>,
    (scale, accumulate): (f64, bool),
    out: MatrixMut<'_, f32>,
) {
    let (work, [a, b]) = (sides[0].numel() * sides[1].shape()[0], sides.map(Paired::new));
    let product = Product::new(a.matrix(), b.matrix().transposed()).scaled(scale);
    let product = if accumulate { product.accumulating(true) } else { product.with_bias(bias) };
    product.write_with(pair_kernels().expect("it applies"), tasks_for(work / 2), out);
}

/// `x · weightᵀ + bias` in `f32`.
#[track_caller]
pub(crate) fn linear(x: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Tensor {
    let (outputs, mut shape) = (weight.shape()[0], Dims::from_slice(x.shape()));
    shape[x.rank() - 1] = outputs;
    let (x, mut out) = (as_rows(x), Tensor::stale(DType::F32, &shape));
    let bias = bias.map(|bias| packed_as(bias, DType::F32));
    let to = MatrixMut::row_major(out.data_mut(), x.shape()[0], outputs);
    multiply([&x, weight], bias.as_ref().map(values), (1.0, false), to);
    out
}

/// Like [`outer`](super::outer), into `f32`.
#[track_caller]
pub(crate) fn outer(total: &mut Tensor, factors: [&Tensor; 2], scale: f64, accumulate: bool) {
    let columns = factors.map(as_rows).map(|x| x.view(x.layout.permuted(&[1, 0])));
    multiply(columns.each_ref(), None, (scale, accumulate), MatrixMut::of(total));
}
