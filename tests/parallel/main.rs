//! Data-parallel scenarios. Each runs on threads and, with the `mpi` feature, under `mpirun` too.

mod batch_norm;
mod collectives;
mod combinations;
mod device_checks;
mod devices;
mod equivalence;
mod experts;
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
mod offload;
mod reduction;
mod replicas;
mod scale;
mod sharded_checkpoints;
mod sharded_parameters;
mod sharding;
mod stack;
#[cfg(any(feature = "cuda", feature = "mpi"))]
mod train;
