//! The table of the elementwise ops whose method and twin follow a pattern.
//!
//! To add one, add a row here and its formulas under `crates/tensor/src/cpu/elementwise`. The
//! kernel's enum variant is the op's name in camel case.

/// Which pattern an op follows.
#[derive(Clone, Copy)]
pub enum Kind {
    /// A function of one float tensor, with these `f64` parameters.
    Unary(&'static [&'static str]),
    /// A differentiable function of a tensor and an operand.
    Binary,
    /// A test of a tensor against an operand, which gives a mask.
    Comparison,
}

/// One op.
pub struct Row {
    pub name: &'static str,
    pub kind: Kind,
    /// The method's doc comment.
    pub meaning: &'static str,
    /// The twin's doc comment.
    pub rule: &'static str,
}

const fn unary(name: &'static str, meaning: &'static str, rule: &'static str) -> Row {
    Row { name, kind: Kind::Unary(&[]), meaning, rule }
}

const fn binary(name: &'static str, meaning: &'static str, rule: &'static str) -> Row {
    Row { name, kind: Kind::Binary, meaning, rule }
}

const fn comparison(name: &'static str, meaning: &'static str) -> Row {
    Row { name, kind: Kind::Comparison, meaning, rule: "Cuts the gradient." }
}

pub const OPS: &[Row] = &[
    unary("exp", "The exponential, `eˣ`.", "The derivative is the output."),
    unary("log", "The natural logarithm.", "The derivative is `1/x`, and +∞ at 0."),
    unary("log1p", "`ln(1 + x)`, exact near 0.", "The derivative is `1/(1 + x)`."),
    unary("sqrt", "The square root.", "The derivative is `1/2y`, and +∞ at 0."),
    unary("sin", "The sine, of radians.", "The derivative is `cos x`."),
    unary("cos", "The cosine, of radians.", "The derivative is `−sin x`."),
    unary("abs", "The absolute value.", "The derivative is the sign, and 0 at 0."),
    unary("tanh", "The hyperbolic tangent.", "The derivative is `1 − y²`."),
    unary("sigmoid", "The logistic function, `1/(1 + e⁻ˣ)`.", "The derivative is `y·(1 − y)`."),
    unary(
        "silu",
        "`x·sigmoid(x)`.",
        "The derivative is `σ·(1 + x·(1 − σ))`, with `σ = sigmoid(x)`.",
    ),
    unary("relu", "`max(x, 0)`. NaN stays NaN.", "The derivative is 1 above 0, else 0."),
    unary(
        "gelu",
        "`x/2·(1 + erf(x/√2))`.",
        "The derivative is `Φ(x) + x·φ(x)`, of the normal law.",
    ),
    unary(
        "gelu_tanh",
        "GELU's approximation, `x/2·(1 + tanh(√(2/π)·(x + 0.044715·x³)))`.",
        "The exact derivative of the approximation.",
    ),
    Row {
        name: "leaky_relu",
        kind: Kind::Unary(&["slope"]),
        meaning: "`x` above 0, else `slope·x`.",
        rule: "The derivative is 1 above 0, else `slope`.",
    },
    Row {
        name: "softplus",
        kind: Kind::Unary(&["beta", "threshold"]),
        meaning: "`ln(1 + exp(beta·x))/beta`, or `x` where `beta·x > threshold`. PyTorch's defaults \
                  are 1 and 20.",
        rule: "The derivative is `sigmoid(beta·x)`, and 1 above the threshold.",
    },
    binary(
        "pow",
        "This tensor to the power `other`, with `0⁰ = 1`. Both broadcast.",
        "The base gets 0 where the exponent is 0. The exponent gets 0 where the base is 0, unless it \
         is negative.",
    ),
    binary(
        "maximum",
        "The larger of each pair, or NaN if either is. Both broadcast.",
        "The larger side gets the gradient; at a tie each gets half.",
    ),
    binary(
        "minimum",
        "The smaller of each pair, or NaN if either is. Both broadcast.",
        "The smaller side gets the gradient; at a tie each gets half.",
    ),
    comparison("eq", "The mask of `self == other`. Both broadcast, and NaN equals nothing."),
    comparison("ne", "The mask of `self != other`. Both broadcast, and NaN differs from itself."),
    comparison("lt", "The mask of `self < other`. Both broadcast."),
    comparison("le", "The mask of `self <= other`. Both broadcast."),
    comparison("gt", "The mask of `self > other`. Both broadcast."),
    comparison("ge", "The mask of `self >= other`. Both broadcast."),
];
