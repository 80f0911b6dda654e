//! The accountant against Opacus 1.6's `RDPAccountant`, which gave every expected value here.

use gradwright::prelude::*;
use gradwright::privacy::{Accountant, PoissonSampler};

use crate::multiloss::assert_near;

fn sampler(samples: usize, batch: usize) -> PoissonSampler {
    PoissonSampler::new(samples, batch).unwrap()
}

fn after(sampler: PoissonSampler, noise: f64, steps: usize) -> Accountant {
    let mut accountant = Accountant::new();
    accountant.record(&sampler, noise, steps).unwrap();
    accountant
}

#[test]
fn epsilon_agrees_with_opacus() {
    for (samples, batch, noise, steps, delta, expected) in [
        (60_000, 2048, 2.15, 1160, 1e-5, 2.591_037_03),
        (60_000, 256, 1.1, 14_063, 1e-5, 2.596_655_53),
        (100, 1, 1.0, 1000, 1e-5, 2.101_365_27),
        (1000, 1, 0.6, 100_000, 1e-6, 7.754_842_86),
        (5, 1, 0.5, 100, 1e-5, 62.593_066_4),
        (1, 1, 4.0, 10, 1e-5, 3.617_099_77),
        (5, 3, 1.0, 3, 1e-3, 5.151_468_52),
        (2, 1, 8.0, 500, 1e-5, 7.038_925_51),
        (50, 1, 0.8, 1, 1e-5, 1.914_550_02),
        (100, 1, 10.0, 100, 1e-5, 0.106_052_487),
    ] {
        let epsilon = after(sampler(samples, batch), noise, steps).epsilon(delta).unwrap();
        assert_near(&[epsilon], &[expected], 1e-6 * expected);
    }
}

#[test]
fn a_saved_accountant_counts_on_under_other_settings() {
    let saved = after(sampler(100, 1), 1.0, 500).state();
    let mut resumed = Accountant::from_state(&saved).unwrap();
    resumed.record(&sampler(100, 5), 2.0, 300).unwrap();
    assert_eq!(resumed.steps(), 800);
    assert_near(&[resumed.epsilon(1e-5).unwrap()], &[2.583_939_74], 1e-6);
    assert_eq!(Accountant::from_state(&Accountant::new().state()), Ok(Accountant::new()));
}

#[test]
fn the_noise_for_a_target_agrees_with_opacus_and_is_enough() {
    for (sampler, steps, target, expected) in [
        (sampler(60_000, 2048), 1160, 3.0, 1.920_586),
        (sampler(100, 1), 1000, 1.0, 1.513_214),
        (sampler(10, 1), 200, 8.0, 1.195_087),
    ] {
        let noise = Accountant::new().noise_for(&sampler, steps, target, 1e-5).unwrap();
        assert_near(&[noise], &[expected], 2e-4 * expected);
        assert!(after(sampler, noise, steps).epsilon(1e-5).unwrap() <= target);
    }
}

#[test]
fn the_noise_for_a_target_allows_for_what_is_spent() {
    let spent = after(sampler(100, 1), 1.0, 500);
    let noise = spent.noise_for(&sampler(100, 5), 300, 2.583_939_74, 1e-5).unwrap();
    assert_near(&[noise], &[2.0], 4e-4);
    let message = spent.noise_for(&sampler(100, 5), 300, 1.0, 1e-5).unwrap_err().to_string();
    assert!(message.starts_with("no noise reaches epsilon 1: the least"), "{message}");
}

#[test]
fn no_steps_cost_nothing_and_no_noise_costs_everything() {
    assert_eq!(after(sampler(100, 1), 0.0, 0).epsilon(1e-5), Ok(0.0));
    assert_eq!(after(sampler(100, 1), 0.0, 1).epsilon(1e-5), Ok(f64::INFINITY));
}

#[test]
fn bad_settings_and_states_are_errors() {
    let message = PoissonSampler::new(10, 11).unwrap_err().to_string();
    assert_eq!(message, "the expected batch size must be from 1 to the number of samples, not 11");
    assert!(PoissonSampler::new(0, 0).is_err());
    let message = Accountant::new().epsilon(1.0).unwrap_err().to_string();
    assert_eq!(message, "delta must be between 0 and 1, not 1");
    assert!(Accountant::new().record(&sampler(2, 1), f64::NAN, 1).is_err());
    assert!(Accountant::new().noise_for(&sampler(2, 1), 1, f64::NAN, 1e-5).is_err());
    assert!(Accountant::from_state(&Tensor::ones([1, 3])).is_err());
    for row in [[1.5, 1.0, 1.0], [0.5, -1.0, 1.0], [0.5, 1.0, -3.0], [0.5, 1.0, f64::NAN]] {
        assert!(Accountant::from_state(&Tensor::from_vec(row.into(), [1, 3])).is_err());
    }
}
