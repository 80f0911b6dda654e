//! The product of a sparse matrix and a dense one.

use std::sync::{Arc, Mutex, PoisonError};

use crate::backend::Slices;
use crate::copy::{filled_on, packed_as};
use crate::dtype::with_float;
use crate::ops::index::Positions;
use crate::precision::wide;
use crate::tensor::is_same_view;
use crate::{Device, Tensor, cpu};

/// The entries of a sparse matrix, sorted by row.
pub(crate) struct ByRow {
    /// Where each row's entries start, and where the last end.
    pub starts: Vec<usize>,
    pub columns: Vec<i64>,
    /// Each entry's place as it was given.
    order: Vec<usize>,
    /// The values of the last product, as they were given and sorted. Most graphs keep theirs.
    last: Mutex<Option<[Tensor; 2]>>,
}

impl ByRow {
    fn new(rows: &[i64], columns: &[i64], height: usize) -> Self {
        let mut starts = vec![0; height + 1];
        rows.iter().for_each(|&row| starts[row as usize + 1] += 1);
        (0..height).for_each(|row| starts[row + 1] += starts[row]);
        let (mut next, mut order) = (starts.clone(), vec![0; rows.len()]);
        for (at, &row) in rows.iter().enumerate() {
            order[next[row as usize]] = at;
            next[row as usize] += 1;
        }
        let columns = order.iter().map(|&at| columns[at]).collect();
        Self { starts, columns, order, last: Mutex::default() }
    }

    /// The values in the order of the rows.
    pub fn sorted(&self, entries: &Tensor) -> Tensor {
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        // Storage that this shares cannot have been written to.
        if let Some([_, sorted]) = last.as_ref().filter(|[given, _]| is_same_view(given, entries)) {
            return sorted.clone();
        }
        let given = packed_as(entries, entries.dtype().computed());
        let mut sorted = Tensor::stale(given.dtype(), given.shape());
        with_float!(given.dtype(), T => {
            let given = given.data::<T>();
            sorted.data_mut::<T>().iter_mut().zip(&self.order).for_each(|(to, &at)| *to = given[at]);
        });
        *last = Some([entries.clone(), sorted.clone()]);
        sorted
    }
}

struct Positioned {
    shape: [usize; 2],
    /// The matrix and its transpose.
    sorted: [ByRow; 2],
    /// The rows and the columns as they were given: on the host, and on each device that has asked.
    given: Mutex<Vec<[Tensor; 2]>>,
}

/// Where the entries of a sparse matrix lie. `nn::Sparse` is the public form.
#[derive(Clone)]
pub struct SparsePattern {
    positioned: Arc<Positioned>,
    /// 1 if this is the transpose, and else 0.
    side: usize,
}

impl SparsePattern {
    /// Entry `i` lies at `(rows[i], columns[i])`. For indices on a device this waits.
    #[track_caller]
    pub fn new(rows: &Tensor, columns: &Tensor, shape: [usize; 2]) -> Self {
        let (r, c) = (rows.shape(), columns.shape());
        assert!(
            r.len() == 1 && r == c,
            "Sparse: rows {r:?} and columns {c:?} are not both [entries]"
        );
        let given = [rows, columns].map(|index| index.unmarked().to(Device::Cpu));
        for (noun, index, limit) in [("row", &given[0], shape[0]), ("column", &given[1], shape[1])]
        {
            Positions { op: "Sparse", noun, x: index, index }.expect_below(limit, None);
        }
        let [rows, columns] = given.each_ref().map(Tensor::to_vec::<i64>);
        let sorted = [ByRow::new(&rows, &columns, shape[0]), ByRow::new(&columns, &rows, shape[1])];
        Self {
            positioned: Arc::new(Positioned { shape, sorted, given: vec![given].into() }),
            side: 0,
        }
    }

    /// The rows and the columns.
    pub fn shape(&self) -> [usize; 2] {
        [self.side, 1 - self.side].map(|side| self.positioned.shape[side])
    }

    /// The number of entries.
    pub fn entries(&self) -> usize {
        self.positioned.sorted[0].order.len()
    }

    /// That of the transpose, with the entries in the same order.
    #[must_use]
    pub fn transposed(&self) -> Self {
        Self { positioned: self.positioned.clone(), side: 1 - self.side }
    }

    /// Each entry's row and column.
    pub fn indices(&self, device: Device) -> [Tensor; 2] {
        let mut given = self.positioned.given.lock().unwrap_or_else(PoisonError::into_inner);
        let at = given.iter().position(|[rows, _]| rows.device() == device).unwrap_or_else(|| {
            let moved = given[0].each_ref().map(|index| index.to(device));
            given.push(moved);
            given.len() - 1
        });
        [self.side, 1 - self.side].map(|side| given[at][side].clone())
    }
}

impl Tensor {
    /// The op behind `nn::Sparse::matmul`, which documents it.
    #[doc(hidden)]
    #[track_caller]
    pub fn sparse_product(&self, pattern: &SparsePattern, entries: &Tensor) -> Tensor {
        const OP: &str = "Sparse::matmul";
        self.expect_float(OP);
        self.expect_alike(OP, entries);
        let (sparse @ [height, inner], dense) = (pattern.shape(), self.shape());
        assert!(
            matches!(dense, [rows, _] if *rows == inner),
            "{OP}: shapes {sparse:?} and {dense:?} do not fit"
        );
        let (count, given) = (pattern.entries(), entries.shape());
        assert!(given == [count], "{OP}: {count} entries cannot take values of shape {given:?}");
        let product = if self.is_on_host() {
            cpu::index::sparse_product(&pattern.positioned.sorted[pattern.side], entries, self)
        } else {
            let [rows, columns] = pattern.indices(self.device());
            let read = self.backend().select_slices(&wide(self), 0, &columns);
            let terms = read * wide(entries).unsqueeze(1);
            let zeros = filled_on(self.device(), &[height, dense[1]], 0.0, terms.dtype());
            self.backend().add_slices(
                zeros,
                Slices { axis: 0, index: &rows, skipped: None },
                &terms,
                1.0,
            )
        };
        product.derived_from(&[self, entries])
    }
}
