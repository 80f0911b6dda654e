//! Ranks as threads of one process, which read each other's tensors where they lie.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use gradwright_autodiff::__internal::tensor::{bytes, bytes_mut, packed, weighted_sum};
use gradwright_autodiff::{Tensor, cat};

use super::{Combine, END, Link, Statement, WirePart, name_of};
use crate::error::{Error, Result};
use crate::world::share;

/// How long a rank polls before it sleeps. Ranks in step arrive sooner than a sleeper wakes.
const POLL: Duration = Duration::from_micros(500);
/// From this many elements, a sum that all ranks need is worth dividing among them.
const DIVIDED_FROM: usize = 1 << 14;

/// What one rank shows to all in one round.
enum Post {
    Statement(Statement),
    Tensors(Vec<Option<Tensor>>),
}

impl Post {
    fn tensor(&self, at: usize) -> &Tensor {
        let Self::Tensors(tensors) = self else { unreachable!("the ranks agreed on the call") };
        tensors[at].as_ref().expect("the ranks agreed on who gives a tensor")
    }
}

/// Where the ranks of one launch meet.
pub(crate) struct Board {
    state: Mutex<BoardState>,
    changed: Condvar,
    /// How many rounds each rank has posted to.
    rounds: Vec<AtomicU64>,
    timeout: Duration,
}

struct BoardState {
    /// The posts that have not been read yet, by reader and then by writer.
    inboxes: Vec<Vec<VecDeque<Arc<Post>>>>,
    failure: Option<Error>,
    running: usize,
}

impl Board {
    pub fn new(size: usize, timeout: Duration) -> Arc<Self> {
        let inboxes = vec![vec![VecDeque::new(); size]; size];
        Arc::new(Self {
            state: Mutex::new(BoardState { inboxes, failure: None, running: size }),
            changed: Condvar::new(),
            rounds: (0..size).map(|_| AtomicU64::new(0)).collect(),
            timeout,
        })
    }

    /// The first failure wakes every waiting rank, and is what they all report.
    pub fn fail(&self, failure: Error) {
        self.lock().failure.get_or_insert(failure);
        self.changed.notify_all();
    }

    /// Counts a rank out, maybe with a failure.
    pub fn leave(&self, failure: Option<Error>) {
        let mut state = self.lock();
        state.running -= 1;
        state.failure = state.failure.take().or(failure);
        self.changed.notify_all();
    }

    /// Waits until all ranks have left, or until `grace` after a failure. Returns the failure, and
    /// whether they have all left.
    pub fn wait_for_ranks(&self, grace: Duration) -> (Option<Error>, bool) {
        let state = self.changed.wait_while(self.lock(), |s| s.running > 0 && s.failure.is_none());
        let state = state.unwrap_or_else(PoisonError::into_inner);
        let state = self.changed.wait_timeout_while(state, grace, |state| state.running > 0);
        let (state, _) = state.unwrap_or_else(PoisonError::into_inner);
        (state.failure.clone(), state.running == 0)
    }

    fn lock(&self) -> MutexGuard<'_, BoardState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One rank's side of a [`Board`].
pub(crate) struct ThreadLink {
    pub board: Arc<Board>,
    pub rank: usize,
}

impl ThreadLink {
    fn size(&self) -> usize {
        self.board.rounds.len()
    }

    /// Shows `post` to every rank, and returns what each has shown in this round.
    fn exchange(&self, post: Post) -> Result<Vec<Arc<Post>>> {
        let (board, post) = (&*self.board, Arc::new(post));
        let mut state = board.lock();
        state.inboxes.iter_mut().for_each(|inbox| inbox[self.rank].push_back(post.clone()));
        // Counted under the lock, so that the last rank to arrive knows it, and wakes the others.
        let round = board.rounds[self.rank].fetch_add(1, Ordering::Relaxed) + 1;
        let is_behind = |rounds: &AtomicU64| rounds.load(Ordering::Relaxed) < round;
        let is_last = !board.rounds.iter().any(is_behind);
        drop(state);
        if is_last {
            board.changed.notify_all();
        }
        let started = Instant::now();
        while board.rounds.iter().any(is_behind) && started.elapsed() < POLL {
            std::thread::yield_now();
        }

        let call = match &*post {
            Post::Statement(statement) => name_of(&statement.call),
            Post::Tensors(_) => "a transfer",
        };
        // Rank 0 may well go on alone for long, to evaluate or to save.
        let timeout = if call == END { Duration::MAX } else { board.timeout };
        let incomplete =
            |state: &BoardState| state.inboxes[self.rank].iter().any(VecDeque::is_empty);
        let waiting = |state: &mut BoardState| incomplete(state) && state.failure.is_none();
        let state = board.changed.wait_timeout_while(board.lock(), timeout, waiting);
        let (mut state, _) = state.unwrap_or_else(PoisonError::into_inner);
        if incomplete(&state) {
            let inbox = &state.inboxes[self.rank];
            let absent = (0..self.size()).filter(|&rank| inbox[rank].is_empty()).collect();
            let (rank, call) = (self.rank, call.to_owned());
            board.changed.notify_all();
            let timeout = Error::Timeout { rank, call, absent, after: timeout };
            return Err(state.failure.get_or_insert(timeout).clone());
        }
        Ok(state.inboxes[self.rank].iter_mut().filter_map(VecDeque::pop_front).collect())
    }

