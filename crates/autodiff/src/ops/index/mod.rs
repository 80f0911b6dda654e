//! Rules for ops that read or write by index.
