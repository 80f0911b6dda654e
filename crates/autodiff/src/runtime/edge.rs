//! What a recorded op remembers of itself and of its inputs.

use gradwright_tensor::internal::{Dims, Value};

use super::spread::Carried;
use crate::recording::argument::Place;

/// Where an op's input came from.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Source {
    /// A constant, a frozen parameter, or no tensor.
    #[default]
    Constant,
    /// A trainable parameter.
    Param {
        /// Its id.
        id: u64,
        /// Its version when it was read.
        version: u64,
    },
    /// An earlier op.
    Activation(Value),
}

/// One recorded op.
#[derive(Clone, Copy, Debug)]
pub struct OpInfo {
    /// The op's name.
    pub name: &'static str,
    /// Its output.
    pub value: Value,
    /// False if it cuts the gradient, or has only constant inputs.
    pub passes_gradient: bool,
    /// Whether the output held a NaN or an infinity, in a pass that watches for them.
    pub non_finite: bool,
    /// Whether it held a NaN, in such a pass.
    pub nan: bool,
    /// Whether an argument held a NaN or an infinity, in such a pass.
    pub non_finite_input: bool,
}

/// Where the gradient of one input goes.
#[derive(Clone, Default)]
pub(crate) struct Edge {
    pub source: Source,
    pub shape: Dims,
    pub holds_samples: bool,
    /// Of an input that is no parameter, and holds no samples.
    pub carried: Carried,
    /// Whether no generated code leads from this op to the one that made the input.
    pub is_by_name: bool,
    pub place: Place,
}
