//! Dropping the last batch, weighted draws and prefetching, each of which resumes exactly.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use gradwright::prelude::*;

use crate::{assert_mentions, panic_of};

fn drawn(batches: &mut Batches, count: usize) -> Vec<Vec<i64>> {
    batches.take(count).map(|rows| rows.to_vec()).collect()
}

fn kinds() -> [Batches; 4] {
    let (plain, weights) =
        (Batches::new(10, 4, 1), [1.0, 2.0, 0.0, 1.0, 3.0, 1.0, 1.0, 0.5, 1.0, 0.0]);
    let weighted = plain.clone().weighted(&weights);
    [plain.clone(), plain.drop_last(true), weighted.clone(), weighted.drop_last(true)]
}

#[test]
fn drop_last_leaves_out_only_the_short_batches() {
    let [mut plain, mut dropping, ..] = kinds();
    let mut expected = drawn(&mut plain, 6);
    expected.retain(|rows| rows.len() == 4);
    assert_eq!(drawn(&mut dropping, 4), expected);
    assert_eq!((dropping.per_epoch(), dropping.epoch()), (2, 2));
    assert_mentions(
        panic_of(|| Batches::new(3, 4, 0).drop_last(true)),
        &["3 samples fill no batch of 4"],
    );
}

#[test]
fn samples_are_drawn_in_proportion_to_their_weights() {
    let weights = [0.0, 1.0, 0.0, 3.0, 4.0, 0.0].map(|weight| weight * 4e307);
    let rows = drawn(&mut Batches::new(6, 6, 0).weighted(&weights), 2000).concat();
    for (sample, weight) in weights.into_iter().enumerate() {
        let (chance, draws) = (weight / 4e307 / 8.0, rows.len() as f64);
        let count = rows.iter().filter(|&&row| row == sample as i64).count() as f64;
        // Four standard deviations, which are 0 for a weight of 0.
        assert!((count - chance * draws).abs() <= 4.0 * (draws * chance * (1.0 - chance)).sqrt());
    }
    let refusal = |weights: &[f64]| panic_of(|| Batches::new(2, 1, 0).weighted(weights));
    assert_mentions(refusal(&[1.0]), &["1 weights do not fit 2 samples"]);
    assert_mentions(refusal(&[1.0, f64::NAN]), &["weight 1", "NaN"]);
    assert_mentions(refusal(&[0.0, 0.0]), &["every weight is 0"]);
}

#[test]
fn every_kind_resumes_at_every_batch_with_any_number_of_workers() {
    let load = |rows: Tensor| (rows.to_vec::<i64>(), Tensor::rand([]).item::<f32>());
    for batches in kinds() {
        let all: Vec<_> = batches.clone().prefetch(1, load).take(7).collect();
        let rows: Vec<_> = all.iter().map(|(rows, _)| rows.clone()).collect();
        assert_eq!(rows, drawn(&mut batches.clone(), 7));
        assert!(all.windows(2).all(|pair| pair[0].1 != pair[1].1));
        for stop in 0..7 {
            let (mut stopped, mut resumed) = (batches.clone().prefetch(2, load), batches.clone());
            assert_eq!(stopped.by_ref().take(stop).collect::<Vec<_>>(), all[..stop]);
            assert_eq!(stopped.epoch(), stop / stopped.per_epoch());
            resumed.seek(stopped.position());
            assert_eq!(resumed.prefetch(3, load).take(7 - stop).collect::<Vec<_>>(), all[stop..]);
        }
    }
}

#[test]
fn workers_load_a_bounded_way_ahead_on_the_device_and_end_with_the_iterator() {
    let (loads, device) = (Arc::new(AtomicUsize::new(0)), Device::Simulated(0));
    let counter = loads.clone();
    let load = move |_| (counter.fetch_add(1, Ordering::Relaxed), Tensor::zeros(1)).1;
    let mut batches = with_device(device, || Batches::new(10, 1, 0).prefetch(2, load));
    assert_eq!(batches.next().unwrap().device(), device);
    drop(batches);
    assert!(loads.load(Ordering::Relaxed) <= 1 + 2 * 2);
    assert_eq!(Arc::strong_count(&loads), 1);
}

#[test]
fn a_panic_in_a_load_comes_at_its_own_batch() {
    let mut batches =
        Batches::new(10, 4, 0).prefetch(2, |rows| assert!(rows.numel() == 4, "short"));
    assert_eq!(batches.by_ref().take(2).count(), 2);
    assert_eq!(panic_of(|| batches.next()), "short");
    assert_eq!((batches.position(), batches.next()), (8, None));
}
