//! A table that is 0 but for a few rows, and is written out only if something needs it whole.
//!
//! An optimizer makes each block of such a gradient in the cache, and so spares two passes over memory.

use super::put_rows;
use crate::copy::{filled, packed_as};
use crate::cpu::reduce::rows::values;
use crate::dtype::Raw;
use crate::shape::Dims;
use crate::storage::Recipe;
use crate::{DType, Tensor};

/// Both tensors are row-major.
#[derive(Clone)]
pub(crate) struct Spaced {
    /// In rising order.
    numbers: Tensor,
    rows: Tensor,
    shape: Dims,
}

impl Spaced {
    /// Zeros of `shape`, with row `i` of `rows` at `numbers[i]`. Those rise.
    pub fn among_zeros(shape: &[usize], numbers: &Tensor, rows: &Tensor) -> Tensor {
        let (numbers, rows) = (packed_as(numbers, DType::I64), packed_as(rows, rows.dtype()));
        let dtype = rows.dtype();
        Recipe::Spaced(Self { numbers, rows, shape: Dims::from_slice(shape) })
            .deferred(dtype, shape)
    }

    /// What `x` is, if it is all of such a table, in order, and nothing has read it.
    pub fn of(x: &Tensor) -> Option<Self> {
        let Recipe::Spaced(spaced) = x.storage.recipe()? else { return None };
        (x.layout.is_row_major() && x.layout.shape == spaced.shape).then_some(spaced)
    }

    pub fn write_out(&self) -> Tensor {
        let mut whole = filled(&self.shape, 0.0, self.rows.dtype());
        put_rows(&mut whole, &self.numbers, &self.rows);
        whole
    }

    /// Fills `out` with the elements from `start` on.
    pub fn write<T: Raw>(&self, start: usize, out: &mut [T]) {
        let (numbers, rows) = (values::<i64>(&self.numbers), values::<T>(&self.rows));
        let (width, end) = (self.shape[1..].iter().product::<usize>(), start + out.len());
        let [first, last] = [start / width, end.div_ceil(width)]
            .map(|row| numbers.partition_point(|&number| (number as usize) < row));
        bytemuck::fill_zeroes(out);
        for at in first..last {
            let place = numbers[at] as usize * width;
            let (from, to) = (place.max(start), end.min(place + width));
            out[from - start..to - start]
                .copy_from_slice(&rows[at * width + from - place..][..to - from]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cpu::update::apply;

    #[test]
    fn an_update_sees_each_row_in_its_place_without_writing_the_table() {
        // Rows that share a block, straddle two, and span several.
        for (count, width) in [(9000, 1), (3000, 7), (40, 4096), (30, 9001)] {
            let numbers: Vec<i64> =
                (0..count).filter(|at| at % 13 < 2 || *at == count - 1).collect();
            let rows = Tensor::randn([numbers.len(), width]);
            let mut expected = vec![1.0; count as usize * width];
            for (&number, row) in numbers.iter().zip(rows.to_vec::<f32>().chunks(width)) {
                let sums = expected[number as usize * width..].iter_mut();
                sums.zip(row).for_each(|(sum, term)| *sum += term);
            }
            let (shape, length) = ([count as usize, width], numbers.len());
            let table = Spaced::among_zeros(&shape, &Tensor::from_vec(numbers, [length]), &rows);
            let mut target = Tensor::ones(shape);
            apply::<f32, 1>([&mut target], &table, |[old], term| [old + term]);
            assert!(Spaced::of(&table).is_some());
            assert_eq!(target.to_vec::<f32>(), expected);
            assert_eq!((table + 1.0).to_vec::<f32>(), expected);
        }
    }
}
