//! The rule for a sparse matrix times a dense one.

use gradwright_macros::graph;
use gradwright_tensor::internal::SparsePattern;

use super::kernels::Kernels;
use super::*;

/// For each entry, the inner product of its row of `grad` and its column's row of `dense`.
#[graph]
fn at_entries(grad: &Tensor, dense: &Tensor, pattern: &SparsePattern) -> Tensor {
    let [rows, columns] = pattern.indices(grad.device());
    grad.index_select(0, &rows).times_slopes(&dense.index_select(0, &columns)).sum(1)
}

#[twins]
impl Twins<'_> {
    /// The dense side gets the transpose times the gradient, and each entry an inner product.
    pub fn sparse_product(self, pattern: &SparsePattern, entries: &Tensor) -> (Tensor, Op) {
        let (y, pattern) = (self.0.sparse_product(pattern, entries), pattern.clone());
        let (kept_entries, kept_dense) = (kept_for(self.0, entries), kept_for(entries, self.0));
        let columns = SampleRule::Axis(&|input, axis| ((input, axis) == (0, 1)).then_some(1));
        record("sparse_product", inputs![self, entries], y, columns, move |to, [dense, entries]| {
            if let Some(values) = &kept_entries {
                to.give(dense, rule!(|grad| grad.sparse_product(&pattern.transposed(), values)));
            }
            if let Some(values) = &kept_dense {
                to.give(entries, rule!(|grad| at_entries(grad, values, &pattern)));
            }
        })
    }
}
