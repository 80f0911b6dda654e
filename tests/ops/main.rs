//! Ops and layers: gradient checks, kernels against plain loops, and misuse.

mod derivatives;
mod devices;
mod elementwise;
mod every_op;
mod extremes;
mod halves;
mod indexing;
mod interpolate;
mod layers;
mod products;
mod reductions;
