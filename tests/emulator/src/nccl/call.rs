//! One call that moves data: who reads and writes, what must match, and the arithmetic.

use std::ffi::c_int;

use super::{Result, refuse};

/// The name and the size of each `ncclDataType_t`.
const TYPES: [(&str, usize); 10] = [
    ("int8", 1),
    ("uint8", 1),
    ("int32", 4),
    ("uint32", 4),
    ("int64", 8),
    ("uint64", 8),
    ("float16", 2),
    ("float32", 4),
    ("float64", 8),
    ("bfloat16", 2),
];

// Values of `ncclRedOp_t`.
const SUM: c_int = 0;
const MAX: c_int = 2;

#[derive(Clone, Copy)]
pub struct Call {
    pub kind: Kind,
    pub from: u64,
    pub to: u64,
    pub count: usize,
    pub dtype: c_int,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    AllReduce { op: c_int },
    Reduce { op: c_int, root: usize },
    Broadcast { root: usize },
    Send { peer: usize },
    Recv { peer: usize },
}

use Kind::*;

impl Call {
    pub(super) fn check(&self, ranks: usize) -> Result {
        let Some(&(name, size)) = TYPES.get(self.dtype as usize) else {
            return refuse!(InvalidArgument, "unknown data type {}", self.dtype);
        };
        if let Reduce { root: rank, .. }
        | Broadcast { root: rank }
        | Send { peer: rank }
        | Recv { peer: rank } = self.kind
            && rank >= ranks
        {
            return refuse!(InvalidArgument, "there is no rank {} among {ranks}", rank as c_int);
        }
        if let AllReduce { op } | Reduce { op, .. } = self.kind
            && !(matches!(op, SUM | MAX) && matches!(name, "int64" | "float32" | "float64"))
        {
            return refuse!(InvalidArgument, "reduction {op} of {name} is not emulated");
        }
        match self.count.checked_mul(size) {
            Some(_) => Ok(()),
            None => refuse!(InvalidArgument, "a count of {} overflows", self.count),
        }
    }

    pub fn element_bytes(&self) -> usize {
        TYPES[self.dtype as usize].1
    }

    pub fn bytes(&self) -> usize {
        self.count * self.element_bytes()
    }

    /// Whether it reads `from` on this rank.
    pub fn reads(&self, rank: usize) -> bool {
        match self.kind {
            Broadcast { root } => root == rank,
            kind => !matches!(kind, Recv { .. }),
        }
    }

    /// Whether it writes `to` on this rank.
    pub fn writes(&self, rank: usize) -> bool {
        match self.kind {
            Reduce { root, .. } => root == rank,
            Broadcast { root } => root != rank || self.from != self.to,
            kind => !matches!(kind, Send { .. }),
        }
    }

    /// Whether data goes from `giver` to `taker`, of which one has made the call.
    pub fn flows(&self, giver: usize, taker: usize) -> bool {
        match self.kind {
            AllReduce { .. } => true,
            Reduce { root, .. } | Send { peer: root } => root == taker,
            Broadcast { root } | Recv { peer: root } => root == giver,
        }
    }

    /// What `peer` must say of its own call, if the call of `rank` concerns it.
    pub fn as_seen_by(&self, rank: usize, peer: usize) -> Option<String> {
        let what = format!("{} {}", self.count, TYPES[self.dtype as usize].0);
        let how = |op| if op == SUM { "sum" } else { "max" };
        Some(match self.kind {
            AllReduce { op } => format!("an all-reduce ({}) of {what}", how(op)),
            Reduce { op, root } => format!("a reduce ({}) of {what} to rank {root}", how(op)),
            Broadcast { root } => format!("a broadcast of {what} from rank {root}"),
            Send { peer: to } if to == peer => format!("{what} from rank {rank} to rank {to}"),
            Recv { peer: from } if from == peer => {
                format!("{what} from rank {from} to rank {rank}")
            }
            Send { .. } | Recv { .. } => return None,
        })
    }

    /// The result, from what each giver gave, in rank order. NCCL promises no order for a sum, so
    /// this takes one that a caller would not expect.
    pub fn result(&self, mut given: Vec<&[u8]>) -> Vec<u8> {
        let mut total = given.pop().expect("a rank gives").to_vec();
        let (AllReduce { op } | Reduce { op, .. }) = self.kind else { return total };
        for term in given.into_iter().rev() {
            macro_rules! fold {
                ($type:ty, $add:expr) => {
                    for (total, term) in total.as_chunks_mut().0.iter_mut().zip(term.as_chunks().0)
                    {
                        let [a, b] = [*total, *term].map(<$type>::from_le_bytes);
                        *total = if op == SUM { $add(a, b) } else { a.max(b) }.to_le_bytes();
                    }
                };
            }
            match TYPES[self.dtype as usize].0 {
                "int64" => fold!(i64, i64::wrapping_add),
                "float32" => fold!(f32, std::ops::Add::add),
                _ => fold!(f64, std::ops::Add::add),
            }
        }
        total
    }
}