    /// Waits until no rank holds another's tensors, so that each buffer can be written in place
    /// again, and returns to the pool of the thread that made it.
    fn release(&self, posts: Vec<Arc<Post>>) -> Result<()> {
        drop(posts);
        self.exchange(Post::Tensors(Vec::new())).map(drop)
    }

    /// Whether each rank sums one piece. With two ranks, joining the pieces costs what that saves.
    fn divides(&self, part: &WirePart) -> bool {
        part.owner.is_none() && self.size() > 2 && part.numel() >= DIVIDED_FROM
    }

    /// What this rank computes of a part: all of it, or its piece.
    fn combine(&self, part: &WirePart, at: usize, posts: &[Arc<Post>], how: Combine) -> Tensor {
        let piece = self.divides(part).then(|| share(part.numel(), self.rank, self.size()));
        let givers = posts.iter().zip(&part.weights).filter(|(_, weight)| **weight != 0.0);
        let terms = givers.map(|(post, &weight)| match (post.tensor(at), &piece) {
            (x, Some(piece)) => {
                (x.reshape([x.numel()]).narrow(0, piece.start, piece.len()), weight)
            }
            (x, None) => (x.clone(), weight),
        });
        let terms: Vec<(Tensor, f64)> = terms.collect();
        if part.dtype.is_float() {
            return weighted_sum(&terms.iter().map(|(x, weight)| (x, *weight)).collect::<Vec<_>>());
        }
        let mut total = terms[0].0.to_vec::<i64>();
        for (term, _) in &terms[1..] {
            for (total, value) in total.iter_mut().zip(term.to_vec()) {
                *total = match how {
                    Combine::Sum => total.wrapping_add(value),
                    Combine::Max => value.max(*total),
                };
            }
        }
        Tensor::from_vec(total, terms[0].0.shape())
    }
}

impl Link for ThreadLink {
    fn statements(&self, statement: Statement) -> Result<Vec<Statement>> {
        if self.size() == 1 {
            return Ok(vec![statement]);
        }
        let posts = self.exchange(Post::Statement(statement))?;
        let statements = posts.iter().map(|post| match &**post {
            Post::Statement(statement) => statement.clone(),
            Post::Tensors(_) => unreachable!("every call starts with a statement"),
        });
        Ok(statements.collect())
    }

    fn reduce(&self, parts: &mut [WirePart], how: Combine) -> Result<()> {
        let given: Vec<_> = parts.iter().map(|part| part.value.as_ref().map(packed)).collect();
        let mut posts = self.exchange(Post::Tensors(given.clone()))?;
        let mut pieces = vec![None; parts.len()];
        for (at, part) in parts.iter_mut().enumerate().filter(|(_, part)| part.is_for(self.rank)) {
            let result = Some(self.combine(part, at, &posts, how));
            *(if self.divides(part) { &mut pieces[at] } else { &mut part.value }) = result;
        }
        if pieces.iter().any(Option::is_some) {
            posts = self.exchange(Post::Tensors(pieces.clone()))?;
            for (at, part) in parts.iter_mut().enumerate().filter(|(_, part)| self.divides(part)) {
                let pieces: Vec<&Tensor> = posts.iter().map(|post| post.tensor(at)).collect();
                part.value = Some(cat(&pieces, 0).reshape(&part.shape[..]));
            }
        }
        self.release(posts)
    }

    fn broadcast(&self, parts: &mut [WirePart]) -> Result<()> {
        let own =
            |part: &WirePart| part.value.as_ref().filter(|_| part.is_for(self.rank)).map(packed);
        let given: Vec<_> = parts.iter().map(own).collect();
        let posts = self.exchange(Post::Tensors(given.clone()))?;
        for (at, part) in parts.iter_mut().enumerate() {
            if let Some(owner) = part.owner.filter(|&owner| owner != self.rank) {
                bytes_mut(part.target()).copy_from_slice(bytes(posts[owner].tensor(at)));
            }
        }
        self.release(posts)
    }

    fn all_to_all(&self, x: &Tensor) -> Result<Tensor> {
        let rows = x.size(0) / self.size();
        let posts = self.exchange(Post::Tensors(vec![Some(x.clone())]))?;
        let pieces = posts.iter().map(|post| post.tensor(0).narrow(0, self.rank * rows, rows));
        let joined = cat(&pieces.collect::<Vec<_>>(), 0);
        self.release(posts).map(|()| joined)
    }

    fn all_to_all_rows(&self, x: &Tensor, sent: &[usize], _: &[usize]) -> Result<Tensor> {
        let pieces = x.split_sizes(sent, 0).into_iter().map(Some);
        let posts = self.exchange(Post::Tensors(pieces.collect()))?;
        let joined = cat(&posts.iter().map(|post| post.tensor(self.rank)).collect::<Vec<_>>(), 0);
        self.release(posts).map(|()| joined)
    }

    fn end_job(&self, cause: Error) {
        self.board.fail(cause);
    }

    fn shares_process(&self) -> bool {
        true
    }

    fn local_rank(&self) -> usize {
        self.rank
    }
}
