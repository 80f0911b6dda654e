//! One launch for many tensors, as an optimizer's step and clipping need.

use std::collections::HashSet;
use std::sync::{Arc, PoisonError};

use smallvec::SmallVec;

use super::Cuda;
use super::formula::Signature;
use super::kernel::{Launch, Source, THREADS, type_name};
use super::memory::address_of;
use crate::kernels::Measure;
use crate::storage::Storage;
use crate::{DType, Tensor};

/// Every driver takes this many words of arguments.
const MOST_WORDS: usize = 4096 / 8;
/// The items of a formula that one block takes.
const MAP_CHUNK: usize = 4 * THREADS;
/// The elements that one block copies.
const JOIN_CHUNK: usize = 16 * THREADS;
/// The elements that one block measures.
const MEASURE_CHUNK: usize = 64 * THREADS;

macro_rules! source {
    ($name:literal) => {
        Source {
            name: $name,
            text: concat!(
                include_str!("kernels/many.cu"),
                include_str!(concat!("kernels/", $name, ".cu"))
            ),
        }
    };
}

/// What maps must have in common to share a launch.
#[derive(PartialEq)]
pub(super) struct Kind {
    pub formula: Signature,
    pub lanes: usize,
    /// How far each operand moves for one item.
    pub steps: SmallVec<[usize; 6]>,
    pub numbers: Vec<u64>,
}

/// One tensor's share of a launch.
pub(super) struct Entry {
    pub count: usize,
    /// An address, or a number that goes by value, for each operand.
    pub words: SmallVec<[u64; 6]>,
    pub bytes: u64,
}

/// Maps that have not been started yet. None of them reads or writes what another writes.
#[derive(Default)]
pub(super) struct Waiting {
    groups: Vec<(Kind, Vec<Entry>)>,
    /// So that no memory is given to another tensor before its map has started.
    held: Vec<Arc<Storage>>,
    /// The addresses of the storages that they write, and of all that they use.
    written: HashSet<usize>,
    used: HashSet<usize>,
}

/// Ends the arguments with `room` entries, of which these are the first. Also gives their blocks.
fn with_entries(
    mut launch: Launch,
    entries: &[Entry],
    room: usize,
    chunk: usize,
) -> (Launch, usize) {
    let mut blocks = 0;
    for entry in entries {
        launch = launch.sizes([blocks, entry.count]).words(entry.words.iter().copied());
        launch.bytes += entry.bytes;
        blocks += entry.count.div_ceil(chunk).max(1);
    }
    let unused = (room - entries.len()) * (2 + entries[0].words.len());
    (launch.define("ENTRIES", room).words(std::iter::repeat_n(u64::MAX, unused)), blocks)
}

impl Cuda {
    /// Has a map wait for others of its kind. The last `targets` of its tensors are written.
    #[track_caller]
    pub(super) fn defer(&self, kind: Kind, entry: Entry, tensors: &[&Tensor], targets: usize) {
        let place = |x: &&Tensor| Arc::as_ptr(&x.storage).addr();
        let written = || tensors[tensors.len() - targets..].iter().map(place);
        let mut waiting = self.waiting.lock().unwrap_or_else(PoisonError::into_inner);
        if tensors.iter().any(|x| waiting.written.contains(&place(x)))
            || written().any(|place| waiting.used.contains(&place))
        {
            self.start_all(&mut waiting);
        }
        waiting.written.extend(written());
        waiting.used.extend(tensors.iter().map(place));
        waiting.held.extend(tensors.iter().map(|x| x.storage.clone()));
        match waiting.groups.iter_mut().find(|(other, _)| *other == kind) {
            Some((_, entries)) => entries.push(entry),
            None => waiting.groups.push((kind, vec![entry])),
        }
    }

    /// Starts the maps that wait. All other work on the stream must come after this.
    #[track_caller]
    pub(super) fn start_waiting(&self) {
        self.start_all(&mut self.waiting.lock().unwrap_or_else(PoisonError::into_inner));
    }

