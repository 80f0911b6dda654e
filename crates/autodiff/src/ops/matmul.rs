//! Rules for matrix products.

use gradwright_tensor::Tensor;

use super::{Twins, kept_for};
use crate::runtime::factored::Form;
use crate::runtime::op::{Op, record};
use crate::runtime::samples::SampleRule;

impl Twins<'_> {
    /// The weight's gradient goes to the sink as two factors.
    #[track_caller]
    pub fn __graph_linear(
        self,
        weight: &Tensor,
        bias: Option<&Tensor>,
    ) -> (Tensor, Op<(Option<Tensor>, Tensor)>) {
        let x = self.0;
        let y = x.linear(weight, bias);
        let rows = |input, axis| (input == 0 && axis + 1 < x.rank()).then_some(axis);
        let saved = (kept_for(weight, x), weight.clone());
        record("linear", &[x, weight, &bias], y, SampleRule::Axis(&rows), saved, |(x, w), to| {
            let input_gradient = |grad: &Tensor| grad.linear(&w.transpose(0, 1), None);
            if to.shape(0).len() > 1 {
                to.give_stacked(0, input_gradient);
            } else {
                to.give(0, input_gradient);
            }
            if let Some(x) = x {
                to.give_factored(1, &|grad| (grad.clone(), Form::Outer { input: x.clone() }));
            }
            to.give_broadcast(2, Tensor::clone);
        })
    }
}
