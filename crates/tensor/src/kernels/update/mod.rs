//! The formula of each optimizer. The tensors of one call have one shape, device and float dtype.

mod adagrad;
mod lamb_stages;
mod precision;
mod rules;

pub use adagrad::AdagradStep;
pub use lamb_stages::trust_ratios;
pub use rules::{AdamStep, Averaging, LambStep, RmsPropStep, SgdStep, Target};
