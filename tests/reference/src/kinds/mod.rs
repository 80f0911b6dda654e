//! How each kind of case is computed. A family returns `None` for a kind that is not its own.

mod aggregators;
mod indexing;
mod layers;
mod losses;
mod models;
mod ops;
mod optim;
mod sequences;

use crate::case::Case;
use crate::results::Results;

/// Computes a case, or returns `None` if its kind is unknown.
pub fn run(case: &Case) -> Option<Results> {
    let families = [ops::run, layers::run, losses::run, optim::run, aggregators::run, models::run];
    families.into_iter().chain([indexing::run, sequences::run]).find_map(|family| family(case))
}
