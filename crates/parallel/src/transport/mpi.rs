//! Ranks as processes under `mpirun`.
//!
//! MPI makes no progress unless it is called, so one thread of each process runs every collective
//! as a blocking call, in the order in which they were started.

use std::ops::Mul;
use std::sync::Arc;
use std::sync::mpsc::channel;
use std::time::Duration;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use gradwright_autodiff::__internal::tensor::{blank, bytes, bytes_mut, packed};
use gradwright_autodiff::{DType, Tensor};
use mpi::collective::SystemOperation;
use mpi::datatype::{Partition, PartitionMut};
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Equivalence, Root};

use super::background::{Background, QueuedJob};
use super::cards::NcclSettings;
use super::heartbeat::{Heartbeat, Progress};
use super::staged::Staged;
use super::{Combine, Link, Statement, WirePart};
use crate::World;
use crate::error::{Error, Result};
use crate::launcher::cores;

/// The most elements in one MPI call, whose counts are `i32`.
const LONGEST: usize = 1 << 27;
/// How long the launcher is given to end this process, once a rank has aborted.
const LAUNCHERS_TIME: Duration = Duration::from_secs(3);

/// Starts MPI, runs this process's rank, and ends MPI. If the rank fails it ends the whole job,
/// because the other ranks cannot be told, and finalising would wait for them for ever.
///
/// `rank` is also given the fraction of this process's cores that are its to use.
pub(crate) fn run<T>(
    size: Option<usize>,
    [timeout, silence]: [Duration; 2],
    nccl: NcclSettings,
    rank: impl FnOnce(&World, f64) -> Result<T>,
) -> Result<T> {
    // `abort` is called from this thread, maybe while the other is inside a collective.
    let Some((universe, threading)) = mpi::initialize_with_threading(mpi::Threading::Multiple)
    else {
        return Err(Error::Launch("MPI starts only once in a process, and it has".to_owned()));
    };
    if threading != mpi::Threading::Multiple {
        return Err(Error::Launch("this MPI library lacks MPI_THREAD_MULTIPLE".to_owned()));
    }
    let (own, ranks) = (universe.world().rank() as _, universe.world().size() as _);
    let mut link = MpiLink { rank: own, size: ranks, local_rank: 0, progress: Arc::default() };
    if let Some(size) = size.filter(|&size| size != link.size) {
        return Err(Error::Launch(format!(
            "the launcher started {size} ranks, but MPI sees {}. Use the launcher of the MPI \
             library that the program was built with, or call `Launch::on_threads` if the copies \
             should train alone",
            link.size
        )));
    }
    let (hosts, share) = link.meet_neighbours()?;
    let heartbeat = Heartbeat::start(hosts, link.progress.clone(), silence, abort);
    let staged = Staged::new(Arc::new(link), own, ranks, nccl);
    let (jobs, queue) = channel::<QueuedJob>();
    let direct = World::new(staged.clone(), None);
    let world = World::new(staged.clone(), Some(Background { jobs, timeout }));
    std::thread::spawn(move || {
        gradwright_autodiff::set_threads(1);
        queue.into_iter().for_each(|job| job(&direct));
    });
    let result = rank(&world, share).and_then(|result| staged.cards.close(true).map(|()| result));
    if let Err(error) = &result {
        staged.link.end_job(error.clone());
    }
    heartbeat.stop();
    result
}

/// Prints the cause, and ends every process that the launcher can reach, and this one.
fn abort(cause: &str) -> ! {
    // One write, so that the lines of several ranks do not run into each other.
    let line = format!("error: {cause}\n");
    eprint!("{line}");
    // MPI waits for an answer from the launcher, which may be beyond a broken link.
    std::thread::spawn(|| {
        std::thread::sleep(LAUNCHERS_TIME);
        std::process::exit(1)
    });
    SimpleCommunicator::world().abort(1)
}

struct MpiLink {
    rank: usize,
    size: usize,
    local_rank: usize,
    progress: Arc<Progress>,
}

