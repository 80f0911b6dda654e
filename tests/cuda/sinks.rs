//! Jacobians and per-sample gradients from factors.

#[path = "../gradients/devices/factors.rs"]
mod factors;

use crate::harness::{CARD, card_alone};

#[test]
fn a_jacobian_keeps_its_factors() {
    let _alone = card_alone();
    factors::check_jacobians(CARD);
}

#[test]
fn no_launch_is_for_one_sample() {
    let _alone = card_alone();
    factors::check_samples(CARD);
}
