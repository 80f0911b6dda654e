//! The inner products of the matrices `own[k]ᵀ · common`, without forming them. The leading axes of
//! the factors count as rows.

use std::ops::Range;

use super::{Measure, Readings};
use crate::backend::{Fold, Gemm, Spare};
use crate::expr::fold;
use crate::ops::matmul::with_batch;
use crate::precision::wide;
use crate::{DType, Tensor, copy, cpu};

/// Factors with such squared norms, and products with such, lost nothing to the limits of `f32`.
const SAFE_FACTOR: Range<f64> = 1e-14..1e14;
const SAFE_PRODUCT: Range<f64> = 1e-20..1e30;
/// Rows whose sum keeps less than this share of their squares leave too much rounding.
const LEAST_UNCANCELLED: f64 = 1.0 / 16.0;

/// For factors on the host. `None` if they would give the products less exactly.
pub fn gram_of_outers(own: &[&Tensor], common: &Tensor) -> Option<Vec<f64>> {
    let own: Vec<_> = own.iter().map(|x| wide(x)).collect();
    cpu::gram::gram_of_outers(&own.iter().map(|x| &**x).collect::<Vec<_>>(), &wide(common))
}

/// The same for factors on a device, which cannot look before it chooses. So it computes the
/// products anyway, with the numbers that tell whether they are exact.
pub struct UnreadGram {
    /// Where its numbers start among the readings.
    start: usize,
    count: usize,
    rows: usize,
}

/// What an [`UnreadGram`] has turned out to be.
pub struct ReadGram {
    /// A row-major square.
    pub products: Vec<f64>,
    /// The squared norm of each own factor.
    pub own_squares: Vec<f64>,
    /// That of the common factor.
    pub common_square: f64,
}

fn product(factors: [&Tensor; 2]) -> Tensor {
    let (dtype, spare) = (factors[0].dtype(), Spare::Neither);
    factors[0].backend().gemm(None, Gemm { factors, scale: 1.0, bias: None, spare, dtype })
}

fn permuted(x: &Tensor, axes: &[usize]) -> Tensor {
    x.view(x.layout.permuted(axes))
}

impl UnreadGram {
    /// Starts `⟨own[k], common · commonᵀ · own[l]⟩`. The factors have elements.
    pub fn start(readings: &mut Readings, own: &[&Tensor], common: &Tensor) -> Self {
        let (count, width) = (own.len(), own[0].size(-1));
        let rows = own[0].numel() / width;
        let common = wide(common).reshaped(&[rows, common.size(-1)]);
        let own: Vec<Tensor> = own.iter().map(|x| x.reshaped(&[1, rows, width])).collect();
        let own =
            copy::cat(&own.iter().collect::<Vec<_>>(), 0, &[count, rows, width], common.dtype());
        let overlaps = product([&common, &permuted(&common, &[1, 0])]);
        let mixed = product([&with_batch(&overlaps, &[count]), &own]);
        // Only one row's terms are added in the factors' own precision.
        let by_row = product([&permuted(&own, &[1, 0, 2]), &permuted(&mixed, &[1, 2, 0])]);

        let start = readings.position();
        readings.push(&fold(Fold::Sum, &by_row, &[0], [DType::F64; 2], |x| x));
        readings.push(&Measure::Squares.of_each(&common, 1));
        readings.push(&Measure::Squares.of_each(&own, 2));
        Self { start, count, rows }
    }

    /// `read` is all that the readings gave. `None` if the matrices would give the products more exactly.
    pub fn finish(self, read: &[f64]) -> Option<ReadGram> {
        let Self { start, count, rows } = self;
        let (products, squares) = read[start..].split_at(count * count);
        let (common, own) = squares[..rows * (1 + count)].split_at(rows);
        let common_square: f64 = common.iter().sum();
        let own_squares: Vec<f64> = own.chunks(rows).map(|own| own.iter().sum()).collect();
        let is_exact = |(k, own): (usize, &[f64])| {
            let uncancelled: f64 = own.iter().zip(common).map(|(a, b)| a * b).sum();
            let square = products[k * count + k];
            SAFE_FACTOR.contains(&own_squares[k])
                && SAFE_PRODUCT.contains(&square)
                && square >= LEAST_UNCANCELLED * uncancelled
        };
        let are_exact =
            SAFE_FACTOR.contains(&common_square) && own.chunks(rows).enumerate().all(is_exact);
        let symmetric = |at: usize| {
            let (k, l) = (at / count, at % count);
            products[k.max(l) * count + k.min(l)]
        };
        let products = (0..count * count).map(symmetric).collect();
        are_exact.then_some(ReadGram { products, own_squares, common_square })
    }
}
