//! Square matrices with one row for each loss.

use std::ops::{Index, IndexMut};

use gradwright_autodiff::Tensor;

/// A pivot is never taken to be smaller than this part of its diagonal entry.
const LEAST_PIVOT: f64 = 1e-14;

#[derive(Clone, Debug)]
pub(crate) struct Matrix {
    size: usize,
    entries: Vec<f64>,
}

pub(crate) fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

impl Matrix {
    pub fn new(size: usize, entry: impl Fn(usize, usize) -> f64) -> Self {
        Self { size, entries: (0..size * size).map(|at| entry(at / size, at % size)).collect() }
    }

    pub fn from_tensor(square: &Tensor) -> Self {
        Self { size: square.size(0), entries: square.to_vec() }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn row(&self, i: usize) -> &[f64] {
        &self.entries[i * self.size..][..self.size]
    }

    pub fn times(&self, x: &[f64]) -> Vec<f64> {
        (0..self.size).map(|i| dot(self.row(i), x)).collect()
    }

    /// `√(xᵀAx)`. For a Gramian, that is the norm of the gradients' sum with weights `x`.
    pub fn norm_of(&self, x: &[f64]) -> f64 {
        dot(x, &self.times(x)).max(0.0).sqrt()
    }

    /// Solves `Ax = b` by Cholesky's method, for a symmetric `A` with a positive diagonal. Where `A`
    /// is singular, `x` goes far along its null space.
    pub fn solve(mut self, mut b: Vec<f64>) -> Vec<f64> {
        for i in 0..self.size {
            for j in 0..=i {
                let rest = self[(i, j)] - dot(&self.row(i)[..j], &self.row(j)[..j]);
                self[(i, j)] = if i == j {
                    rest.max(LEAST_PIVOT * self[(i, i)]).sqrt()
                } else {
                    rest / self[(j, j)]
                };
            }
            b[i] = (b[i] - dot(&self.row(i)[..i], &b[..i])) / self[(i, i)];
        }
        for i in (0..self.size).rev() {
            let later: f64 = (i + 1..self.size).map(|j| self[(j, i)] * b[j]).sum();
            b[i] = (b[i] - later) / self[(i, i)];
        }
        b
    }
}

impl Index<(usize, usize)> for Matrix {
    type Output = f64;

    fn index(&self, (i, j): (usize, usize)) -> &f64 {
        &self.entries[i * self.size + j]
    }
}

impl IndexMut<(usize, usize)> for Matrix {
    fn index_mut(&mut self, (i, j): (usize, usize)) -> &mut f64 {
        &mut self.entries[i * self.size + j]
    }
}
