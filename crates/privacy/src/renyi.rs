//! Rényi differential privacy of the Poisson-sampled Gaussian mechanism.

/// Under this noise the integral needs too many points, and sampling gains next to nothing.
const LEAST_INTEGRATED_NOISE: f64 = 0.05;
/// Standard deviations beyond which a Gaussian adds nothing to an `f64`.
const TAIL: f64 = 10.0;

/// The orders at which divergences are tracked. They are Opacus's, so that the figures compare.
pub(crate) fn orders() -> impl Iterator<Item = f64> {
    (11..110).map(|tenths| f64::from(tenths) / 10.0).chain((12..64).map(f64::from))
}

/// The Rényi divergence of one step: `ln E[(1 − q + q·r)^order] / (order − 1)`, where `q` is the
/// sampling rate and `r` the likelihood ratio of `N(1, noise²)` to `N(0, noise²)` under the latter.
///
/// Mironov, Talwar and Zhang, *Rényi Differential Privacy of the Sampled Gaussian Mechanism*, 2019,
/// arXiv:1908.10530.
pub(crate) fn divergence(rate: f64, noise: f64, order: f64) -> f64 {
    let without_sampling = order / (2.0 * noise * noise);
    if rate == 1.0 || noise < LEAST_INTEGRATED_NOISE {
        return without_sampling;
    }
    // The integrand is analytic within `π·noise` of the real axis, so at this spacing the trapezoid
    // rule is exact to rounding. `x` is in standard deviations; the mass lies in `0..order / noise`.
    let spacing = (noise / 2.0).min(0.5);
    let points = ((order / noise + 2.0 * TAIL) / spacing) as usize;
    let (ln_out, ln_in) = ((-rate).ln_1p(), rate.ln());
    let ln_term = |point: usize| {
        let x = point as f64 * spacing - TAIL;
        let ln_ratio = (x - 0.5 / noise) / noise;
        order * ln_add(ln_out, ln_in + ln_ratio) - x * x / 2.0
    };
    let ln_sum = (0..=points).map(ln_term).fold(f64::NEG_INFINITY, ln_add);
    let ln_moment = ln_sum + (spacing / std::f64::consts::TAU.sqrt()).ln();
    (ln_moment / (order - 1.0)).clamp(0.0, without_sampling)
}

/// The epsilon that a divergence of this order implies at `delta`.
///
/// Balle et al., *Hypothesis Testing Interpretations and Rényi Differential Privacy*, 2020,
/// arXiv:1905.09982.
pub(crate) fn to_epsilon(divergence: f64, order: f64, delta: f64) -> f64 {
    let slack = (1.0 - 1.0 / order).ln() - (delta * order).ln() / (order - 1.0);
    (divergence + slack).max(0.0)
}

/// `ln(eᵃ + eᵇ)`.
fn ln_add(a: f64, b: f64) -> f64 {
    a.max(b) + (-(a - b).abs()).exp().ln_1p()
}
