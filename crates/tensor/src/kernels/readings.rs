//! Numbers that the host needs from many tensors, fetched with one wait.

use std::collections::BTreeMap;

use crate::backend::{Fold, Gemm, Spare};
use crate::expr::{Scalar, fold};
use crate::precision::wide;
use crate::shape::Dims;
use crate::{DType, Device, Tensor, copy, cpu};

/// One number for a whole float tensor. It is taken in `f64`, so `f32` squares never overflow.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Measure {
    /// The squared L2 norm.
    Squares,
    /// The L1 norm.
    Magnitudes,
    /// The largest magnitude, or NaN if there is one.
    Largest,
}

impl Measure {
    /// This measure of `x`. For a device this waits; [`Readings`] takes many with one wait.
    pub fn of(self, x: &Tensor) -> f64 {
        match self {
            _ if x.numel() == 0 => 0.0,
            _ if !x.is_on_host() => self.on_device(x).item(),
            _ if x.dtype().is_half() => self.of(&wide(x)),
            Self::Squares => cpu::update::sum_of_squares(x),
            Self::Magnitudes => cpu::update::sum_of_abs(x),
            Self::Largest => cpu::update::max_abs(x),
        }
    }

    /// The same as an `f64` of rank 0 beside `x`, which has elements.
    pub(crate) fn on_device(self, x: &Tensor) -> Tensor {
        self.of_each(x, 0)
    }

    /// The same for each position on the first `kept` axes of `x`, in their shape.
    pub fn of_each(self, x: &Tensor, kept: usize) -> Tensor {
        let how = if self == Self::Largest { Fold::Max } else { Fold::Sum };
        let axes: Dims = (kept..x.rank()).collect();
        let term = |x: crate::expr::Symbol| if self == Self::Squares { x * x } else { x.abs() };
        fold(how, x, &axes, [DType::F64; 2], term).reshaped(&x.shape()[..kept])
    }
}

/// A list of numbers, of which some may still be on devices.
#[derive(Debug, Default)]
pub struct Readings {
    values: Vec<f64>,
    /// For each device, flat tensors and where their values belong.
    unread: BTreeMap<Device, Vec<(usize, Tensor)>>,
}

impl Readings {
    /// Where the next number will be.
    pub fn position(&self) -> usize {
        self.values.len()
    }

    /// Adds numbers that are known.
    pub fn extend(&mut self, values: impl IntoIterator<Item = f64>) {
        self.values.extend(values);
    }

    /// Adds the elements of `x` in row-major order.
    pub fn push(&mut self, x: &Tensor) {
        if x.is_on_host() {
            return self.extend(x.unmarked().to_vec());
        }
        let flat = x.reshaped(&[x.numel()]);
        self.unread.entry(x.device()).or_default().push((self.values.len(), flat));
        self.extend(std::iter::repeat_n(f64::NAN, x.numel()));
    }

    /// Adds one measure of `x`.
    pub fn push_measure(&mut self, measure: Measure, x: &Tensor) {
        match x.is_on_host() || x.numel() == 0 {
            true => self.values.push(measure.of(x)),
            false => self.push(&measure.on_device(x)),
        }
    }

    /// Adds one measure of each tensor. A device takes many in one launch.
    pub fn push_measures(&mut self, measure: Measure, all: &[&Tensor]) {
        match on_one_device(measure, all) {
            Some(measures) => self.push(&measures),
            None => all.iter().for_each(|x| self.push_measure(measure, x)),
        }
    }

    /// Adds the inner product of each pair of float tensors of one shape, as a row-major square.
    pub fn push_gram(&mut self, tensors: &[&Tensor]) {
        if tensors.iter().all(|x| x.is_on_host()) {
            return self.extend(cpu::gram::gram(tensors));
        }
        let length = tensors[0].numel();
        let rows: Vec<Tensor> = tensors.iter().map(|x| x.reshaped(&[1, length])).collect();
        let rows =
            copy::cat(&rows.iter().collect::<Vec<_>>(), 0, &[rows.len(), length], DType::F64);
        let factors = [&rows, &rows.view(rows.layout.permuted(&[1, 0]))];
        let product =
            Gemm { factors, scale: 1.0, bias: None, spare: Spare::Neither, dtype: DType::F64 };
        self.push(&rows.backend().gemm(None, product));
    }

    /// All the numbers, in the order in which they were added.
    #[track_caller]
    pub fn read(mut self) -> Vec<f64> {
        for unread in self.unread.into_values() {
            let parts: Vec<&Tensor> = unread.iter().map(|(_, part)| part).collect();
            let length = parts.iter().map(|part| part.numel()).sum();
            let mut read = copy::cat(&parts, 0, &[length], DType::F64).to_vec().into_iter();
            for (start, part) in &unread {
                let places = self.values[*start..][..part.numel()].iter_mut();
                places.zip(&mut read).for_each(|(place, value)| *place = value);
            }
        }
        self.values
    }
}

/// One measure of each tensor, with one wait for all.
#[track_caller]
pub fn measure_each<'a>(measure: Measure, all: impl IntoIterator<Item = &'a Tensor>) -> Vec<f64> {
    let all: Vec<&Tensor> = all.into_iter().collect();
    if let Some(measures) = on_one_device(measure, &all) {
        return measures.to_vec();
    }
    let mut readings = Readings::default();
    all.into_iter().for_each(|x| readings.push_measure(measure, x));
    readings.read()
}

#[track_caller]
fn on_one_device(measure: Measure, all: &[&Tensor]) -> Option<Tensor> {
    let device = all.first()?.device();
    let are_there = device != Device::Cpu && all.iter().all(|x| x.device() == device);
    are_there.then(|| device.backend().measures(measure, all))
}

/// The L2 norm of all these tensors as an `f64` of rank 0, if they are all on one device.
pub fn norm_on_device<'a>(all: impl Iterator<Item = &'a Tensor>) -> Option<Tensor> {
    Some(on_one_device(Measure::Squares, &all.collect::<Vec<_>>())?.sum(0).sqrt())
}
