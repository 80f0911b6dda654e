//! What the optimizers share that find their direction with tensor ops, and not in one kernel.

use gradwright_autodiff::__internal::tensor::{SgdStep, Target, add_scaled, scale_in_place};
use gradwright_autodiff::Tensor;

use crate::Update;

impl Update<'_> {
    /// Shrinks the parameter by the rate times the weight decay, and takes the rate times
    /// `direction` from it, in place.
    pub(crate) fn descend(self, direction: &Tensor) {
        let Self { lr, weight_decay, step, .. } = self;
        let plain =
            SgdStep { lr, weight_decay, momentum: 0.0, dampening: 0.0, nesterov: false, step };
        self.in_place(|Target { param, guard, .. }, _| {
            plain.apply(Target { param, state: &mut [], guard }, direction);
        });
    }
}

/// Moves `average` the fraction `share` of the way to `value`, in place.
pub(crate) fn blend(average: &mut Tensor, value: &Tensor, share: f64) {
    scale_in_place(average, 1.0 - share);
    add_scaled(average, value, share);
}
