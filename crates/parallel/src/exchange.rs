//! An all-to-all of unequal pieces, and its backward, which is the same exchange reversed.

use std::sync::PoisonError;

use gradwright_autodiff::__internal::tensor::{Origin, ParamTag, tag, wide};
use gradwright_autodiff::__internal::{Basis, Pullback, record_linear, record_reached};
use gradwright_autodiff::__private::{Cotangent, Sweep};
use gradwright_autodiff::{DType, Device, Tensor, with_device};

use crate::World;
use crate::collectives::derived;
use crate::error::{Error, Result};

const NAME: &str = "all_to_all";
const BACKWARD: &str = "the backward of all_to_all";

impl World {
    /// Sends the first `rows[0]` rows of `x` to rank 0, the next `rows[1]` to rank 1, and so on.
    /// Returns the rows that arrive, joined in rank order, and how many came from each rank.
    ///
    /// For a gradient to flow back, use the function [`all_to_all`](fn@crate::all_to_all).
    #[track_caller]
    pub fn all_to_all_rows(&self, x: &Tensor, rows: &[usize]) -> Result<(Tensor, Vec<usize>)> {
        exchange(x, rows, self, Trip::Plain).map(|(arrived, sent)| (arrived, sent.got))
    }
}

/// The rows that arrive, as from [`World::all_to_all_rows`], but for use in graph code.
///
/// The backward pass sends each row's gradient home, weighted as the coming reduction will weigh
/// the ranks. Every rank must call it and run its backward, with no rows if it has no data. It
/// panics with the [`Error`] if the collective fails.
#[track_caller]
pub fn all_to_all(x: &Tensor, rows: &[usize], world: &World) -> Tensor {
    send_rows(x, rows, world, Trip::Plain)
}

#[doc(hidden)]
#[allow(non_camel_case_types)]
pub enum all_to_all {}

impl all_to_all {
    /// Each row gets the gradient that it has where it went.
    #[track_caller]
    pub fn __graph(x: &Tensor, rows: &[usize], world: &World) -> (Tensor, impl Pullback + use<>) {
        send_rows::__graph(x, rows, world, Trip::Plain)
    }
}

/// What the gradients at the two ends of an exchange are of.
///
/// A rank's gradients are of its own loss, and the reduction weighs them later. An expert serves all
/// ranks, even if its own weighs nothing, so its gradients are of the weighted mean of their losses.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Trip {
    Plain,
    ToExperts,
    FromExperts,
}

#[track_caller]
pub(crate) fn send_rows(x: &Tensor, rows: &[usize], world: &World, trip: Trip) -> Tensor {
    or_panic(NAME, exchange(x, rows, world, trip)).0
}

#[allow(non_camel_case_types)]
pub(crate) enum send_rows {}

impl send_rows {
    #[track_caller]
    pub fn __graph(
        x: &Tensor,
        rows: &[usize],
        world: &World,
        trip: Trip,
    ) -> (Tensor, impl Pullback + use<>) {
        let (arrived, sent) = or_panic(NAME, exchange(x, rows, world, trip));
        // Constant rows may be joined to some that need a gradient, which must find its way home.
        let (x, first) = record_reached(NAME, x, sent.needs_gradient);
        let (world, awaited) = (world.clone(), world.backward().awaited.clone());
        let (arrived, second) = record_linear(NAME, &x, arrived, move |lane, grad| {
            let _held_until_this_rule_is_dropped = &awaited;
            let weight = weight_of(&world, lane, trip);
            let (sent, grad) = (sent.clone(), grad.map(Tensor::unmarked));
            or_panic(BACKWARD, world.run(BACKWARD, move |world| sent.back(world, grad, weight)))
        });
        (arrived, InTurn(first, second))
    }
}

/// The pullbacks of two ops, of which the second reads the first.
#[derive(Clone)]
struct InTurn<A, B>(A, B);

impl<A: Pullback, B: Pullback> Pullback for InTurn<A, B> {
    fn back(self, d_out: Cotangent, sweep: &mut Sweep<'_>, d_inputs: &mut [Cotangent]) {
        let mut between = [Cotangent::default()];
        self.1.back(d_out, sweep, &mut between);
        self.0.back(between[0].take(), sweep, d_inputs);
    }
}

/// What the backward must know of the forward.
#[derive(Clone)]
struct Sent {
    /// How many rows went to each rank.
    sent: Vec<usize>,
    /// How many came from each.
    got: Vec<usize>,
    /// Whether any rank's rows need a gradient.
    needs_gradient: bool,
    trip: Trip,
    /// Of what arrived.
    shape: Vec<usize>,
    dtype: DType,
    device: Device,
}

