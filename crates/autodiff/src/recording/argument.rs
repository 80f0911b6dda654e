//! The arguments of an op, each with its place in the call.

use gradwright_tensor::internal::OperandValue;
use gradwright_tensor::{Operand, Tensor};

/// Where generated code expects the cotangent of an argument.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Place {
    /// Its position in the call, the receiver first.
    pub position: u8,
    /// Its position in that argument, if that is a sequence.
    pub item: Option<u32>,
}

impl Place {
    /// For an input that is no argument, to which generated code has no way.
    pub const BY_NAME: Self = Self { position: u8::MAX, item: None };
}

/// An argument that may be a tensor. In a twin, `inputs![…]` makes them from their names.
#[derive(Clone, Copy)]
pub(crate) struct Argument<'a> {
    pub place: Place,
    pub tensor: Option<&'a Tensor>,
}

impl<'a> Argument<'a> {
    pub fn new(position: usize, value: &'a impl MayBeTensor) -> Self {
        Self { place: Place { position: position as u8, item: None }, tensor: value.tensor() }
    }

    /// The items of the sequence at `position`.
    pub fn items(position: u8, items: impl IntoIterator<Item = &'a Tensor>) -> Vec<Self> {
        let argument = |(tensor, item)| Self {
            place: Place { position, item: Some(item) },
            tensor: Some(tensor),
        };
        items.into_iter().zip(0..).map(argument).collect()
    }

    /// An argument that is always a tensor.
    pub fn get(self) -> &'a Tensor {
        self.tensor.expect("the op has this input")
    }
}

pub(crate) trait MayBeTensor {
    fn tensor(&self) -> Option<&Tensor>;
}

impl MayBeTensor for Tensor {
    fn tensor(&self) -> Option<&Tensor> {
        Some(self)
    }
}

impl MayBeTensor for &Tensor {
    fn tensor(&self) -> Option<&Tensor> {
        Some(self)
    }
}

impl MayBeTensor for Option<&Tensor> {
    fn tensor(&self) -> Option<&Tensor> {
        *self
    }
}

impl MayBeTensor for &dyn Operand {
    fn tensor(&self) -> Option<&Tensor> {
        match self.value() {
            OperandValue::Tensor(tensor) => Some(tensor),
            OperandValue::Number(_) => None,
        }
    }
}
