//! The twin and the rule of every op.
//!
//! The twin of `Tensor::name` is `Twins::__graph_name`. It takes the same arguments, calls the plain
//! op, and records the result with its rule. A free function's twin is `name::__graph`, on an empty
//! enum of the same name, so that one `use` imports both.
#![allow(missing_docs)]

pub(crate) mod arithmetic;
mod arrange;
pub(crate) mod attention;
mod control;
pub(crate) mod conv;
pub(crate) mod elementwise;
pub(crate) mod index;
pub(crate) mod join;
mod matmul;
mod mse;
pub(crate) mod norm;
mod reduce;
mod split;
mod view;

use gradwright_tensor::Tensor;

/// A tensor as the receiver of a twin.
#[derive(Clone, Copy)]
pub struct Twins<'a>(pub(crate) &'a Tensor);

/// `value`, if `input` will take a gradient. A rule should keep nothing that it will not read.
fn kept_for(input: &Tensor, value: &Tensor) -> Option<Tensor> {
    use gradwright_tensor::internal::{Origin, ParamTag, tag};
    match tag(input).origin {
        Origin::Constant | Origin::Param(ParamTag { frozen: true, .. }) => None,
        _ => Some(value.clone()),
    }
}
