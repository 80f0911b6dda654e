// Written by `cargo xtask codegen` from xtask/src/codegen/table.rs. Do not edit.

use gradwright_tensor::internal::elementwise::{Binary, Unary};
use gradwright_tensor::{Operand, Tensor};

use super::{BinaryOp, UnaryOp, binary, comparison, unary};
use crate::ops::Twins;
use crate::runtime::op::Op;

impl Twins<'_> {
    /// The derivative is the output.
    #[track_caller]
    pub fn __graph_exp(self) -> (Tensor, UnaryOp) {
        let y = self.0.exp();
        unary("exp", Unary::Exp, self.0, y)
    }

    /// The derivative is `1/x`, and +∞ at 0.
    #[track_caller]
    pub fn __graph_log(self) -> (Tensor, UnaryOp) {
        let y = self.0.log();
        unary("log", Unary::Log, self.0, y)
    }

    /// The derivative is `1/(1 + x)`.
    #[track_caller]
    pub fn __graph_log1p(self) -> (Tensor, UnaryOp) {
        let y = self.0.log1p();
        unary("log1p", Unary::Log1p, self.0, y)
    }

    /// The derivative is `1/2y`, and +∞ at 0.
    #[track_caller]
    pub fn __graph_sqrt(self) -> (Tensor, UnaryOp) {
        let y = self.0.sqrt();
        unary("sqrt", Unary::Sqrt, self.0, y)
    }

    /// The derivative is `cos x`.
    #[track_caller]
    pub fn __graph_sin(self) -> (Tensor, UnaryOp) {
        let y = self.0.sin();
        unary("sin", Unary::Sin, self.0, y)
    }

    /// The derivative is `−sin x`.
    #[track_caller]
    pub fn __graph_cos(self) -> (Tensor, UnaryOp) {
        let y = self.0.cos();
        unary("cos", Unary::Cos, self.0, y)
    }

    /// The derivative is the sign, and 0 at 0.
    #[track_caller]
    pub fn __graph_abs(self) -> (Tensor, UnaryOp) {
        let y = self.0.abs();
        unary("abs", Unary::Abs, self.0, y)
    }

    /// The derivative is `1 − y²`.
    #[track_caller]
    pub fn __graph_tanh(self) -> (Tensor, UnaryOp) {
        let y = self.0.tanh();
        unary("tanh", Unary::Tanh, self.0, y)
    }

    /// The derivative is `y·(1 − y)`.
    #[track_caller]
    pub fn __graph_sigmoid(self) -> (Tensor, UnaryOp) {
        let y = self.0.sigmoid();
        unary("sigmoid", Unary::Sigmoid, self.0, y)
    }

    /// The derivative is `σ·(1 + x·(1 − σ))`, with `σ = sigmoid(x)`.
    #[track_caller]
    pub fn __graph_silu(self) -> (Tensor, UnaryOp) {
        let y = self.0.silu();
        unary("silu", Unary::Silu, self.0, y)
    }

    /// The derivative is 1 above 0, else 0.
    #[track_caller]
    pub fn __graph_relu(self) -> (Tensor, UnaryOp) {
        let y = self.0.relu();
        unary("relu", Unary::Relu, self.0, y)
    }

    /// The derivative is `Φ(x) + x·φ(x)`, of the normal law.
    #[track_caller]
    pub fn __graph_gelu(self) -> (Tensor, UnaryOp) {
        let y = self.0.gelu();
        unary("gelu", Unary::Gelu, self.0, y)
    }

    /// The exact derivative of the approximation.
    #[track_caller]
    pub fn __graph_gelu_tanh(self) -> (Tensor, UnaryOp) {
        let y = self.0.gelu_tanh();
        unary("gelu_tanh", Unary::GeluTanh, self.0, y)
    }

    /// The derivative is 1 above 0, else `slope`.
    #[track_caller]
    pub fn __graph_leaky_relu(self, slope: f64) -> (Tensor, UnaryOp) {
        let y = self.0.leaky_relu(slope);
        unary("leaky_relu", Unary::LeakyRelu { slope }, self.0, y)
    }

    /// The derivative is `sigmoid(beta·x)`, and 1 above the threshold.
    #[track_caller]
    pub fn __graph_softplus(self, beta: f64, threshold: f64) -> (Tensor, UnaryOp) {
        let y = self.0.softplus(beta, threshold);
        unary("softplus", Unary::Softplus { beta, threshold }, self.0, y)
    }

    /// The base gets 0 where the exponent is 0. The exponent gets 0 where the base is 0, unless it
    /// is negative.
    #[track_caller]
    pub fn __graph_pow(self, other: impl Operand) -> (Tensor, BinaryOp) {
        let y = self.0.pow(&other);
        binary(Binary::Pow, self.0, other.value(), y)
    }

    /// The larger side gets the gradient; at a tie each gets half.
    #[track_caller]
    pub fn __graph_maximum(self, other: impl Operand) -> (Tensor, BinaryOp) {
        let y = self.0.maximum(&other);
        binary(Binary::Maximum, self.0, other.value(), y)
    }

    /// The smaller side gets the gradient; at a tie each gets half.
    #[track_caller]
    pub fn __graph_minimum(self, other: impl Operand) -> (Tensor, BinaryOp) {
        let y = self.0.minimum(&other);
        binary(Binary::Minimum, self.0, other.value(), y)
    }

    /// Cuts the gradient.
    #[track_caller]
    pub fn __graph_eq(self, other: impl Operand) -> (Tensor, Op<()>) {
        let y = self.0.eq(&other);
        comparison("eq", self.0, other.value(), y)
    }

    /// Cuts the gradient.
    #[track_caller]
    pub fn __graph_ne(self, other: impl Operand) -> (Tensor, Op<()>) {
        let y = self.0.ne(&other);
        comparison("ne", self.0, other.value(), y)
    }

    /// Cuts the gradient.
    #[track_caller]
    pub fn __graph_lt(self, other: impl Operand) -> (Tensor, Op<()>) {
        let y = self.0.lt(&other);
        comparison("lt", self.0, other.value(), y)
    }

    /// Cuts the gradient.
    #[track_caller]
    pub fn __graph_le(self, other: impl Operand) -> (Tensor, Op<()>) {
        let y = self.0.le(&other);
        comparison("le", self.0, other.value(), y)
    }

    /// Cuts the gradient.
    #[track_caller]
    pub fn __graph_gt(self, other: impl Operand) -> (Tensor, Op<()>) {
        let y = self.0.gt(&other);
        comparison("gt", self.0, other.value(), y)
    }

    /// Cuts the gradient.
    #[track_caller]
    pub fn __graph_ge(self, other: impl Operand) -> (Tensor, Op<()>) {
        let y = self.0.ge(&other);
        comparison("ge", self.0, other.value(), y)
    }
}
