//! Initial values for parameters.
