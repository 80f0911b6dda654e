//! A gradient inside a sink, which may stay as two thin factors, or a few rows, until somebody reads it.
//!
//! The losses of a Jacobian share a linear layer's input. So their Gramian and their weighted sum
//! follow from the factors, and aggregating K losses takes one large product instead of K.

use std::ops::Range;
use std::sync::OnceLock;

use gradwright_tensor::Tensor;
use gradwright_tensor::internal::{
    Measure, Spare, add_outer, gram_of_outers, is_same_view, weighted_sum, wide,
};

use super::as_gradient;
use super::rows::Rows;
use crate::runtime::factored::{Factored, Form};

/// A weighted sum of factors with such a squared norm has lost nothing to the limits of `f32`.
const SAFE_SUM: Range<f64> = 1e-40..1e40;
/// A common factor with a larger squared norm could magnify a row that the sum flushed to zero.
const LARGEST_COMMON: f64 = 1e14;

#[derive(Clone, Debug)]
pub(super) enum Held {
    Whole(Tensor),
    Deferred(Box<Outer>),
    Rows(Box<Rows>),
}

/// `scale · factors[0]ᵀ · factors[1]`. A read keeps the factors, so it changes no later rounding.
#[derive(Clone, Debug)]
pub(super) struct Outer {
    factors: [Tensor; 2],
    scale: f64,
    product: OnceLock<Tensor>,
}

fn product(left: &Tensor, right: &Tensor, scale: f64) -> Tensor {
    let mut total = None;
    add_outer(&mut total, [left, right], scale, Spare::Neither);
    as_gradient(total.expect("just added"))
}

impl Held {
    /// `scale` times the gradient, left as factors if they are smaller than their product.
    pub fn deferring(grad: Factored, scale: f64) -> Self {
        let is_thin = grad.factor_size() <= grad.shape.iter().product();
        match grad.form {
            Form::Outer { input, spare: Spare::Neither } if is_thin => {
                let (factors, product) = ([grad.grad, input], OnceLock::new());
                Self::Deferred(Box::new(Outer { factors, scale, product }))
            }
            _ => Self::sum(None, grad, scale),
        }
    }

    /// `earlier` plus `scale` times the gradient.
    #[inline]
    pub fn sum(earlier: Option<Self>, grad: Factored, scale: f64) -> Self {
        let rows = match &earlier {
            _ if !matches!(grad.form, Form::Product { .. }) => None,
            None => Rows::sum(None, &grad, scale),
            Some(Self::Rows(earlier)) => Rows::sum(Some(earlier), &grad, scale),
            Some(_) => None,
        };
        if let Some(rows) = rows {
            return Self::Rows(Box::new(rows));
        }
        let mut total = earlier.map(Self::into_tensor);
        grad.add_to(&mut total, scale);
        Self::Whole(as_gradient(total.expect("just added")))
    }

    pub fn tensor(&self) -> &Tensor {
        match self {
            Self::Whole(grad) => grad,
            Self::Rows(rows) => rows.tensor(),
            Self::Deferred(outer) => {
                let Outer { factors: [left, right], scale, .. } = &**outer;
                outer.product.get_or_init(|| product(left, right, *scale))
            }
        }
    }

    pub fn tensor_mut(&mut self) -> &mut Tensor {
        match self {
            Self::Whole(grad) => grad,
            _ => {
                *self = Self::Whole(self.tensor().clone());
                self.tensor_mut()
            }
        }
    }

    #[inline]
    pub fn into_tensor(self) -> Tensor {
        match self {
            Self::Whole(grad) => grad,
            _ => self.tensor().clone(),
        }
    }

    /// A tensor with every element that may not be 0.
    #[inline]
    pub fn elements(&self) -> &Tensor {
        if let Self::Rows(rows) = self { &rows.values } else { self.tensor() }
    }

    /// The same, for an edit that would leave a 0 as it is.
    pub fn elements_mut(&mut self) -> &mut Tensor {
        if let Self::Rows(rows) = self { rows.values_mut() } else { self.tensor_mut() }
    }
}

/// Several deferred gradients that have one factor in common.
pub(super) struct Family<'a> {
    outers: Vec<&'a Outer>,
    /// Which of the two factors it is.
    common: usize,
}

impl<'a> Family<'a> {
    pub fn of(grads: &[&'a Held]) -> Option<Self> {
        let outers = grads.iter().map(|grad| match grad {
            Held::Deferred(outer) => Some(&**outer),
            _ => None,
        });
        let outers: Vec<&Outer> = outers.collect::<Option<_>>().filter(|_| grads.len() > 1)?;
        let common = (0..2).find(|&side| {
            outers.iter().all(|outer| is_same_view(&outer.factors[side], &outers[0].factors[side]))
        })?;
        Some(Self { outers, common })
    }

    fn own_factors(&self) -> impl Iterator<Item = &'a Tensor> {
        self.outers.iter().map(|outer| &outer.factors[1 - self.common])
    }

    /// The inner product of each pair, unless the factors would give it less exactly.
    pub fn gram(&self) -> Option<Vec<f64>> {
        let own: Vec<&Tensor> = self.own_factors().collect();
        let mut products = gram_of_outers(&own, &self.outers[0].factors[self.common])?;
        for (at, product) in products.iter_mut().enumerate() {
            *product *= self.outers[at / own.len()].scale * self.outers[at % own.len()].scale;
        }
        Some(products)
    }

    /// The sum with one weight for each, unless the factors would give it less exactly.
    pub fn weighted_sum(&self, weights: impl Iterator<Item = f64>) -> Option<Tensor> {
        let weights = weights.zip(&self.outers).map(|(weight, outer)| weight * outer.scale);
        let sum = weighted_sum(&self.own_factors().zip(weights).collect::<Vec<_>>());
        // Beside a bf16 factor the sum would be rounded, and so differ from that of the rows.
        let (common, mut factors) = (wide(&self.outers[0].factors[self.common]), [&sum; 2]);
        factors[self.common] = &common;
        let is_safe = SAFE_SUM.contains(&Measure::Squares.of(&sum))
            && Measure::Squares.of(factors[self.common]) < LARGEST_COMMON;
        is_safe.then(|| product(factors[0], factors[1], 1.0))
    }
}
