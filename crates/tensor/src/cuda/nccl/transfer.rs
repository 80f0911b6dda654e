//! One tensor's part in a collective.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};

use cudarc::driver::sys::CUstream;

use super::library::{self, Comm, Nccl};
use crate::copy::{filled_on, row_major};
use crate::cuda::memory::address_of;
use crate::kernels::{packed, weighted_sum};
use crate::{DType, Device, Tensor};

/// A row-major tensor on a card, and what NCCL is to do with it, in place.
pub struct Transfer {
    tensor: Tensor,
    kind: Kind,
}

#[derive(Clone, Copy)]
enum Kind {
    Reduce { op: c_int, root: Option<usize> },
    Broadcast { root: usize },
    Send { to: usize },
    Receive { from: usize },
}

impl Transfer {
    /// The sum over the ranks of `weight · x`, for `root` or else for all. An integer has no weight.
    #[track_caller]
    pub fn sum(x: &Tensor, weight: f64, root: Option<usize>) -> Self {
        let tensor = if x.dtype().is_float() { weighted_sum(&[(x, weight)]) } else { row_major(x) };
        Self { tensor, kind: Kind::Reduce { op: library::SUM, root } }
    }

    /// The same, from a rank that adds nothing.
    #[track_caller]
    pub fn sum_of_others(card: Device, dtype: DType, shape: &[usize], root: Option<usize>) -> Self {
        let tensor = filled_on(card, shape, 0.0, dtype);
        Self { tensor, kind: Kind::Reduce { op: library::SUM, root } }
    }

    /// The largest over the ranks.
    #[track_caller]
    pub fn max(x: &Tensor, root: Option<usize>) -> Self {
        Self { tensor: row_major(x), kind: Kind::Reduce { op: library::MAX, root } }
    }

    /// A broadcast from this rank, which is `root`.
    #[track_caller]
    pub fn to_all(x: &Tensor, root: usize) -> Self {
        Self { tensor: packed(x), kind: Kind::Broadcast { root } }
    }

    /// A broadcast from another rank.
    #[track_caller]
    pub fn from_root(card: Device, dtype: DType, shape: &[usize], root: usize) -> Self {
        Self { tensor: Tensor::stale_on(card, dtype, shape), kind: Kind::Broadcast { root } }
    }

    /// Sends the next `sent[r]` rows of `x` to each rank `r`. Also gives the tensor that will hold
    /// the `received[r]` rows from each, in rank order.
    #[track_caller]
    pub fn exchange(x: &Tensor, sent: &[usize], received: &[usize]) -> (Vec<Self>, Tensor) {
        let shape = [&[received.iter().sum()], &x.shape()[1..]].concat();
        let result = Tensor::stale_on(x.device(), x.dtype(), &shape);
        let pieces = |x: &Tensor, rows| x.split_sizes(rows, 0).into_iter().enumerate();
        let sends = pieces(&packed(x), sent).map(|(to, x)| (x, Kind::Send { to }));
        let receives = pieces(&result, received).map(|(from, x)| (x, Kind::Receive { from }));
        (sends.chain(receives).map(|(tensor, kind)| Self { tensor, kind }).collect(), result)
    }

    /// Where the result will be. No op may read it before its [`Flight`](super::Flight) is dropped.
    pub fn result(&self) -> Tensor {
        self.tensor.clone()
    }

    pub(super) fn is_collective(&self) -> bool {
        matches!(self.kind, Kind::Reduce { .. } | Kind::Broadcast { .. })
    }

    pub(super) fn bytes(&self) -> usize {
        self.tensor.numel() * self.tensor.dtype().bytes()
    }

    pub(super) fn address_on(&self, card: usize) -> u64 {
        assert_eq!(self.tensor.device(), Device::Cuda(card), "a communicator has one card");
        address_of(&self.tensor)
    }

    /// Makes the call, and gives its status.
    ///
    /// # Safety
    /// `address` is the tensor's, which lives until the stream has done the work. `comm` is alive,
    /// on the tensor's card, and in use by no other thread.
    pub(super) unsafe fn call(
        &self,
        nccl: &Nccl,
        address: u64,
        comm: Comm,
        stream: CUstream,
    ) -> c_int {
        let (at, count, bytes) = (address as *mut c_void, self.tensor.numel(), self.bytes());
        let dtype = || match self.tensor.dtype() {
            DType::F32 => library::FLOAT32,
            DType::F64 => library::FLOAT64,
            DType::I64 => library::INT64,
            other => unreachable!("{other} is refused before a reduction"),
        };
        let raw = library::UINT8;
        // SAFETY: the caller's promise, and each count is the tensor's. NCCL writes only to the
        // tensors that were made for it, which nothing else has been given to read yet.
        unsafe {
            match self.kind {
                Kind::Reduce { op, root: None } => {
                    (nccl.ncclAllReduce)(at, at, count, dtype(), op, comm, stream)
                }
                Kind::Reduce { op, root: Some(root) } => {
                    (nccl.ncclReduce)(at, at, count, dtype(), op, root as c_int, comm, stream)
                }
                Kind::Broadcast { root } => {
                    (nccl.ncclBroadcast)(at, at, bytes, raw, root as c_int, comm, stream)
                }
                Kind::Send { to } => (nccl.ncclSend)(at, bytes, raw, to as c_int, comm, stream),
                Kind::Receive { from } => {
                    (nccl.ncclRecv)(at, bytes, raw, from as c_int, comm, stream)
                }
            }
        }
    }
}
