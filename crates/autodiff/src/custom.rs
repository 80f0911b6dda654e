//! Ops written outside the library.

use gradwright_tensor::Tensor;

use crate::recording::Scope;
use crate::recording::argument::Argument;
use crate::recording::samples::SampleRule;
use crate::runtime::op::{Op, record_list};

/// An op of `N` tensors with a hand-written rule. Call [`apply`](Self::apply) in graph code, and
/// test the rule with [`gradcheck`](crate::gradcheck).
///
/// ```
/// # use gradwright_autodiff::{self as gradwright, *};
/// #[derive(Clone)]
/// struct Cube;
///
/// impl CustomOp<1> for Cube {
///     fn forward(&self, [x]: [&Tensor; 1]) -> Tensor {
///         x * x * x
///     }
///
///     fn backward(&self, grad: &Tensor, [x]: [&Tensor; 1], _output: &Tensor) -> [Tensor; 1] {
///         [grad * x * x * 3.0]
///     }
/// }
/// ```
pub trait CustomOp<const N: usize>: Clone + Send + 'static {
    /// Whether entry `i` of the output's axis 0 depends only on entry `i` of each batched input.
    /// Per-sample gradients refuse the op unless this is true.
    const KEEPS_SAMPLES_APART: bool = false;

    /// Computes the output. Every tensor that needs a gradient must be among `inputs`.
    fn forward(&self, inputs: [&Tensor; N]) -> Tensor;

    /// The gradient of each input, in its shape, given that of the output. It must be linear in
    /// `grad`, and may be called several times.
    fn backward(&self, grad: &Tensor, inputs: [&Tensor; N], output: &Tensor) -> [Tensor; N];

    /// Runs the op.
    #[track_caller]
    fn apply(&self, inputs: [&Tensor; N]) -> Tensor {
        let mut output = run(self, inputs);
        for input in inputs {
            gradwright_tensor::internal::derive_from(&mut output, input);
        }
        output
    }

    #[doc(hidden)]
    #[track_caller]
    fn __graph_apply(&self, inputs: [&Tensor; N]) -> (Tensor, Op) {
        let output = run(self, inputs);
        let (op, xs, y) = (self.clone(), inputs.map(Tensor::detach), output.clone());
        let samples =
            if Self::KEEPS_SAMPLES_APART { SampleRule::Leading } else { SampleRule::MIXED };
        let name = std::any::type_name::<Self>();
        record_list(name, &Argument::items(1, inputs), output, samples, move |to| {
            to.give_all(|grad| op.backward(grad, xs.each_ref(), &y).map(Some));
        })
    }
}

#[track_caller]
fn run<C: CustomOp<N>, const N: usize>(op: &C, inputs: [&Tensor; N]) -> Tensor {
    use gradwright_tensor::internal::{Origin, tag};
    let _unrecorded = Scope::none();
    let output = op.forward(inputs.map(Tensor::detach).each_ref());
    assert!(
        matches!(tag(&output).origin, Origin::Constant),
        "{}: its output depends on a parameter or activation that is not among its inputs, and \
         that would get no gradient. Pass it to `apply`, or `.detach()` it",
        std::any::type_name::<C>()
    );
    output
}
