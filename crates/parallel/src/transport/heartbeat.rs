//! Noticing that a process of an MPI job has gone silent, whatever its rank is doing.
//!
//! MPI waits for ever for a host that has lost its link or its power. So a thread of each process
//! sends empty messages, whose tags say all, between rank 0 and each of the others.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use mpi::Tag;
use mpi::request::{Request, StaticScope};
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, Destination, Source};

const POLL: Duration = Duration::from_millis(50);
const POLLS_FOR_A_BEAT: usize = 5;
/// At the end, where a slow poll would hold up the program.
const LAST_POLL: Duration = Duration::from_millis(1);
/// A rank's last message. MPI promises no larger tag.
const FAREWELL: Tag = 32_767;
/// No rank gets more than one call ahead, so a count needs only its remainder by this.
const CYCLE: usize = 4;
const NOTHING: &[u8] = &[];

/// How far the ranks have come. Each tells rank 0 its calls, and is told who is behind.
#[derive(Default)]
pub(super) struct Progress {
    /// The collectives that this rank has entered.
    calls: AtomicUsize,
    /// One more than the first rank that others are waiting for, or 0.
    behind: AtomicUsize,
}

impl Progress {
    pub fn enter_call(&self) {
        self.calls.fetch_add(1, Ordering::Relaxed);
    }

    /// As it was a moment ago, so it is right only after a long wait.
    pub fn awaited_rank(&self) -> Option<usize> {
        self.behind.load(Ordering::Relaxed).checked_sub(1)
    }
}

pub(super) struct Heartbeat {
    stop: Sender<()>,
    thread: JoinHandle<()>,
}

impl Heartbeat {
    /// A collective. `hosts` has each rank's, and `abort` is given the cause if one goes silent.
    pub fn start(
        hosts: Vec<String>,
        progress: Arc<Progress>,
        silence: Duration,
        abort: fn(&str) -> !,
    ) -> Self {
        let ((stop, stopped), (ready, is_ready)) = (channel(), channel::<()>());
        let thread = std::thread::spawn(move || {
            // Communicators stay on the thread that made them.
            let ranks = SimpleCommunicator::world().duplicate();
            drop(ready);
            let rank = ranks.rank() as usize;
            let watched = if rank == 0 { 1..hosts.len() } else { 0..1 };
            let peer = |rank| Peer { rank, silence: Some(Duration::ZERO), calls: 0 };
            let (peers, sending) = (watched.map(peer).collect(), Vec::new());
            Watch { ranks, rank, hosts, peers, sending, progress, silence, abort }.run(&stopped);
        });
        let _ = is_ready.recv();
        Self { stop, thread }
    }

    /// A collective, which leaves no message on its way.
    pub fn stop(self) {
        drop(self.stop);
        self.thread.join().expect("it does not panic");
    }
}

struct Peer {
    rank: usize,
    /// How long we have listened in vain, until its farewell. Time for which this process was
    /// itself suspended does not count.
    silence: Option<Duration>,
    calls: usize,
}

struct Watch {
    ranks: SimpleCommunicator,
    rank: usize,
    hosts: Vec<String>,
    peers: Vec<Peer>,
    /// A blocking send to a dead host would hold up the others' beats.
    sending: Vec<Request<'static, [u8]>>,
    progress: Arc<Progress>,
    silence: Duration,
    abort: fn(&str) -> !,
}

impl Watch {
    fn run(mut self, stopped: &Receiver<()>) {
        for poll in 0.. {
            if poll % POLLS_FOR_A_BEAT == 0 {
                self.send(self.news());
            }
            if stopped.recv_timeout(POLL) != Err(RecvTimeoutError::Timeout) {
                break;
            }
            self.listen(POLL);
        }
        self.send(FAREWELL);
        while self.peers.iter().any(|peer| peer.silence.is_some()) {
            std::thread::sleep(LAST_POLL);
            self.listen(LAST_POLL);
        }
        self.sending.into_iter().for_each(Request::wait_without_status);
    }

    fn news(&self) -> Tag {
        let own = self.progress.calls.load(Ordering::Relaxed) % CYCLE;
        if self.rank != 0 {
            return own as Tag;
        }
        let mut calls = [own].into_iter().chain(self.peers.iter().map(|peer| peer.calls));
        let mut is_reached = [false; CYCLE];
        calls.clone().for_each(|calls| is_reached[calls] = true);
        let behind = calls.position(|calls| is_reached[(calls + 1) % CYCLE]).map_or(0, |r| r + 1);
        self.progress.behind.store(behind, Ordering::Relaxed);
        Tag::try_from(behind).ok().filter(|&tag| tag < FAREWELL).unwrap_or(0)
    }

    fn send(&mut self, tag: Tag) {
        for peer in &self.peers {
            let peer = self.ranks.process_at_rank(peer.rank as i32);
            self.sending.push(peer.immediate_send_with_tag(StaticScope, NOTHING, tag));
        }
    }

    fn listen(&mut self, waited: Duration) {
        self.sending = self.sending.drain(..).filter_map(|request| request.test().err()).collect();
        self.peers.iter_mut().flat_map(|peer| &mut peer.silence).for_each(|time| *time += waited);
        while let Some((message, status)) = self.ranks.any_process().immediate_matched_probe() {
            message.matched_receive_into(&mut [0u8; 0][..]);
            let peer = &mut self.peers[(status.source_rank() as usize).saturating_sub(1)];
            peer.silence = (status.tag() != FAREWELL).then_some(Duration::ZERO);
            match status.tag() {
                FAREWELL => {}
                calls if self.rank == 0 => peer.calls = calls as usize,
                behind => self.progress.behind.store(behind as usize, Ordering::Relaxed),
            }
        }
        if self.peers.iter().any(|peer| peer.silence >= Some(self.silence)) {
            (self.abort)(&self.cause());
        }
    }

    fn cause(&self) -> String {
        // The ranks of a lost host fell silent within a beat of each other.
        let mut silent = self.peers.iter().filter(|peer| peer.silence >= Some(self.silence / 2));
        let first = silent.next().expect("a rank is silent").rank;
        let others = match silent.count() {
            0 => String::new(),
            more => format!(", nor from {more} more"),
        };
        format!(
            "rank {} has heard nothing for {:?} from rank {first} on {}{others}: a link or a host \
             is down, or the process is stopped",
            self.rank, self.silence, self.hosts[first]
        )
    }
}
