//! What the files of `gradwright-tensor`'s `definitions` see in this crate, where each entry becomes
//! a twin. That crate has a module of the same name, under which each becomes a method.

pub(crate) use gradwright_macros::{graph, twins};
pub(crate) use gradwright_tensor::internal::{
    Arrangement, Contraction, Preparation, Stepped, broadcast, elements_for, expect_positions,
    expect_scatter, resolve_axes, resolve_axis,
};
pub(crate) use gradwright_tensor::internal::{
    Binary, Dims, FUSED_INPUTS, Fused, Labels, Regions, Statistic, Unary,
};
pub(crate) use gradwright_tensor::{
    Attention, DType, Device, Interpolation, Keep, Operand, Reduction, Shape, Tensor, with_device,
};
pub(crate) use gradwright_tensor::{Axes, Axis, INFER};

pub(crate) use crate::ops::Twins;
pub(crate) use crate::ops::elementwise::{record_binary, record_unary};
pub(crate) use crate::ops::join::cat;
pub(crate) use crate::recording::samples::SampleRule::Elementwise;
pub(crate) use crate::runtime::op::{Op, record_cut};
pub(crate) use crate::runtime::pullback::Boxed;

macro_rules! unary {
    ($($(#[$doc:meta])* $visibility:vis fn $name:ident(&self $(, $option:ident: f64)*) $formulas:tt)*) => {
        #[twins]
        #[allow(dead_code)]
        impl Twins<'_> {$(
            $visibility fn $name(self $(, $option: f64)*) -> (Tensor, Op) {
                let (name, op) = (stringify!($name), Unary::$name { $($option),* });
                record_unary(name, op, inputs![self], op.apply(name, self.0))
            }
        )*}
    };
}

macro_rules! binary {
    ($($(#[$doc:meta])* pub fn $name:ident(&self, other: impl Operand) $formulas:tt)*) => {
        #[twins]
        impl Twins<'_> {$(
            pub fn $name(self, other: impl Operand) -> (Tensor, Op) {
                record_binary(stringify!($name), Binary::$name, self.0, other, self.0.$name(other))
            }
        )*}
    };
}

macro_rules! stepped {
    ($($(#[$doc:meta])* pub fn $name:ident(&self) $formula:tt)*) => {
        #[twins]
        impl Twins<'_> {$(
            pub fn $name(self) -> (Tensor, Op) {
                record_cut(stringify!($name), &inputs![self], self.0.$name(), Elementwise)
            }
        )*}
    };
}

macro_rules! comparisons {
    ($($(#[$doc:meta])* pub fn $name:ident(&self, other: impl Operand) $test:tt)*) => {
        #[twins]
        impl Twins<'_> {$(
            pub fn $name(self, other: impl Operand) -> (Tensor, Op) {
                record_cut(stringify!($name), &inputs![self, other], self.0.$name(other), Elementwise)
            }
        )*}
    };
}

macro_rules! method {
    (
        $(#[$doc:meta])*
        pub fn $name:ident(&self $(, $parameter:ident: $type:ty)* $(,)?) { $composite:ident($($argument:expr),*) }
    ) => {
        #[twins]
        impl Twins<'_> {
            pub fn $name(self $(, $parameter: $type)*) -> (Tensor, Boxed) {
                $composite::__graph(self.0 $(, $argument)*)
            }
        }
    };
}
pub(crate) use {binary, comparisons, method, stepped, unary};
