//! The public ops: each checks its arguments, calls a kernel and tags the result.

pub(crate) mod arithmetic;
mod arrange;
pub(crate) mod attention;
pub(crate) mod conv;
pub(crate) mod einsum;
pub(crate) mod elementwise;
mod fill;
pub(crate) mod index;
mod integers;
pub(crate) mod join;
pub(crate) mod likelihood;
mod marks;
pub(crate) mod matmul;
pub(crate) mod norm;
pub(crate) mod reduce;
pub(crate) mod scatter;
pub(crate) mod slice;
pub(crate) mod sparse;
mod view;
