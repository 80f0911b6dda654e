//! What happens to a gradient: order, hooks, routes, accumulation and the other sinks.

mod combined;
mod control;
mod multiloss;
mod privacy;
mod sinks;