#[track_caller]
fn exchange(x: &Tensor, rows: &[usize], world: &World, trip: Trip) -> Result<(Tensor, Sent)> {
    let (shape, size) = (x.shape(), world.size());
    let total = rows.iter().try_fold(0usize, |total, &rows| total.checked_add(rows));
    assert!(
        rows.len() == size && total.is_some() && shape.first() == total.as_ref(),
        "{NAME}: needs {size} numbers of rows that add up to axis 0 of {shape:?}, not {rows:?}"
    );
    let call = format!("{NAME} of {} rows of shape {:?}", x.dtype(), &shape[1..]);
    let needs_gradient = matches!(
        tag(x).origin,
        Origin::Activation(_) | Origin::Param(ParamTag { frozen: false, .. })
    );
    let words = rows.iter().map(|&rows| rows as u64).chain([needs_gradient.into()]).collect();
    let (own, sent) = (x.unmarked(), rows.to_vec());
    let (arrived, sent) = world.run(NAME, move |world| {
        let words = world.link().agree(call, words)?;
        let got: Vec<usize> = words.iter().map(|words| words[world.rank()] as usize).collect();
        let arrived = world.link().all_to_all_rows(&own, &sent, &got)?;
        let needs_gradient = words.iter().any(|words| words[size] != 0);
        let (shape, dtype, device) = (arrived.shape().to_vec(), own.dtype(), own.device());
        Ok((arrived, Sent { sent, got, needs_gradient, trip, shape, dtype, device }))
    })?;
    Ok((derived(&arrived, x), sent))
}

/// What the running pass weighs on this rank.
fn weight_of(world: &World, lane: usize, trip: Trip) -> (f64, Basis) {
    let weights = world.backward().weights.lock().unwrap_or_else(PoisonError::into_inner).clone();
    assert!(
        trip == Trip::Plain || !weights.is_empty(),
        "backward: the experts of a mixture are on several ranks, and this sink is one rank's own. \
         Join it to the others with `.across(…)?.sharded(…)`"
    );
    weights.get(lane).or(weights.first()).cloned().unwrap_or((1.0, Basis::default()))
}

impl Sent {
    /// The gradient of the rows that this rank sent.
    fn back(
        self,
        world: &World,
        grad: Option<Tensor>,
        (weight, basis): (f64, Basis),
    ) -> Result<Option<Tensor>> {
        let Self { sent, got, trip, shape, dtype, device, .. } = self;
        let call = format!("{BACKWARD}\nrows of {dtype} {:?}", &shape[1..]);
        let has_sent = sent.iter().any(|&rows| rows > 0);
        let mut words = vec![weight.to_bits(), grad.is_some().into(), has_sent.into()];
        basis.write(&mut words);
        let words = world.link().agree(call, words)?;
        let shares = shares(&words)?;

        let counts = |rank: usize| trip == Trip::ToExperts || shares[rank] > 0.0;
        if !(0..world.size()).any(|rank| words[rank][1] != 0 && counts(rank)) {
            return Ok(None);
        }
        let drops = |&rank: &usize| trip == Trip::Plain && words[rank][2] != 0 && !counts(rank);
        if let Some(rank) = (0..world.size()).find(drops) {
            return Err(Error::Mismatch(format!(
                "rank {rank} gave rows to {NAME} but a count of 0 to `batch`, or has a loss over no \
                 samples, which would drop their gradient"
            )));
        }
        let share = shares[world.rank()];
        let grad = match grad.filter(|_| counts(world.rank())) {
            Some(grad) if trip == Trip::ToExperts => wide(&grad).into_owned(),
            Some(grad) => &*wide(&grad) * share,
            None => with_device(device, || Tensor::full(&shape[..], 0.0, dtype.computed())),
        };
        let home = world.link().all_to_all_rows(&grad, &got, &sent)?;
        Ok(match trip {
            Trip::FromExperts => Some(home),
            _ => (share > 0.0).then(|| home / share),
        })
    }
}

/// Each rank's part of the weight of this pass. They add up to 1, unless all are 0.
fn shares(words: &[Vec<u64>]) -> Result<Vec<f64>> {
    let bases: Vec<Basis> = words.iter().map(|words| Basis::read(&mut &words[3..])).collect();
    let factors = Basis::of_ranks(&bases).map_err(Error::Mismatch)?;
    let weights = words.iter().zip(factors).map(|(words, by)| f64::from_bits(words[0]) * by);
    let total: f64 = weights.clone().sum();
    Ok(weights.map(|weight| if total > 0.0 { weight / total } else { 0.0 }).collect())
}

#[track_caller]
fn or_panic<T>(op: &str, result: Result<T>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{op}: {error}"),
    }
}
