//! The twin and the rule of every op that is no entry in `definitions`.
//!
//! The twin of `Tensor::name` is the method `name` in a `#[twins]` block. It takes the same arguments,
//! calls the plain op, and records the result with its rule. A free function's twin is
//! `name::__graph`, on an empty enum of the same name, so that one `use` imports both.
#![allow(missing_docs)]

pub(crate) mod arithmetic;
mod arrange;
mod attention;
mod control;
mod conv;
pub(crate) mod defining;
#[allow(dead_code, reason = "only the twins are called")]
mod definitions {
    include!(env!("GRADWRIGHT_DEFINITIONS"));
}
pub(crate) mod einsum;
pub(crate) mod elementwise;
mod fused;
pub(crate) mod fusion;
mod index;
pub(crate) mod join;
pub(crate) mod kernels;
mod likelihood;
mod loss_head;
mod matmul;
mod norm;
mod reduce;
mod sparse;
mod split;
mod view;

use gradwright_macros::{rule, twins};
use gradwright_tensor::Tensor;
use gradwright_tensor::internal::{Dims, Origin, ParamTag, resolve_axis, tag};

use crate::recording::argument::{Argument, MayBeTensor};
use crate::recording::samples::SampleRule;
use crate::runtime::op::{Op, record, record_cut};
use crate::runtime::rule::SAME;

/// A tensor as the receiver of a twin.
#[derive(Clone, Copy)]
pub struct Twins<'a>(pub(crate) &'a Tensor);

impl MayBeTensor for Twins<'_> {
    fn tensor(&self) -> Option<&Tensor> {
        Some(self.0)
    }
}

fn takes_gradient(input: &Tensor) -> bool {
    !matches!(tag(input).origin, Origin::Constant | Origin::Param(ParamTag { frozen: true, .. }))
}

/// `value`, if `input` will take a gradient. A rule should keep nothing that it will not read.
fn kept_for(input: &Tensor, value: &Tensor) -> Option<Tensor> {
    takes_gradient(input).then(|| value.clone())
}

/// Where the samples go in an op that mixes positions along one axis only.
fn beside(axis: usize) -> impl Fn(usize, usize) -> Option<usize> {
    move |_, other| (other != axis).then_some(other)
}
