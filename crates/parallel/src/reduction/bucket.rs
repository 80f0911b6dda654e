//! The reduction of one bucket: what each rank weighs, and the sum.

use std::sync::{Arc, Mutex, PoisonError};

use gradwright_autodiff::__internal::Basis;
use gradwright_autodiff::__internal::tensor::{bytes, bytes_mut, packed};
use gradwright_autodiff::{DType, Device, Tensor, cat, with_device};

use super::plan::Plan;
use crate::World;
use crate::collectives::describe;
use crate::error::{Error, Result};
use crate::transport::wire::{DTYPES, NO_DTYPE, dtype_of, word_of};
use crate::transport::{Combine, WirePart};

pub(super) type BucketHook = Arc<Mutex<dyn FnMut(&Bucket<'_>) -> Result<Tensor> + Send>>;

/// Gradients on their way to the other ranks, as [`on_bucket`](crate::Distributed::on_bucket) sees
/// them. All but the values is the same on every rank.
#[derive(Debug)]
pub struct Bucket<'a> {
    world: &'a World,
    names: Vec<&'a str>,
    values: Tensor,
}

impl Bucket<'_> {
    /// The world to communicate through. The hook must use no other handle.
    pub fn world(&self) -> &World {
        self.world
    }

    /// The parameters whose gradients the values are, in order.
    pub fn names(&self) -> &[&str] {
        &self.names
    }

    /// This rank's gradients as one flat tensor, already weighted so that the plain sum over the
    /// ranks is the result. It has zeros where only other ranks have a gradient, and is on the device
    /// of the first parameter.
    pub fn values(&self) -> &Tensor {
        &self.values
    }
}

/// What the ranks tell each other about one gradient.
#[derive(Clone, Copy)]
pub(super) struct Offer {
    /// The samples that it is a mean over, after `batch`.
    pub count: Option<usize>,
    /// What those weigh.
    pub weight: f64,
    /// Whether the rank has run a pass, or otherwise holds any gradient.
    pub active: bool,
    pub dtype: Option<DType>,
}

impl Offer {
    fn to_words(self) -> [u64; 4] {
        let count = self.count.map_or(0, |count| count as u64 + 1);
        [count, self.weight.to_bits(), self.active.into(), self.dtype.map_or(NO_DTYPE, word_of)]
    }

    fn from_words([count, weight, active, dtype]: [u64; 4]) -> Self {
        let count = count.checked_sub(1).map(|count| count as usize);
        Self { count, weight: f64::from_bits(weight), active: active != 0, dtype: dtype_of(dtype) }
    }
}

