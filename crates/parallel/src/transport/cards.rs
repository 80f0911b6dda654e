//! The way between ranks that each have a card of their own: NCCL moves the data, and the host's
//! [`Link`] settles when it may.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use gradwright_autodiff::__internal::tensor::nccl::{self, CardId, Communicator, Flight, Transfer};
use gradwright_autodiff::__internal::tensor::together;
use gradwright_autodiff::{Device, Tensor};

use super::watchdog::Watchdog;
use super::{Combine, Link, Statement, WirePart};
use crate::error::{Error, Result};

const CALL: &str = "a transfer between cards";

/// What a launch has been told about NCCL.
#[derive(Clone, Copy)]
pub(crate) struct NcclSettings {
    /// By default it is used, but not in a world of one.
    pub is_wanted: Option<bool>,
    pub timeout: Duration,
}

/// One rank's side of NCCL. It is loaded and connected by the first call that can use it.
pub(crate) struct Cards {
    link: Arc<dyn Link>,
    rank: usize,
    size: usize,
    settings: NcclSettings,
    /// Whether all ranks were [willing](Self::is_willing) at the last call. If not, as on the CPU,
    /// they need not ask each other where their tensors are.
    all_are_willing: AtomicBool,
    /// Kept apart, since the lock on `clique` is held while NCCL waits.
    is_connected: AtomicBool,
    clique: Mutex<Option<Clique>>,
}

/// The connection between one placement of ranks on cards.
struct Clique {
    cards: Vec<CardId>,
    communicator: Arc<Communicator>,
    watchdog: Watchdog,
}

impl Cards {
    pub fn new(link: Arc<dyn Link>, rank: usize, size: usize, settings: NcclSettings) -> Self {
        let (all_are_willing, is_connected, clique) = Default::default();
        Self { link, rank, size, settings, all_are_willing, is_connected, clique }
    }

    pub fn is_willing(&self) -> bool {
        self.settings.is_wanted.unwrap_or(self.size > 1) && nccl::has_open_card()
    }

    pub fn note_willing(&self, all_are: bool) {
        self.all_are_willing.store(all_are, Ordering::Relaxed);
    }

    pub fn is_connected(&self) -> bool {
        self.is_connected.load(Ordering::Relaxed)
    }

    /// Starts [`Link::reduce`], unless it must go through the host.
    pub fn reduce(&self, parts: &mut [WirePart], how: Combine) -> Result<Option<Flight>> {
        self.start(card_of(parts), |card| {
            let transfer = |part: &mut WirePart| {
                let (weight, root) = (part.weights[self.rank], part.owner);
                let transfer = match (part.value.take().filter(|_| weight != 0.0), how) {
                    (Some(x), Combine::Sum) => Transfer::sum(&x.to(card), weight, root),
                    (Some(x), Combine::Max) => Transfer::max(&x.to(card), root),
                    (None, _) => Transfer::sum_of_others(card, part.dtype, &part.shape, root),
                };
                part.value = part.is_for(self.rank).then(|| transfer.result());
                transfer
            };
            parts.iter_mut().map(transfer).collect()
        })
    }

    /// The same for [`Link::broadcast`].
    pub fn broadcast(&self, parts: &mut [WirePart]) -> Result<Option<Flight>> {
        self.start(card_of(parts), |card| {
            let transfer = |part: &mut WirePart| {
                let owner = part.owner.expect("a broadcast has an owner");
                if let Some(x) = part.value.as_ref().filter(|_| owner == self.rank) {
                    return Transfer::to_all(&x.to(card), owner);
                }
                let transfer = Transfer::from_root(card, part.dtype, &part.shape, owner);
                part.value = Some(transfer.result());
                transfer
            };
            parts.iter_mut().map(transfer).collect()
        })
    }

    /// Sends the next `sent[r]` rows of `x` to each rank `r`, and joins the `received[r]` rows from
    /// each, unless that must go through the host.
    pub fn exchange(
        &self,
        x: &Tensor,
        sent: &[usize],
        received: &[usize],
    ) -> Result<Option<Tensor>> {
        let mut result = None;
        let flight = self.start(Some(x.device()), |_| {
            let (transfers, joined) = Transfer::exchange(x, sent, received);
            result = Some(joined);
            transfers
        })?;
        drop(flight);
        Ok(result)
    }

