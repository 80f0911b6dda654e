//! Data-parallel scenarios, on every transport.
