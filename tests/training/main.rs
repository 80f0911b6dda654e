//! Optimizers, checkpoints, data files and the `train` example.