impl MpiLink {
    /// Finds this rank's place on its host, and gives all ranks' hosts and its share of the cores.
    fn meet_neighbours(&mut self) -> Result<(Vec<String>, f64)> {
        let machine = mpi::environment::processor_name().unwrap_or_default();
        let statements = self.statements(Statement { call: machine, words: cores::allowed() })?;
        let own = &statements[self.rank];
        let is_beside = |statement: &&Statement| statement.call == own.call;
        self.local_rank = statements[..self.rank].iter().filter(is_beside).count();
        let beside = statements.iter().filter(is_beside).map(|statement| &statement.words[..]);
        let share = cores::share(&own.words, &beside.collect::<Vec<_>>());
        Ok((statements.into_iter().map(|statement| statement.call).collect(), share))
    }

    /// Packs the parts, which have one owner or none, reduces them, and unpacks the result.
    fn reduce_packed<T: Pod + Equivalence + Mul<Output = T>>(
        &self,
        parts: &mut [&mut WirePart],
        combine: Combine,
        factor: fn(f64) -> T,
    ) {
        let (dtype, owner) = (parts[0].dtype, parts[0].owner);
        let length: usize = parts.iter().map(|part| part.numel()).sum();
        let mut given = blank(dtype, &[length]);
        let given: &mut [T] = cast_slice_mut(bytes_mut(&mut given));
        let mut rest = &mut *given;
        for part in parts.iter() {
            let place = rest.split_off_mut(..part.numel()).expect("the lengths add up");
            match (&part.value, part.weights[self.rank]) {
                (Some(value), weight) if weight != 0.0 => {
                    let (value, weight) = (packed(value), factor(weight));
                    let values: &[T] = cast_slice(bytes(&value));
                    place.iter_mut().zip(values).for_each(|(place, &x)| *place = x * weight);
                }
                _ => place.fill(T::zeroed()),
            }
        }

        let world = SimpleCommunicator::world();
        let op = match combine {
            Combine::Sum => SystemOperation::sum(),
            Combine::Max => SystemOperation::max(),
        };
        let root = owner.map(|owner| world.process_at_rank(owner as i32));
        if let Some(root) = root.as_ref().filter(|_| !parts[0].is_for(self.rank)) {
            return given.chunks(LONGEST).for_each(|given| root.reduce_into(given, op));
        }
        // MPI takes the count from the send buffer alone, so both have the one `length`.
        let mut result = blank(dtype, &[length]);
        let received: &mut [T] = cast_slice_mut(bytes_mut(&mut result));
        for (given, received) in given.chunks(LONGEST).zip(received.chunks_mut(LONGEST)) {
            match &root {
                Some(root) => root.reduce_into_root(given, received, op),
                None => world.all_reduce_into(given, received, op),
            }
        }
        let mut rest = bytes(&result);
        for part in parts {
            let place = bytes_mut(part.target());
            place.copy_from_slice(rest.split_off(..place.len()).expect("the lengths add up"));
        }
    }
}

impl Link for MpiLink {
    fn statements(&self, statement: Statement) -> Result<Vec<Statement>> {
        self.progress.enter_call();
        let world = SimpleCommunicator::world();
        let own = [cast_slice(&statement.words), statement.call.as_bytes()];
        let mut lengths = vec![0u64; 2 * self.size];
        world.all_gather_into(&own.map(|part| part.len() as u64)[..], &mut lengths[..]);
        let Ok(total) = i32::try_from(lengths.iter().sum::<u64>()) else {
            return Err(too_long("the description of this call"));
        };
        let counts: Vec<i32> = lengths.chunks(2).map(|pair| (pair[0] + pair[1]) as i32).collect();
        let starts: Vec<i32> = counts
            .iter()
            .scan(0, |next, count| Some(std::mem::replace(next, *next + count)))
            .collect();
        let mut all = vec![0u8; total as usize];
        let mut places = PartitionMut::new(&mut all[..], counts, starts);
        world.all_gather_varcount_into(&own.concat()[..], &mut places);

        let mut rest = &all[..];
        let mut next = |length: u64| rest.split_off(..length as usize).expect("the lengths add up");
        let statements = lengths.chunks(2).map(|pair| Statement {
            words: next(pair[0]).chunks(8).map(bytemuck::pod_read_unaligned).collect(),
            call: String::from_utf8_lossy(next(pair[1])).into_owned(),
        });
        Ok(statements.collect())
    }