    #[track_caller]
    fn start_all(&self, waiting: &mut Waiting) {
        if waiting.groups.is_empty() {
            return;
        }
        let Waiting { groups, held: _held, .. } = std::mem::take(waiting);
        for (Kind { formula, lanes, steps, numbers }, entries) in groups {
            let room = (MOST_WORDS - 2 * steps.len() - numbers.len()) / (2 + steps.len());
            for entries in entries.chunks(room) {
                let launch = Launch::new(source!("map_many"))
                    .define("LANES", lanes)
                    .define("POSITION", false)
                    .define("CHUNK", MAP_CHUNK)
                    .with_formula(formula.clone())
                    .sizes(steps.iter().chain(&steps).copied())
                    .words(numbers.iter().copied());
                let (launch, blocks) = with_entries(launch, entries, room, MAP_CHUNK);
                self.start_now(launch, [blocks, 1]);
            }
        }
    }

    /// Copies the parts end to end, unless they are strided or need more than widening.
    #[track_caller]
    pub(super) fn join_many(&self, target: &mut Tensor, parts: &[&Tensor]) -> bool {
        const ROOM: usize = MOST_WORDS / 4;
        let (from, to) = (parts[0].dtype(), target.dtype());
        let is_plain = |x: &&Tensor| x.dtype() == from && x.layout.is_row_major();
        if !(parts.iter().all(is_plain) && (from == to || from.is_float() && to == DType::F64)) {
            return false;
        }
        let mut place = address_of(target);
        let entry = |x: &&Tensor| {
            let (words, written) = ([address_of(x), place], (x.numel() * to.bytes()) as u64);
            place += written;
            let bytes = x.distinct_bytes() + written;
            Entry { count: x.numel(), words: SmallVec::from_slice(&words), bytes }
        };
        let entries: Vec<Entry> = parts.iter().filter(|x| x.numel() > 0).map(entry).collect();
        for entries in entries.chunks(ROOM) {
            let launch = Launch::new(source!("join_many"))
                .over(from)
                .define_text("OUT", type_name(to))
                .define("WIDENS", from != to)
                .define("CHUNK", JOIN_CHUNK);
            let (launch, blocks) = with_entries(launch, entries, ROOM, JOIN_CHUNK);
            self.start(launch, [blocks, 1]);
        }
        true
    }

    /// The measure of each of these dense tensors, which have one dtype.
    #[track_caller]
    pub(super) fn measure_many(&self, measure: Measure, tensors: &[&Tensor]) -> Tensor {
        let partial = self.measure_chunks(measure, tensors, MEASURE_CHUNK);
        if partial.numel() == tensors.len() {
            return partial;
        }
        let counts: Vec<usize> =
            tensors.iter().map(|x| x.numel().div_ceil(MEASURE_CHUNK).max(1)).collect();
        let parts = partial.split_sizes(&counts, 0);
        let measure = if measure == Measure::Squares { Measure::Magnitudes } else { measure };
        self.measure_chunks(measure, &parts.iter().collect::<Vec<_>>(), partial.numel())
    }

    /// The same for each chunk of each. An empty tensor has one.
    #[track_caller]
    fn measure_chunks(&self, measure: Measure, tensors: &[&Tensor], chunk: usize) -> Tensor {
        const ROOM: usize = (MOST_WORDS - 2) / 3;
        let entry = |x: &&Tensor| Entry {
            count: x.numel(),
            words: SmallVec::from_slice(&[address_of(x)]),
            bytes: x.distinct_bytes(),
        };
        let entries: Vec<Entry> = tensors.iter().map(entry).collect();
        let chunks = entries.iter().map(|entry| entry.count.div_ceil(chunk).max(1)).sum();
        let (out, mut done) = (self.stale(DType::F64, &[chunks]), 0);
        for entries in entries.chunks(ROOM) {
            let launch = Launch::new(source!("measure_many"))
                .over(tensors[0].dtype())
                .define("SQUARES", measure == Measure::Squares)
                .define("LARGEST", measure == Measure::Largest)
                .words([address_of(&out) + 8 * done as u64, chunk as u64]);
            let (launch, blocks) = with_entries(launch, entries, ROOM, chunk);
            self.start(launch, [blocks, 1]);
            done += blocks;
        }
        out
    }
}
