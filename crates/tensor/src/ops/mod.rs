//! The public ops: each checks its arguments, calls a kernel and tags the result.

pub(crate) mod arithmetic;
mod arrange;
pub(crate) mod attention;
pub(crate) mod conv;
pub(crate) mod elementwise;
pub(crate) mod index;
pub(crate) mod join;
mod marks;
pub(crate) mod matmul;
pub(crate) mod norm;
pub(crate) mod reduce;
pub(crate) mod sparse;
mod view;
