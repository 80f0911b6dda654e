//! The CPU back end. Arguments are already checked, and results are untagged.

mod attention;
mod backend;
mod conv;
mod copy;
pub(crate) mod elementwise;
pub(crate) mod finite;
mod fused;
pub(crate) mod gram;
pub(crate) mod hash;
pub(crate) mod index;
mod matmul;
mod norm;
pub(crate) mod pages;
mod philox;
mod real;
mod reduce;
mod simd;
mod strided;
pub(crate) mod threads;
pub(crate) mod update;
mod weighted_sum;

pub(crate) use backend::Cpu;
