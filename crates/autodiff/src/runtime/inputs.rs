//! What a rule is given: a way to hand each input its gradient, with no sight of lanes or sinks.

use gradwright_tensor::internal::Samples;
use gradwright_tensor::{Tensor, cat};

use super::cotangent::{Cotangent, Lanes};
use super::factored::{Factored, Form};
use super::op::Edge;
use super::samples::weigh_samples;
use super::sweep::Sweep;
use super::trace::{OpInfo, Source};

/// The inputs of one op, during its rule.
///
/// Each `give` takes a linear map from the output's gradient to an input's. The map runs once for
/// each lane that needs it, and not at all for an input that needs no gradient.
pub(crate) struct Inputs<'a, 'sweep> {
    pub info: &'a OpInfo,
    pub edges: &'a [Edge],
    pub samples: Samples,
    pub lanes: Lanes,
    pub sweep: &'a mut Sweep<'sweep>,
    pub d_inputs: &'a mut [Cotangent],
}

impl<'a> Inputs<'a, '_> {
    /// Whether an input can take a gradient at all.
    pub fn needs(&self, input: usize) -> bool {
        self.edges[input].source != Source::Constant
    }

    /// The shape that an input had.
    pub fn shape(&self, input: usize) -> &'a [usize] {
        &self.edges[input].shape
    }

    /// `map` returns a tensor of the input's shape.
    pub fn give(&mut self, input: usize, map: impl Fn(&Tensor) -> Tensor) {
        self.give_whole(input, &map);
    }

    fn give_whole(&mut self, input: usize, map: &dyn Fn(&Tensor) -> Tensor) {
        if self.sample_lanes(input).is_some() {
            return self.give_factored(input, &|grad| (map(grad), Form::Whole));
        }
        for at in 0..self.lanes.len() {
            let lane = self.lanes[at].0;
            if self.wants(input, lane) {
                self.deliver_whole(input, lane, map(&self.lanes[at].1));
            }
        }
    }

    /// `map` returns a tensor laid out like the output, from which the input was broadcast.
    pub fn give_broadcast(&mut self, input: usize, map: impl Fn(&Tensor) -> Tensor) {
        self.give_factored(input, &|grad| (map(grad), Form::Broadcast));
    }

    /// Like [`give`](Self::give), for a `map` that treats the entries of axis 0 alike and alone,
    /// however many there are. Several lanes then run as one stacked product.
    pub fn give_stacked(&mut self, input: usize, map: impl Fn(&Tensor) -> Tensor) {
        let to_activation = matches!(self.edges[input].source, Source::Activation(_));
        if self.lanes.len() < 2 || !to_activation || self.sample_lanes(input).is_some() {
            return self.give(input, map);
        }
        let grads: Vec<&Tensor> = self.lanes.iter().map(|(_, grad)| grad).collect();
        let (stacked, rows) = (map(&cat(&grads, 0)), self.shape(input)[0]);
        for at in 0..self.lanes.len() {
            let share = stacked.narrow(0, at * rows, rows);
            self.deliver_whole(input, self.lanes[at].0, share);
        }
    }

    /// For rules that find several gradients at once: entry `i` of the result is for input `i`, and
    /// may be `None` if that input [needs](Self::needs) none.
    pub fn give_all<const N: usize>(&mut self, map: impl Fn(&Tensor) -> [Option<Tensor>; N]) {
        let whole = |grad: Option<Tensor>| grad.expect("a rule gives each needed gradient");
        for input in 0..N {
            if self.needs(input) && self.sample_lanes(input).is_some() {
                self.give(input, |grad| whole(map(grad)[input].take()));
            }
        }
        for at in 0..self.lanes.len() {
            let lane = self.lanes[at].0;
            for (input, grad) in map(&self.lanes[at].1).into_iter().enumerate() {
                if self.sample_lanes(input).is_none() && self.wants(input, lane) {
                    self.deliver_whole(input, lane, whole(grad));
                }
            }
        }
    }

    /// `map` returns the first factor and the form. Both factors must hold the samples on the axis
    /// on which the output does.
    pub fn give_factored(&mut self, input: usize, map: &dyn Fn(&Tensor) -> (Tensor, Form)) {
        let shape = &self.edges[input].shape;
        let factor = |grad: &Tensor| {
            let (grad, form) = map(grad);
            Factored { grad, form, shape: shape.clone() }
        };
        for at in 0..self.lanes.len() {
            let lane = self.lanes[at].0;
            if !self.wants(input, lane) {
                continue;
            }
            let all = factor(&self.lanes[at].1);
            let Some((axis, count)) = self.sample_lanes(input) else {
                self.deliver(input, lane, all);
                continue;
            };
            let splits = all.splits_along(axis);
            if let (true, Source::Param { id, .. }) = (splits, self.edges[input].source) {
                self.sweep.add_samples(id, all, axis);
                continue;
            }
            for sample in 0..count {
                let share = if splits {
                    all.sample(axis, count, sample)
                } else {
                    let only: Vec<f64> = (0..count).map(|i| f64::from(i == sample)).collect();
                    factor(&weigh_samples(&self.lanes[at].1, axis, &only))
                };
                self.deliver(input, sample, share);
            }
        }
    }

    /// Whether gradients must be kept apart by sample, so that a fused sum over the batch is wrong.
    pub fn is_per_sample(&self) -> bool {
        self.sweep.is_per_sample() && self.samples != Samples::Shared
    }

    /// Lets the sink see and replace the output's gradient.
    pub fn tap(&mut self, name: &str) {
        for (lane, grad) in &mut self.lanes {
            self.sweep.tap(name, *lane, grad);
        }
    }

    /// The sample axis and count, where a gradient leaves the batch for a shared input. From there
    /// on each sample has a lane of its own.
    fn sample_lanes(&self, input: usize) -> Option<(usize, usize)> {
        match self.samples {
            Samples::Along { axis, count }
                if self.is_per_sample() && !self.edges[input].holds_samples =>
            {
                Some((axis, count))
            }
            _ => None,
        }
    }

    fn wants(&mut self, input: usize, lane: usize) -> bool {
        match self.edges[input].source {
            Source::Constant => false,
            Source::Activation(_) => true,
            Source::Param { id, version } => {
                assert!(
                    !(self.sweep.is_per_sample() && self.edges[input].holds_samples),
                    "{} at {}: per-sample gradients need `.as_samples()` on the data, not on a parameter",
                    self.info.name,
                    self.info.value.made_at
                );
                self.sweep.wants(id, version, lane, self.info, &self.edges[input].shape)
            }
        }
    }

    fn deliver(&mut self, input: usize, lane: usize, grad: Factored) {
        match (&grad.form, self.edges[input].source) {
            (Form::Whole, _) => self.deliver_whole(input, lane, grad.grad),
            (_, Source::Param { id, .. }) => self.sweep.add(id, lane, grad),
            _ => self.deliver_whole(input, lane, grad.into_tensor()),
        }
    }

    fn deliver_whole(&mut self, input: usize, lane: usize, grad: Tensor) {
        let (given, needed) = (grad.shape(), self.shape(input));
        assert!(
            given.iter().eq(needed),
            "{} at {}: its rule gave input {input} a gradient of shape {given:?}, not {needed:?}",
            self.info.name,
            self.info.value.made_at
        );
        match self.edges[input].source {
            Source::Constant => {}
            Source::Param { id, .. } => self.sweep.add(id, lane, Factored::whole(grad)),
            Source::Activation(value) => {
                self.sweep.visit_gradient(|| Factored::whole(grad.clone()));
                self.d_inputs[input] += Cotangent::of(value, vec![(lane, grad)]);
            }
        }
    }
}
