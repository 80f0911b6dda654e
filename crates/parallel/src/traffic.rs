//! Counting the bytes that a rank sends.

use std::ops::Deref;
use std::sync::atomic::{AtomicU64, Ordering};

use gradwright_autodiff::{DType, Tensor};

use crate::World;
use crate::error::Result;
use crate::transport::staged::Staged;
use crate::transport::{Combine, WirePart};

impl World {
    /// The bytes that this rank has sent so far, the descriptions of its calls included.
    ///
    /// They are counted from the sizes of its collectives, as a ring sends them. So thread ranks,
    /// which send nothing, predict the traffic of a network. It involves no other rank.
    pub fn bytes_sent(&self) -> Result<u64> {
        self.run("bytes_sent", |world| Ok(world.link().sent.load(Ordering::Relaxed)))
    }
}

/// A rank's transport, with a count of what passes.
pub(crate) struct Metered<'a> {
    pub staged: &'a Staged,
    pub sent: &'a AtomicU64,
}

impl Metered<'_> {
    /// See [`Staged::agree`].
    pub fn agree(&self, call: String, words: Vec<u64>) -> Result<Vec<Vec<u64>>> {
        self.count((call.len() + size_of_val(&words[..])) * (self.size - 1));
        self.staged.agree(call, words)
    }

    /// See [`Staged::reduce`].
    pub fn reduce(&self, parts: &mut [WirePart], how: Combine) -> Result<()> {
        for part in &*parts {
            let bytes = part.numel() * width(part.dtype);
            self.count(match part.owner {
                Some(owner) if owner == self.rank => 0,
                Some(_) => bytes,
                None => 2 * bytes * (self.size - 1) / self.size,
            });
        }
        self.staged.reduce(parts, how)
    }

    /// See [`Staged::broadcast`].
    pub fn broadcast(&self, parts: &mut [WirePart]) -> Result<()> {
        let next = (self.rank + 1) % self.size;
        for part in parts.iter().filter(|part| !part.is_for(next)) {
            self.count(part.numel() * width(part.dtype));
        }
        self.staged.broadcast(parts)
    }

    /// See [`Staged::all_to_all`].
    pub fn all_to_all(&self, x: &Tensor) -> Result<Tensor> {
        self.count(x.numel() * width(x.dtype()) / self.size * (self.size - 1));
        self.staged.all_to_all(x)
    }

    /// See [`Staged::all_to_all_rows`].
    pub fn all_to_all_rows(&self, x: &Tensor, sent: &[usize], got: &[usize]) -> Result<Tensor> {
        let row = x.shape()[1..].iter().product::<usize>() * width(x.dtype());
        self.count((x.size(0) - sent[self.rank]) * row);
        self.staged.all_to_all_rows(x, sent, got)
    }

    fn count(&self, bytes: usize) {
        self.sent.fetch_add(bytes as u64, Ordering::Relaxed);
    }
}

impl Deref for Metered<'_> {
    type Target = Staged;
    fn deref(&self) -> &Staged {
        self.staged
    }
}

/// The bytes of one element.
pub(crate) fn width(dtype: DType) -> usize {
    match dtype {
        DType::F64 | DType::I64 => 8,
        DType::F32 => 4,
        DType::Bool => 1,
        _ => 2,
    }
}
