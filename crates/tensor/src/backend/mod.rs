//! The seam between ops and devices: twelve primitives, and optional fast paths.
//!
//! Arguments are already checked, may have any strides, and are on the back end's own device.
//! Halves reach only what moves or maps elements, `reduce`, the products and `fused`. Results are
//! untagged. Only `download` and `nonzero` may wait for the device.

mod by_primitives;

use std::panic::RefUnwindSafe;

use crate::expr::Expr;
use crate::fused::{Call, Fast};
use crate::geometry::Geometry;
use crate::kernels::Measure;
use crate::storage::Storage;
use crate::{DType, Device, Tensor};

/// A formula with its inputs, which broadcast. Each is converted to `compute` as it is read, and
/// each result as it is stored. An input may be one number on the host, which goes by value.
#[derive(Clone, Copy)]
pub(crate) struct Map<'a> {
    pub expr: &'a Expr,
    pub compute: DType,
    pub inputs: &'a [&'a Tensor],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fold {
    Sum,
    /// Of at least one value. NaN is the largest.
    Max,
    /// The position of the first such, row-major over the axes in the order given.
    ArgMax,
}

/// A test of two tensors of one dtype. The last two are for booleans.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Comparison {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
    And,
    Or,
}

/// The factor of a product whose zeros give 0 even against a NaN or an infinity, as a gradient's
/// must.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spare {
    /// Plain arithmetic, or both factors are known to be finite.
    Neither,
    /// The first.
    Left,
    /// The second.
    Right,
}

/// `scale · left · right + bias`, for `[…, m, k]` and `[…, k, n]` with the same leading axes.
///
/// The factors have one dtype. For bf16 factors, the bias and the result may be bf16 or `f32`.
#[derive(Clone, Copy)]
pub(crate) struct Gemm<'a> {
    pub factors: [&'a Tensor; 2],
    pub scale: f64,
    pub bias: Option<&'a Tensor>,
    pub spare: Spare,
    /// The result's.
    pub dtype: DType,
}

