//! A table of what a model holds.