    /// Waits for what is in flight, and disconnects. It is `in_step` if every rank does this now.
    pub fn close(&self, in_step: bool) -> Result<()> {
        let Some(clique) = self.clique().take() else { return Ok(()) };
        let closed = clique.watchdog.during(|| clique.communicator.close(in_step));
        closed.map_err(|message| self.failed(message))
    }

    fn start(
        &self,
        device: Option<Device>,
        transfers: impl FnOnce(Device) -> Vec<Transfer>,
    ) -> Result<Option<Flight>> {
        let Some(card) = self.connected(device)? else { return Ok(None) };
        let transfers = together(|| transfers(card));
        let clique = self.clique();
        let Clique { communicator, watchdog, .. } = clique.as_ref().expect("it is connected");
        self.keep_threads_in_step()?;
        let started = watchdog.during(|| communicator.start(transfers));
        let flight = started.map_err(|message| self.failed(message))?;
        watchdog.expect(flight.end());
        self.keep_threads_in_step()?;
        Ok(Some(flight))
    }

    /// The driver may make a thread that allocates or frees wait for every card of its process, and
    /// hold up the other threads meanwhile. Between one rank's NCCL kernel and another's, that
    /// would never end.
    fn keep_threads_in_step(&self) -> Result<()> {
        match self.link.shares_process() {
            true => self.link.agree(CALL.to_owned(), Vec::new()).map(drop),
            false => Ok(()),
        }
    }

    /// `device`, if it is a card and each other rank has named another, to which it is now connected.
    fn connected(&self, device: Option<Device>) -> Result<Option<Device>> {
        if !self.all_are_willing.load(Ordering::Relaxed) {
            return Ok(None);
        }
        let own = device.and_then(nccl::card_id).map_or(Vec::new(), Vec::from);
        let cards = self.link.agree(CALL.to_owned(), own)?;
        let cards: Vec<CardId> = cards.into_iter().filter_map(|id| id.try_into().ok()).collect();
        let are_distinct = cards.iter().collect::<HashSet<_>>().len() == self.size;
        let Some(card) = device.filter(|_| are_distinct) else { return Ok(None) };
        if self.clique().as_ref().is_none_or(|clique| clique.cards != cards) {
            self.close(true)?;
            let clique = self.connect(card, cards)?;
            *self.clique() = Some(clique);
            self.is_connected.store(true, Ordering::Relaxed);
        }
        Ok(Some(card))
    }

    fn connect(&self, card: Device, cards: Vec<CardId>) -> Result<Clique> {
        let own = match self.rank {
            0 => nccl::new_clique_id().map(Vec::from),
            _ => nccl::load().map(|()| Vec::new()),
        };
        // Every rank learns of a failure, so that none waits in NCCL for one that has no NCCL.
        let call = own.clone().err().unwrap_or_default();
        let all = self.link.statements(Statement { call, words: own.unwrap_or_default() })?;
        if let Some(rank) = all.iter().position(|statement| !statement.call.is_empty()) {
            return Err(Error::Launch(format!(
                "ranks on different cards need NCCL, but on rank {rank} {}, or set \
                 GRADWRIGHT_NCCL=0 to go through host memory",
                all[rank].call
            )));
        }
        let id = all[0].words[..].try_into().expect("rank 0 made it");
        let watchdog = Watchdog::start(self.link.clone(), self.rank, self.settings.timeout)?;
        let joined = watchdog.during(|| Communicator::new(card, id, self.rank, self.size));
        let communicator = Arc::new(joined.map_err(|message| self.failed(message))?);
        watchdog.watch(communicator.clone());
        Ok(Clique { cards, communicator, watchdog })
    }

    fn clique(&self) -> MutexGuard<'_, Option<Clique>> {
        self.clique.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn failed(&self, message: String) -> Error {
        Error::Failed { rank: self.rank, message }
    }
}

/// The device of all the parts, if they have one.
fn card_of(parts: &[WirePart]) -> Option<Device> {
    let first = parts.first()?.device;
    parts.iter().all(|part| part.device == first).then_some(first)
}
