//! LAMB's step on a device in three stages, each of which can take all parameters in one launch.

use super::precision::{WeightDecay, finite, specialized};
use super::rules::{Averages, LambStep, Target, trust_ratio};
use crate::Tensor;
use crate::expr::{Cost, Run, Scalar, Symbol, Tracing, launch};
use crate::kernels::Measure;

impl LambStep {
    /// Advances the two averages in `state`, and turns the gradient into the direction. `clipping`,
    /// of rank 0, scales the gradient too. Nothing changes unless `guard` is true.
    pub fn direct(
        self,
        param: &Tensor,
        state: &mut [Tensor],
        grad: &mut Tensor,
        guard: &Tensor,
        clipping: Option<&Tensor>,
    ) {
        let ([m, v], dtype) = (state, param.dtype()) else {
            unreachable!("LAMB keeps two tensors")
        };
        let mut targets = [m, v, grad];
        targets.iter_mut().for_each(|target| target.make_writable());
        let _tracing = Tracing::start();
        let averages = Averages::<Symbol>::new(dtype, self.averaging);
        let [decay, scale] = [self.weight_decay, self.grad_scale].map(Symbol::number);
        let inputs: Vec<&Tensor> = [param, guard].into_iter().chain(clipping).collect();
        launch(dtype, &inputs, targets, |inputs, old| {
            let (p, guard, g) = (inputs[0], inputs[1], old[2]);
            let g = scale * inputs.get(2).map_or(g, |&clipping| g * clipping);
            let [m, v] = specialized!(FAINT = averages.are_faint() => {
                averages.advance::<FAINT>(old[0], old[1], g)
            });
            let new = [m, v, averages.direction(m, v) + decay * finite(p)];
            std::array::from_fn(|at| Symbol::select(guard, new[at], old[at]))
        });
    }

    /// Moves the parameter along its direction. `ratio` is its entry of [`trust_ratios`].
    pub fn descend(
        self,
        Target { param, guard, .. }: Target<'_>,
        direction: &Tensor,
        ratio: &Tensor,
    ) {
        let (dtype, _tracing) = (param.dtype(), Tracing::start());
        let weight =
            WeightDecay::<Symbol>::new(dtype, self.lr, self.weight_decay, 0.0, self.averaging.step);
        let rate = Symbol::number(self.lr);
        param.make_writable();
        let inputs = [direction, ratio, guard.expect("a step on a device has one")];
        launch(dtype, &inputs, [param], |inputs, old| {
            let u = if self.adapt { inputs[0] * inputs[1] } else { inputs[0] };
            let new = specialized!(DECAYS = self.weight_decay != 0.0 => {
                weight.step::<DECAYS>(old[0], -rate * u)
            });
            [Symbol::select(inputs[2], new, old[0])]
        });
    }
}

/// One `f64` for each parameter and its direction. There is at least one, and all are on one device.
pub fn trust_ratios(params: &[&Tensor], directions: &[&Tensor]) -> Tensor {
    let squares = params[0].backend().measures(Measure::Squares, &[params, directions].concat());
    let (count, _tracing) = (params.len(), Tracing::start());
    let both = [0, count].map(|start| squares.view(squares.layout.narrowed(0, start, count)));
    Symbol::map(&[count], both.each_ref(), Cost::Light, |[size, length]| trust_ratio(size, length))
}