    fn reduce(&self, parts: &mut [WirePart], combine: Combine) -> Result<()> {
        let mut parts: Vec<&mut WirePart> = parts.iter_mut().collect();
        parts.sort_by_key(|part| part.owner);
        for parts in parts.chunk_by_mut(|a, b| a.owner == b.owner) {
            match parts[0].dtype {
                DType::F32 => self.reduce_packed(parts, combine, |weight| weight as f32),
                DType::F64 => self.reduce_packed(parts, combine, |weight| weight),
                DType::I64 => self.reduce_packed(parts, combine, |_| 1i64),
                other => unreachable!("{other} is refused before a reduction"),
            }
        }
        Ok(())
    }

    fn broadcast(&self, parts: &mut [WirePart]) -> Result<()> {
        let world = SimpleCommunicator::world();
        for part in parts {
            let owner = part.owner.expect("a broadcast has an owner");
            let root = world.process_at_rank(owner as i32);
            let send =
                |all: &mut [u8]| all.chunks_mut(LONGEST).for_each(|c| root.broadcast_into(c));
            if owner == self.rank {
                // The call wants a mutable buffer even to read from, and this one may be shared.
                let mut copy = blank(part.dtype, &part.shape);
                bytes_mut(&mut copy).copy_from_slice(bytes(&packed(part.target())));
                send(bytes_mut(&mut copy));
            } else {
                send(bytes_mut(part.target()));
            }
        }
        Ok(())
    }

    fn all_to_all(&self, x: &Tensor) -> Result<Tensor> {
        let (x, mut result) = (packed(x), blank(x.dtype(), x.shape()));
        if i32::try_from(bytes(&x).len()).is_err() {
            return Err(too_long("the tensor of all_to_all"));
        }
        SimpleCommunicator::world().all_to_all_into(bytes(&x), bytes_mut(&mut result));
        Ok(result)
    }

    fn all_to_all_rows(&self, x: &Tensor, sent: &[usize], got: &[usize]) -> Result<Tensor> {
        let (x, row) = (packed(x), &x.shape()[1..]);
        let mut result = blank(x.dtype(), &[&[got.iter().sum::<usize>()][..], row].concat());
        if [&x, &result].iter().any(|x| i32::try_from(bytes(x).len()).is_err()) {
            return Err(too_long("the tensor of all_to_all"));
        }
        let row = row.iter().product::<usize>() * crate::traffic::width(x.dtype());
        let [(sent, sent_at), (got, got_at)] = [sent, got].map(|rows| {
            let counts: Vec<i32> = rows.iter().map(|rows| (rows * row) as i32).collect();
            let starts = counts.iter().scan(0, |at, n| Some(std::mem::replace(at, *at + n)));
            (counts.clone(), starts.collect::<Vec<i32>>())
        });
        SimpleCommunicator::world().all_to_all_varcount_into(
            &Partition::new(bytes(&x), sent, sent_at),
            &mut PartitionMut::new(bytes_mut(&mut result), got, got_at),
        );
        Ok(result)
    }

    fn end_job(&self, mut cause: Error) {
        match &mut cause {
            // Every rank has this one, and one line says it.
            Error::Launch(_) if self.rank != 0 => std::thread::sleep(LAUNCHERS_TIME),
            Error::Timeout { absent, .. } => {
                absent.extend(self.progress.awaited_rank().filter(|&rank| rank != self.rank));
            }
            _ => {}
        }
        abort(&cause.to_string())
    }

    fn shares_process(&self) -> bool {
        false
    }

    fn local_rank(&self) -> usize {
        self.local_rank
    }
}

fn too_long(what: &str) -> Error {
    let rank = SimpleCommunicator::world().rank() as usize;
    Error::Failed { rank, message: format!("{what} is over MPI's limit of 2 GiB") }
}
