//! The one interface behind which threads and MPI sit.

pub(crate) mod background;
pub(crate) mod cards;
#[cfg(feature = "mpi")]
mod heartbeat;
#[cfg(feature = "mpi")]
pub(crate) mod mpi;
pub(crate) mod staged;
pub(crate) mod threads;
mod watchdog;
pub(crate) mod wire;

use gradwright_autodiff::__internal::tensor::blank;
use gradwright_autodiff::{DType, Device, Tensor};

use crate::error::{Error, Result};

/// What a rank says before a collective moves any data.
#[derive(Clone, Debug)]
pub(crate) struct Statement {
    /// What must be the same on all ranks. The first line names the call.
    pub call: String,
    /// What may differ, such as sample counts.
    pub words: Vec<u64>,
}

/// One tensor of a collective. All but `value` and `device` is the same on every rank.
#[derive(Debug)]
pub(crate) struct WirePart {
    /// This rank's input, if it has one, and afterwards its result, if it gets one.
    pub value: Option<Tensor>,
    /// Where this rank wants its result.
    pub device: Device,
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// Each rank's factor in a sum of floats. A rank whose factor is 0 needs no value.
    pub weights: Vec<f64>,
    /// The one rank that receives a reduction, or that sends a broadcast.
    pub owner: Option<usize>,
}

impl WirePart {
    pub fn new(value: Tensor, weights: Vec<f64>, owner: Option<usize>) -> Self {
        let (device, dtype, shape) = (value.device(), value.dtype(), value.shape().to_vec());
        Self { value: Some(value), device, dtype, shape, weights, owner }
    }

    /// A part for `owner` to broadcast. Other ranks may give a tensor to be overwritten.
    pub fn sent_by(
        owner: usize,
        value: Option<Tensor>,
        device: Device,
        dtype: DType,
        shape: &[usize],
    ) -> Self {
        Self {
            value,
            device,
            dtype,
            shape: shape.to_vec(),
            weights: Vec::new(),
            owner: Some(owner),
        }
    }

    pub fn numel(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn is_for(&self, rank: usize) -> bool {
        self.owner.is_none_or(|owner| owner == rank)
    }

    /// The tensor on the host to write the result into.
    pub fn target(&mut self) -> &mut Tensor {
        self.value.get_or_insert_with(|| blank(self.dtype, &self.shape))
    }

    pub fn into_value(self) -> Tensor {
        self.value.expect("this rank gave or received the part")
    }
}

/// How a reduction combines the ranks' values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Combine {
    /// Weighted for floats, plain for integers.
    Sum,
    /// For integers only.
    Max,
}

/// One rank's blocking connection to the others, for tensors on the host.
///
/// The methods that move tensors trust that the ranks agree: call [`agree`](Self::agree) first.
pub(crate) trait Link: Send + Sync {
    /// Every rank's statement, in rank order.
    fn statements(&self, statement: Statement) -> Result<Vec<Statement>>;

    /// Combines each part over the ranks. The parts have one dtype, which is no half.
    fn reduce(&self, parts: &mut [WirePart], combine: Combine) -> Result<()>;

    /// Copies each part from its owner to the other ranks.
    fn broadcast(&self, parts: &mut [WirePart]) -> Result<()>;

    /// Sends the `r`th equal piece of `x` to rank `r`, and joins the pieces that arrive.
    fn all_to_all(&self, x: &Tensor) -> Result<Tensor>;

    /// Sends the next `sent[r]` rows of `x` to rank `r`, and joins the `got[r]` that come from it.
    fn all_to_all_rows(&self, x: &Tensor, sent: &[usize], got: &[usize]) -> Result<Tensor>;

    /// Ends the job from a thread that is not the rank's, which may never return.
    fn end_job(&self, cause: Error);

    /// Whether the ranks are threads of one process.
    fn shares_process(&self) -> bool;

    /// This rank's number among those on its host.
    fn local_rank(&self) -> usize;

    /// Checks that all ranks are in the same call, and returns each rank's words.
    fn agree(&self, call: String, words: Vec<u64>) -> Result<Vec<Vec<u64>>> {
        let statements = self.statements(Statement { call, words })?;
        match statements.iter().position(|statement| statement.call != statements[0].call) {
            Some(rank) => Err(mismatch(&statements[0].call, rank, &statements[rank].call)),
            None => Ok(statements.into_iter().map(|statement| statement.words).collect()),
        }
    }
}

/// The last call of every rank, so that one that leaves early is a mismatch and not a hang.
pub(crate) const END: &str = "the end of its program";

/// The first line of a call's description.
pub(crate) fn name_of(call: &str) -> &str {
    call.lines().next().unwrap_or_default()
}

fn mismatch(first: &str, rank: usize, other: &str) -> Error {
    let line = first.lines().zip(other.lines()).take_while(|(a, b)| a == b).count();
    let [ours, theirs] = [first, other].map(|call| call.lines().nth(line).unwrap_or("nothing"));
    Error::Mismatch(match line {
        0 => format!("rank 0 is at {ours}, but rank {rank} is at {theirs}"),
        _ => format!("in {}, rank 0 has {ours} where rank {rank} has {theirs}", name_of(first)),
    })
}
