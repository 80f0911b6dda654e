//! The aggregators. Below, `gᵢ` is the gradient of loss `i`, and `G` their Gramian.

pub(crate) mod aligned_mtl;
pub(crate) mod cagrad;
pub(crate) mod imtl_g;
pub(crate) mod linear;
pub(crate) mod mgda;
pub(crate) mod nash_mtl;
pub(crate) mod pcgrad;
pub(crate) mod upgrad;

fn uniform(losses: usize) -> Vec<f64> {
    vec![1.0 / losses as f64; losses]
}

#[track_caller]
fn positive(option: &str, value: f64) -> f64 {
    assert!(value > 0.0 && value.is_finite(), "{option}: needs a positive number, not {value}");
    value
}
