//! The gradient of a table of which only a few rows were read.

use std::sync::OnceLock;

use gradwright_tensor::internal::{Dims, Slices, add_slices, put_rows, rows_among_zeros};
use gradwright_tensor::{Device, Tensor, with_device};

use super::as_gradient;
use crate::runtime::factored::{Factored, Form};

/// Rows are held apart while the table has this many times more.
const LEAST_SPARSITY: usize = 4;

/// A gradient that is 0 but for some rows. Those have the bits that the whole would have.
#[derive(Clone, Debug)]
pub struct Rows {
    /// In rising order.
    numbers: Vec<i64>,
    /// One row for each number.
    pub values: Tensor,
    shape: Dims,
    whole: OnceLock<Tensor>,
}

fn index_of(numbers: Vec<i64>) -> Tensor {
    let shape = [numbers.len()];
    with_device(Device::Cpu, || Tensor::from_vec(numbers, shape))
}

impl Rows {
    /// `earlier` plus `scale` times the gradient, if that is a lookup on the host and few rows result.
    pub(super) fn sum(earlier: Option<&Self>, grad: &Factored, scale: f64) -> Option<Self> {
        let Form::Product { input: index, product } = &grad.form else { return None };
        let (skipped, held) =
            (product.as_row_lookup()?, earlier.map_or(&[][..], |old| &old.numbers));
        let is_on_host = [&grad.grad, index].iter().all(|x| x.device() == Device::Cpu);
        if !is_on_host || (index.numel() + held.len()) * LEAST_SPARSITY > grad.shape[0] {
            return None;
        }
        // Sorted with its place, each row then learns where it goes in one pass.
        let read = index.unmarked().to_vec::<i64>();
        let mut all: Vec<(i64, usize)> = held.iter().copied().chain(read).zip(0..).collect();
        all.sort_unstable_by_key(|&(number, _)| number);
        let (mut numbers, mut places) = (Vec::with_capacity(all.len()), vec![0; all.len()]);
        for (number, at) in all {
            numbers.extend((numbers.last() != Some(&number)).then_some(number));
            places[at] = numbers.len() as i64 - 1;
        }
        let (index, mut shape) = (&index_of(places.split_off(held.len())), grad.shape.clone());
        shape[0] = numbers.len();
        let mut values = earlier.map(|earlier| {
            let mut values = earlier.values.new_zeros(&shape);
            put_rows(&mut values, &index_of(places), &earlier.values);
            values
        });
        let skipped = skipped.and_then(|row| numbers.binary_search(&(row as i64)).ok());
        add_slices(&mut values, &shape, Slices { axis: 0, index, skipped }, &grad.grad, scale);
        let (values, whole) = (as_gradient(values.expect("just added")), OnceLock::new());
        Some(Self { numbers, values, shape: grad.shape.clone(), whole })
    }

    /// The rows' numbers.
    pub fn index(&self) -> Tensor {
        index_of(self.numbers.clone())
    }

    pub(super) fn values_mut(&mut self) -> &mut Tensor {
        self.whole.take();
        &mut self.values
    }

    /// The whole gradient.
    pub fn tensor(&self) -> &Tensor {
        self.whole
            .get_or_init(|| as_gradient(rows_among_zeros(&self.shape, &self.index(), &self.values)))
    }
}
