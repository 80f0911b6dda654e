//! Data-parallel scenarios. Each runs on threads and, with the `mpi` feature, under `mpirun` too.

mod collectives;
mod combinations;
mod device_checks;
mod devices;
mod equivalence;
mod failures;
mod halves;
mod harness;
mod hooks;
#[cfg(feature = "mpi")]
mod hosts;
mod launch;
mod models;
#[cfg(feature = "cuda")]
mod nccl;
mod reduction;
mod replicas;
mod sharding;
#[cfg(any(feature = "cuda", feature = "mpi"))]
mod train;
