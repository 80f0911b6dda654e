//! Collectives on tensors of any device: by NCCL where each rank has its own card, and otherwise
//! through a transport that knows only the host.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use gradwright_autodiff::__internal::tensor::nccl::Flight;
use gradwright_autodiff::__internal::tensor::{all_on_host, weighted_sum};
use gradwright_autodiff::{Device, Tensor, with_device};

use super::cards::{Cards, NcclSettings};
use super::{Combine, Link, WirePart};
use crate::error::Result;

/// A [`Link`] behind copies to and from the host, and NCCL beside it. Through the host a call waits
/// once for each device that gives a value. By NCCL, or in a world of one, it never waits.
pub(crate) struct Staged {
    pub link: Arc<dyn Link>,
    pub rank: usize,
    pub size: usize,
    pub cards: Cards,
    overlaps: AtomicBool,
    /// What the running job has left to the cards.
    flights: Mutex<Vec<Flight>>,
}

impl Staged {
    pub fn new(link: Arc<dyn Link>, rank: usize, size: usize, nccl: NcclSettings) -> Arc<Self> {
        let cards = Cards::new(link.clone(), rank, size, nccl);
        Arc::new(Self {
            link,
            rank,
            size,
            cards,
            overlaps: false.into(),
            flights: Mutex::default(),
        })
    }

    /// See [`Link::agree`].
    pub fn agree(&self, call: String, mut words: Vec<u64>) -> Result<Vec<Vec<u64>>> {
        words.push(self.cards.is_willing().into());
        let mut all = self.link.agree(call, words)?;
        let willing = all.iter_mut().filter_map(Vec::pop).sum::<u64>();
        self.cards.note_willing(willing == self.size as u64);
        Ok(all)
    }

    /// See [`Link::reduce`]. Only the parts that are for this rank have a defined value afterwards.
    pub fn reduce(&self, parts: &mut [WirePart], how: Combine) -> Result<()> {
        let Some(flight) = self.cards.reduce(parts, how)? else {
            return self.reduce_on_host(parts, how);
        };
        if self.overlaps.load(Ordering::Relaxed) {
            self.flights.lock().unwrap_or_else(PoisonError::into_inner).push(flight);
        }
        Ok(())
    }

    /// Lets a card's later work go on beside the reductions that `reduce` starts. The job must only
    /// hand their results back: they may be read once its
    /// [`Pending`](super::background::Pending) has been waited for.
    pub fn overlapped(&self, reduce: impl FnOnce() -> Result<()>) -> Result<()> {
        self.overlaps.store(true, Ordering::Relaxed);
        let result = reduce();
        self.overlaps.store(false, Ordering::Relaxed);
        result
    }

    pub fn take_flights(&self) -> Vec<Flight> {
        std::mem::take(&mut self.flights.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn reduce_on_host(&self, parts: &mut [WirePart], how: Combine) -> Result<()> {
        if self.size == 1 {
            for part in parts.iter_mut().filter(|part| part.weights != [1.0]) {
                part.value = part.value.as_ref().map(|x| weighted_sum(&[(x, part.weights[0])]));
            }
            return Ok(());
        }
        download(parts, |part| part.weights[self.rank] != 0.0);
        with_device(Device::Cpu, || self.link.reduce(parts, how))?;
        parts.iter_mut().filter(|part| part.is_for(self.rank)).for_each(upload);
        Ok(())
    }

    /// See [`Link::broadcast`].
    pub fn broadcast(&self, parts: &mut [WirePart]) -> Result<()> {
        if self.cards.broadcast(parts)?.is_some() || self.size == 1 {
            return Ok(());
        }
        let is_own = |part: &WirePart| part.is_for(self.rank);
        let kept: Vec<_> = parts.iter().map(|p| p.value.clone().filter(|_| is_own(p))).collect();
        download(parts, is_own);
        self.link.broadcast(parts)?;
        for (part, kept) in parts.iter_mut().zip(kept) {
            match kept {
                Some(_) => part.value = kept,
                None => upload(part),
            }
        }
        Ok(())
    }

    /// See [`Link::all_to_all`].
    pub fn all_to_all(&self, x: &Tensor) -> Result<Tensor> {
        let rows = vec![x.size(0) / self.size; self.size];
        if let Some(result) = self.cards.exchange(x, &rows, &rows)? {
            return Ok(result);
        }
        if self.size == 1 {
            return Ok(x.clone());
        }
        Ok(self.link.all_to_all(&x.to(Device::Cpu))?.to(x.device()))
    }

    /// See [`Link::all_to_all_rows`].
    pub fn all_to_all_rows(&self, x: &Tensor, sent: &[usize], got: &[usize]) -> Result<Tensor> {
        if let Some(result) = self.cards.exchange(x, sent, got)? {
            return Ok(result);
        }
        if self.size == 1 {
            return Ok(x.clone());
        }
        Ok(self.link.all_to_all_rows(&x.to(Device::Cpu), sent, got)?.to(x.device()))
    }
}

/// Leaves no value on a device: those that the transport reads go to the host, and the rest go.
fn download(parts: &mut [WirePart], is_read: impl Fn(&WirePart) -> bool) {
    let mut sent = Vec::new();
    for part in parts {
        if let Some(value) = part.value.take_if(|value| value.device() != Device::Cpu)
            && is_read(part)
        {
            sent.push((part, value));
        }
    }
    let on_host = all_on_host(sent.iter().map(|(_, value)| value));
    sent.into_iter().zip(on_host).for_each(|((part, _), value)| part.value = Some(value));
}

fn upload(part: &mut WirePart) {
    if part.device != Device::Cpu {
        part.value = part.value.as_ref().map(|value| value.to(part.device));
    }
}
