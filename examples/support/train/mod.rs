//! The `train` example, as a library so that tests can run it.
