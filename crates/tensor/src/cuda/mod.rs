//! NVIDIA GPUs as a back end: products by cuBLAS, convolutions by cuDNN if it is there, and our own kernels through NVRTC.
//!
//! # Invariants
//! - Nothing is loaded before a program first names a card.
//! - Each card computes on one stream. So memory that the host has freed may be given out again at
//!   once, and an unshared tensor may be written in place, though the card has not caught up. Only
//!   `transfer` knows of the stream for large uploads.
//! - No kernel adds with atomics, and how a sum is cut depends only on sizes. So the same program
//!   gives the same bits.

mod backend;
mod blas;
mod card;
mod compiler;
mod conv;
pub(crate) mod cudnn;
mod formula;
mod fused;
mod index;
mod kernel;
mod libraries;
mod many;
mod map;
mod memory;
pub mod nccl;
mod order;
mod product;
mod reduce;
mod transfer;
mod walk;

pub(crate) use self::backend::Cuda;
