//! Data-parallel training: one program on several threads, or on several machines under `mpirun`.
//!
//! [`Launch`] runs a closure on every rank and gives it a [`World`]. [`Across::across`] joins a
//! model's gradients to that world, and [`Sharded`] divides an optimizer's state over it.
//! [`World::shard_parameters`] and [`Mixture`] divide the model itself.
//!
//! # Invariants
//! - This crate knows no particular layer.
//! - Collectives match by call order, so each one first compares a description of itself with the
//!   other ranks'. A mismatch is an [`Error`], never a wrong sum.
//! - Every rank receives the same bits, so replicas that start equal stay equal. Each reduction
//!   checks that they have.
//! - The first failure ends the world: every later collective, on every rank, fails too. A thread
//!   beside the rank ends the job if an MPI process goes silent, or NCCL does not finish.
//! - Ranks with a card each send their tensors by NCCL, and all others through the host. A result is
//!   on the device of this rank's input or parameter, and waits never grow with a call's tensors.
//! - Buckets leave in one order, which depends only on the model's declaration and the bucket size.
//! - A parameter that one rank holds is a placeholder on the others, and reading that panics.

extern crate gradwright_autodiff as gradwright;

mod batch_norm;
mod blocks;
mod collectives;
mod error;
mod exchange;
mod gather;
mod homes;
mod launch;
mod launcher;
mod listing;
mod mixture;
mod reduction;
mod replicas;
mod saving;
mod sharded;
mod traffic;
mod transport;
mod world;

pub use blocks::gathered;
pub use collectives::ReduceOp;
pub use error::Error;
pub use exchange::all_to_all;
pub use gather::all_gather;
pub use launch::Launch;
pub use mixture::Mixture;
pub use reduction::{Across, Bucket, Distributed, Reduced, Syncing, bf16_compressed};
pub use sharded::Sharded;
pub use world::World;