/// A result that is added to a `total` reuses it if it is unshared, and starts one at `None`.
pub(crate) trait Backend: Send + Sync + RefUnwindSafe {
    fn device(&self) -> Device;
    /// Room for `length` elements, with stale contents.
    #[track_caller]
    fn allocate(&'static self, dtype: DType, length: usize) -> Storage;
    /// A copy of a dense tensor on the host, with its strides.
    fn upload(&self, x: &Tensor) -> Tensor;
    /// A copy on the host of a dense tensor, with its strides, once all earlier work is done.
    fn download(&self, x: &Tensor) -> Tensor;

    /// Overwrites unshared targets of one shape, which has elements.
    fn map(&self, map: Map<'_>, targets: &mut [&mut Tensor]);
    /// Folds the one output over `axes` of the first input. They stay with size 1.
    fn reduce(&self, fold: Fold, map: Map<'_>, axes: &[usize], dtype: DType) -> Tensor;
    /// The running sum along `axis`. Floats are added in `f64`, and the others sum to `I64`.
    #[track_caller]
    fn scan(&self, x: &Tensor, axis: usize) -> Tensor;
    /// The `k` largest or smallest values along `axis`, best first, and their positions.
    #[track_caller]
    fn sort(&self, x: &Tensor, k: usize, axis: usize, largest: bool) -> (Tensor, Tensor);
    /// See [`Tensor::gather`]. A device clamps an index that is out of range.
    #[track_caller]
    fn gather(&self, x: &Tensor, axis: usize, index: &Tensor) -> Tensor;
    /// Adds each element of `source` where `gather` would read it from a tensor of `shape`.
    fn scatter_add(
        &self,
        total: Option<Tensor>,
        shape: &[usize],
        axis: usize,
        index: &Tensor,
        source: &Tensor,
    ) -> Tensor;
    /// See [`Tensor::nonzero`]. The size of the result depends on the values, so it waits.
    #[track_caller]
    fn nonzero(&self, x: &Tensor) -> Tensor;
    /// `f32` values in `[0, 1)`: the top 24 bits of the words of Philox4x32-10, which has the first
    /// half of `key` as its key, and the second as the high half of its counter.
    #[track_caller]
    fn random(&self, key: [u32; 4], shape: &[usize]) -> Tensor;
    #[track_caller]
    fn gemm(&self, total: Option<Tensor>, product: Gemm<'_>) -> Tensor;
    /// The result, and whether it was seen to have finite factors.
    #[track_caller]
    fn conv(
        &self,
        of: &Geometry,
        x: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
    ) -> (Tensor, bool);
    /// `grad` is the left factor.
    fn conv_input_grad(
        &self,
        of: &Geometry,
        grad: &Tensor,
        weight: &Tensor,
        spare: Spare,
    ) -> Tensor;
    /// Adds `scale` times the gradient, which is never a half. The factors are the output's gradient
    /// and the input.
    fn conv_weight_grad(
        &self,
        total: Option<Tensor>,
        of: &Geometry,
        factors: [&Tensor; 2],
        scale: f64,
        spare: Spare,
    ) -> Tensor;

    /// A fused op. `None` stands for its composite.
    #[track_caller]
    fn fused(&self, _call: &Call<'_>) -> Option<Fast> {
        None
    }

    /// Starts the maps that it has held back inside [`together`](crate::device::together::together).
    fn end_together(&self) {}

    /// One `f64` for each of some float tensors.
    #[track_caller]
    fn measures(&self, measure: Measure, tensors: &[&Tensor]) -> Tensor {
        by_primitives::measures(measure, tensors)
    }

    /// Overwrites the unshared `target` with `source`, which has its shape and any dtype.
    fn copy(&self, target: &mut Tensor, source: &Tensor) {
        by_primitives::copy(target, source);
    }

    #[track_caller]
    fn compare(&self, test: Comparison, shape: &[usize], a: &Tensor, b: &Tensor) -> Tensor {
        by_primitives::compare(self.device(), test, shape, [a, b])
    }

    /// `a` where `mask` holds and `b` elsewhere, all broadcast to `shape`.
    #[track_caller]
    fn choose(&self, shape: &[usize], mask: &Tensor, a: &Tensor, b: &Tensor) -> Tensor {
        by_primitives::choose(self.device(), shape, [a, b, mask])
    }

    /// Sums floats down to `shape`, which broadcasts to the shape of `x`.
    #[track_caller]
    fn sum_to(&self, x: &Tensor, shape: &[usize]) -> Tensor {
        by_primitives::sum_to(x, shape)
    }

    /// The sum over `axes` or, with their number of `terms`, the mean, in the `kept` shape.
    #[track_caller]
    fn sum(&self, x: &Tensor, axes: &[usize], _kept: &[usize], terms: Option<usize>) -> Tensor {
        by_primitives::sum(x, axes, terms)
    }

    /// Both [`Fold::Max`] and [`Fold::ArgMax`], in any shape.
    #[track_caller]
    fn first_max(&self, x: &Tensor, axes: &[usize]) -> (Tensor, Tensor) {
        by_primitives::first_max(x, axes)
    }

    /// `x · weightᵀ + bias` over the last axis of `x`. Only the CPU gets a half weight beside `f32`.
    #[track_caller]
    fn linear(&self, x: &Tensor, weight: &Tensor, bias: Option<&Tensor>, spare: Spare) -> Tensor {
        by_primitives::linear(x, weight, bias, spare)
    }

    /// Adds `scale · leftᵀ · right` to a total that is never a half. The leading axes are summed over.
    fn add_outer(
        &self,
        total: Option<Tensor>,
        factors: [&Tensor; 2],
        scale: f64,
        spare: Spare,
    ) -> Tensor {
        by_primitives::add_outer(total, factors, scale, spare)
    }

    /// The slices of `x` at the elements of `index`, whose axes take the place of `axis`.
    #[track_caller]
    fn select_slices(&self, x: &Tensor, axis: usize, index: &Tensor) -> Tensor {
        by_primitives::select_slices(x, axis, index)
    }

    /// Adds `scale` times slice `i` of `source` to slice `index[i]`, unless that index is `skipped`.
    ///
    /// `index` is read in row-major order, and may stand for several axes of `source`.
    fn add_slices(&self, total: Tensor, at: Slices<'_>, source: &Tensor, scale: f64) -> Tensor {
        by_primitives::add_slices(total, at, source, scale)
    }

    /// The sum of floats of one shape and dtype, each times its weight, added in the order given.
    fn weighted_sum(&self, terms: &[(&Tensor, f64)]) -> Tensor {
        by_primitives::weighted_sum(terms)
    }
}

pub(crate) use by_primitives::{
    add_outer as add_outer_by_gemm, added, linear as linear_by_gemm, measures as measures_by_folds,
};

/// Where `add_slices` adds.
#[derive(Clone, Copy)]
pub struct Slices<'a> {
    /// The axis that is indexed.
    pub axis: usize,
    /// The position of each slice.
    pub index: &'a Tensor,
    /// A position that takes nothing.
    pub skipped: Option<usize>,
}