/// One gradient of a bucket. They are listed by slot, and within a slot by row.
pub(super) struct Summand {
    pub offer: Offer,
    /// The local gradient; afterwards the reduced one, if `weighing` says that it was received.
    pub grad: Option<Tensor>,
    /// Where the reduced one belongs.
    pub device: Device,
    pub weighing: Weighing,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Weighing {
    /// The count of all ranks together.
    pub total: usize,
    /// This rank's part of their weight.
    pub share: f64,
    /// Whether the weights are sample counts.
    pub counted: bool,
    /// Whether any rank that weighs something has the gradient.
    pub exists: bool,
    pub received: bool,
    /// What the ranks' weights are divided by.
    pub divisor: f64,
}

/// Reduces a bucket. Every tensor comes back, so that the thread that made it also frees it.
pub(super) fn reduce(
    world: &World,
    plan: &Plan,
    hook: Option<BucketHook>,
    bases: &[Basis],
    mut summands: Vec<Summand>,
) -> Result<Vec<Summand>> {
    let mut words = Vec::new();
    bases.iter().for_each(|basis| basis.write(&mut words));
    words.extend(summands.iter().flat_map(|summand| summand.offer.to_words()));
    let words = world.link().agree(plan.call.clone(), words)?;
    let mut words: Vec<&[u64]> = words.iter().map(Vec::as_slice).collect();
    let rows = bases.len();
    let factors =
        (0..rows).map(|_| Basis::of_ranks(&words.iter_mut().map(Basis::read).collect::<Vec<_>>()));
    let factors: Vec<_> =
        factors.collect::<std::result::Result<_, _>>().map_err(Error::Mismatch)?;
    let mut by_dtype = DTYPES.map(|_| (Vec::new(), Vec::new()));
    for (at, summand) in summands.iter_mut().enumerate() {
        let member = &plan.members[at / rows];
        let offers = words.iter().map(|words| Offer::from_words(words.as_chunks().0[at]));
        let offers: Vec<(Offer, f64)> = offers.zip(factors[at % rows].iter().copied()).collect();
        let (weights, dtype, weighing) = weigh(&member.name, &offers, plan.summed, world.rank())?;
        summand.weighing = weighing;
        if let Some(dtype) = dtype {
            let (value, shape) = (summand.grad.take(), member.shape.clone());
            let part = WirePart {
                value,
                device: summand.device,
                dtype,
                shape,
                weights,
                owner: member.owner,
            };
            summand.weighing.received = part.is_for(world.rank());
            let (places, parts) = &mut by_dtype[word_of(dtype) as usize];
            places.push(at);
            parts.push(part);
        }
    }
    for (places, mut parts) in by_dtype.into_iter().filter(|(places, _)| !places.is_empty()) {
        match &hook {
            None => world.link().overlapped(|| world.link().reduce(&mut parts, Combine::Sum))?,
            Some(hook) => {
                let names = places.iter().map(|at| &*plan.members[at / rows].name).collect();
                reduce_by_hook(world, hook, names, &mut parts)?;
            }
        }
        places.into_iter().zip(parts).for_each(|(at, part)| summands[at].grad = part.value);
    }
    Ok(summands)
}

/// Each rank's factor for one gradient, and its dtype unless it is absent everywhere. Each offer
/// comes with the factor that its rank's losses put on its weight.
fn weigh(
    name: &str,
    offers: &[(Offer, f64)],
    summed: bool,
    rank: usize,
) -> Result<(Vec<f64>, Option<DType>, Weighing)> {
    let first = |test: fn(&Offer) -> bool| offers.iter().position(|(offer, _)| test(offer));
    let counter = first(|offer| offer.count.is_some_and(|count| count > 0));
    let uncounted = first(|offer| offer.count.is_none() && offer.dtype.is_some());
    if let (Some(counter), Some(uncounted)) = (counter, uncounted) {
        return Err(Error::Mismatch(format!(
            "the gradient of `{name}` has a sample count on rank {counter} but none on rank \
             {uncounted}. Call `batch` on every rank that has data, or on none"
        )));
    }
    let count = |offer: &Offer| offer.count.unwrap_or((offer.active && counter.is_none()).into());
    let weight = |(offer, factor): &(Offer, f64)| match offer.count {
        Some(_) => offer.weight * factor,
        None => count(offer) as f64 * factor,
    };
    let given = |offer: &(Offer, f64)| offer.0.dtype.filter(|_| weight(offer) > 0.0);
    let dtype = offers.iter().find_map(given);
    if offers.iter().filter_map(given).any(|other| Some(other) != dtype) {
        return Err(Error::Mismatch(format!("the gradient of `{name}` is f32 and f64")));
    }
    let total: usize = offers.iter().map(|(offer, _)| count(offer)).sum();
    let all: f64 = offers.iter().map(weight).sum();
    let divisor = if summed { all / total as f64 } else { all };
    let weighing = Weighing {
        total,
        share: if all > 0.0 { weight(&offers[rank]) / all } else { 0.0 },
        counted: counter.is_some(),
        exists: dtype.is_some(),
        received: false,
        divisor,
    };
    let factor = |offer| given(offer).map_or(0.0, |_| weight(offer) / divisor);
    Ok((offers.iter().map(factor).collect(), dtype, weighing))
}

fn reduce_by_hook(
    world: &World,
    hook: &BucketHook,
    names: Vec<&str>,
    parts: &mut [WirePart],
) -> Result<()> {
    let device = parts[0].device;
    let weighted = |part: &WirePart| match (&part.value, part.weights[world.rank()]) {
        (Some(value), weight) if weight != 0.0 => {
            value.detach().to(device).reshape([part.numel()]) * weight
        }
        _ => with_device(device, || Tensor::full([part.numel()], 0.0, part.dtype)),
    };
    let values = cat(&parts.iter().map(weighted).collect::<Vec<_>>(), 0);
    let bucket = Bucket { world, names, values };
    let result = hook.lock().unwrap_or_else(PoisonError::into_inner)(&bucket)?;
    let result = packed(&result.to(device));
    let (needed, given) = (describe(&bucket.values), describe(&result));
    assert!(needed == given, "on_bucket: the hook was given {needed} but returned {given}");

    let mut start = 0;
    for part in parts {
        let own = result.narrow(0, start, part.numel());
        start += part.numel();
        if !part.is_for(world.rank()) {
            continue;
        }
        match (device, part.device) {
            (Device::Cpu, Device::Cpu) => bytes_mut(part.target()).copy_from_slice(bytes(&own)),
            // `cat` copies, so that no gradient keeps the whole bucket alive.
            (_, home) => part.value = Some(cat(&[own.to(home)], 0).reshape(&part.shape[..])),
        }
    }
    Ok(())
}
