// Written by `cargo xtask codegen` from xtask/src/codegen/table.rs. Do not edit.

use crate::cpu::elementwise::{Binary, Comparison, Unary};
use crate::ops::arithmetic::apply;
use crate::{Operand, Tensor};

impl Tensor {
    /// The exponential, `eˣ`.
    #[track_caller]
    pub fn exp(&self) -> Tensor {
        self.unary("exp", Unary::Exp)
    }

    /// The natural logarithm.
    #[track_caller]
    pub fn log(&self) -> Tensor {
        self.unary("log", Unary::Log)
    }

    /// `ln(1 + x)`, exact near 0.
    #[track_caller]
    pub fn log1p(&self) -> Tensor {
        self.unary("log1p", Unary::Log1p)
    }

    /// The square root.
    #[track_caller]
    pub fn sqrt(&self) -> Tensor {
        self.unary("sqrt", Unary::Sqrt)
    }

    /// The sine, of radians.
    #[track_caller]
    pub fn sin(&self) -> Tensor {
        self.unary("sin", Unary::Sin)
    }

    /// The cosine, of radians.
    #[track_caller]
    pub fn cos(&self) -> Tensor {
        self.unary("cos", Unary::Cos)
    }

    /// The absolute value.
    #[track_caller]
    pub fn abs(&self) -> Tensor {
        self.unary("abs", Unary::Abs)
    }

    /// The hyperbolic tangent.
    #[track_caller]
    pub fn tanh(&self) -> Tensor {
        self.unary("tanh", Unary::Tanh)
    }

    /// The logistic function, `1/(1 + e⁻ˣ)`.
    #[track_caller]
    pub fn sigmoid(&self) -> Tensor {
        self.unary("sigmoid", Unary::Sigmoid)
    }

    /// `x·sigmoid(x)`.
    #[track_caller]
    pub fn silu(&self) -> Tensor {
        self.unary("silu", Unary::Silu)
    }

    /// `max(x, 0)`. NaN stays NaN.
    #[track_caller]
    pub fn relu(&self) -> Tensor {
        self.unary("relu", Unary::Relu)
    }

    /// `x/2·(1 + erf(x/√2))`.
    #[track_caller]
    pub fn gelu(&self) -> Tensor {
        self.unary("gelu", Unary::Gelu)
    }

    /// GELU's approximation, `x/2·(1 + tanh(√(2/π)·(x + 0.044715·x³)))`.
    #[track_caller]
    pub fn gelu_tanh(&self) -> Tensor {
        self.unary("gelu_tanh", Unary::GeluTanh)
    }

    /// `x` above 0, else `slope·x`.
    #[track_caller]
    pub fn leaky_relu(&self, slope: f64) -> Tensor {
        self.unary("leaky_relu", Unary::LeakyRelu { slope })
    }

    /// `ln(1 + exp(beta·x))/beta`, or `x` where `beta·x > threshold`. PyTorch's defaults are 1 and
    /// 20.
    #[track_caller]
    pub fn softplus(&self, beta: f64, threshold: f64) -> Tensor {
        self.unary("softplus", Unary::Softplus { beta, threshold })
    }

    /// This tensor to the power `other`, with `0⁰ = 1`. Both broadcast.
    #[track_caller]
    pub fn pow(&self, other: impl Operand) -> Tensor {
        apply(Binary::Pow, self, other.value())
    }

    /// The larger of each pair, or NaN if either is. Both broadcast.
    #[track_caller]
    pub fn maximum(&self, other: impl Operand) -> Tensor {
        apply(Binary::Maximum, self, other.value())
    }

    /// The smaller of each pair, or NaN if either is. Both broadcast.
    #[track_caller]
    pub fn minimum(&self, other: impl Operand) -> Tensor {
        apply(Binary::Minimum, self, other.value())
    }

    /// The mask of `self == other`. Both broadcast, and NaN equals nothing.
    #[track_caller]
    pub fn eq(&self, other: impl Operand) -> Tensor {
        self.compare("eq", Comparison::Eq, other.value())
    }

    /// The mask of `self != other`. Both broadcast, and NaN differs from itself.
    #[track_caller]
    pub fn ne(&self, other: impl Operand) -> Tensor {
        self.compare("ne", Comparison::Ne, other.value())
    }

    /// The mask of `self < other`. Both broadcast.
    #[track_caller]
    pub fn lt(&self, other: impl Operand) -> Tensor {
        self.compare("lt", Comparison::Lt, other.value())
    }

    /// The mask of `self <= other`. Both broadcast.
    #[track_caller]
    pub fn le(&self, other: impl Operand) -> Tensor {
        self.compare("le", Comparison::Le, other.value())
    }

    /// The mask of `self > other`. Both broadcast.
    #[track_caller]
    pub fn gt(&self, other: impl Operand) -> Tensor {
        self.compare("gt", Comparison::Gt, other.value())
    }

    /// The mask of `self >= other`. Both broadcast.
    #[track_caller]
    pub fn ge(&self, other: impl Operand) -> Tensor {
        self.compare("ge", Comparison::Ge, other.value())
    }
}
