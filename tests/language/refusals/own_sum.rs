#![allow(unused)]
use gradwright::prelude::*;

struct Halved(Tensor);

impl From<Tensor> for Halved {
    fn from(value: Tensor) -> Self {
        Self(value)
    }
}

impl<'a> std::iter::Sum<&'a Tensor> for Halved {
    fn sum<I: Iterator<Item = &'a Tensor>>(terms: I) -> Self {
        Self(terms.sum::<Tensor>() / 2.0)
    }
}

#[graph]
fn f(terms: &[Tensor]) -> Tensor {
    terms.iter().sum::<Halved>().0
}

fn main() {}
