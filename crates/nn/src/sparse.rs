//! A sparse matrix, such as a graph's adjacency.

use std::fmt;

use gradwright::__internal::tensor::SparsePattern;
use gradwright::{Tensor, graph};

/// Where a sparse matrix has entries. Their values come with each product, so they may be constants,
/// parameters or activations. Making one sorts the entries, so keep it for as long as they stay put.
///
/// ```
/// # use gradwright_autodiff::*;
/// # use gradwright_nn::*;
/// let [to, from] = [vec![0, 0, 1], vec![1, 2, 0]].map(|nodes| Tensor::from_vec(nodes, [3]));
/// let (edges, weights) = (Sparse::new(&to, &from, [3, 3]), Tensor::from_vec(vec![0.5f32, 0.5, 1.0], [3]));
/// let features = Tensor::from_vec(vec![1.0f32, 10.0, 100.0], [3, 1]);
/// assert_eq!(edges.matmul(&weights, &features).to_vec::<f32>(), [55.0, 1.0, 0.0]);
/// ```
#[derive(Clone)]
pub struct Sparse(SparsePattern);

impl Sparse {
    /// Entry `i` lies in row `rows[i]` and column `columns[i]`, both `I64`. They may come in any
    /// order, and entries in one place add up.
    #[track_caller]
    pub fn new(rows: &Tensor, columns: &Tensor, shape: [usize; 2]) -> Self {
        Self(SparsePattern::new(rows, columns, shape))
    }

    /// The numbers of rows and of columns.
    pub fn shape(&self) -> [usize; 2] {
        self.0.shape()
    }

    /// The transpose, whose entries take their values in the same order. Nothing is copied.
    #[must_use]
    pub fn transposed(&self) -> Self {
        Self(self.0.transposed())
    }
}

#[graph]
impl Sparse {
    /// The matrix with these `values[entries]`, times `dense[columns, width]`.
    #[track_caller]
    pub fn matmul(&self, values: &Tensor, dense: &Tensor) -> Tensor {
        dense.sparse_product(&self.0, values)
    }
}

impl fmt::Debug for Sparse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Sparse({:?}, {} entries)", self.shape(), self.0.entries())
    }
}
