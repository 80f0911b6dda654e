//! Kernels that read or write by index.
