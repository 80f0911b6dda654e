//! Training on the simulated device: the same numbers as on the CPU, and no needless wait.

mod factors;
mod results;
mod waits;
