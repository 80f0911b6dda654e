//! The sinks that keep samples apart: their gradients, their norms, or their clipped sum.

use std::fmt;

use gradwright_tensor::internal::Readings;
use gradwright_tensor::{Device, Tensor, cat, with_device};

use super::shares::{Shares, push_rows};
use super::{Sink, as_gradient};
use crate::model::index::ParamIndex;
use crate::recording::exposure::Exposure;
use crate::runtime::collect::{Collect, LaneKind, PassInfo};
use crate::runtime::factored::Factored;
use crate::{Grads, Params};

/// Added to a norm before dividing by it, as Opacus does.
const NORM_EPSILON: f64 = 1e-6;

/// What a per-sample sweep has handed over so far.
#[derive(Clone, Default)]
struct Gathered {
    shares: Vec<Shares>,
    samples: usize,
    /// Each sample's norm, once the sweep has ended.
    norms: Vec<f64>,
}

impl Gathered {
    fn new(index: &ParamIndex, pass: &PassInfo<'_>) -> Self {
        let shares = vec![Shares::default(); index.slots().len()];
        Self { shares, samples: pass.lanes, norms: Vec::new() }
    }

    fn measure(&mut self, will_sum: bool) {
        let mut squares = Readings::default();
        for shares in self.shares.iter_mut().filter(|shares| !shares.is_empty()) {
            shares.push_squared_norms(&mut squares, self.samples, will_sum);
        }
        self.norms = norms_from(squares, self.samples);
    }
}

/// Each sample's norm, from its squared norm in each parameter.
fn norms_from(squares: Readings, samples: usize) -> Vec<f64> {
    let squares = squares.read();
    let of =
        |sample| squares.iter().skip(sample).step_by(samples).fold(0.0, |sum, square| sum + square);
    (0..samples).map(of).map(f64::sqrt).collect()
}

fn on_host(norms: Vec<f64>) -> Tensor {
    let count = norms.len();
    as_gradient(with_device(Device::Cpu, || Tensor::from_vec(norms, [count])))
}

impl fmt::Debug for Gathered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} samples", self.samples)
    }
}

/// The methods of [`Collect`] that all three sinks share.
macro_rules! gathering {
    () => {
        fn lanes(&self) -> LaneKind {
            LaneKind::PerSample
        }

        fn add(&mut self, slot: usize, sample: usize, grad: Factored) {
            self.gathered.shares[slot].add_sample(sample, self.gathered.samples, grad);
        }

        fn add_samples(&mut self, slot: usize, grad: Factored, axis: usize) {
            self.gathered.shares[slot].add_batch(grad, axis);
        }
    };
}

/// Each sample's own gradient, from one sweep. Each backward replaces the one before.
///
/// Mark the batched inputs with [`Tensor::as_samples`], and give a loss of shape `[batch]`. This
/// holds `batch` copies of the model; [`SampleNorms`] and [`Grads::clipped`] do not.
#[derive(Clone, Debug)]
pub struct PerSample {
    index: ParamIndex,
    gathered: Gathered,
    grads: Vec<Option<Tensor>>,
}

impl PerSample {
    /// No gradients yet, for one model or a tuple of them.
    #[track_caller]
    pub fn new(model: &(impl Params + ?Sized)) -> Self {
        let index = ParamIndex::new(model);
        Self { grads: vec![None; index.slots().len()], index, gathered: Gathered::default() }
    }

    /// The gradients of the parameter with this name, stacked along a new axis 0.
    #[track_caller]
    pub fn get(&self, name: &str) -> Option<&Tensor> {
        self.grads[self.index.slot_named(name)].as_ref()
    }

    /// The L2 norm of each sample's gradient over all parameters, in `f64` on the host.
    pub fn norms(&self) -> Tensor {
        let mut squares = Readings::default();
        self.grads.iter().flatten().for_each(|grad| push_rows(&mut squares, grad));
        on_host(norms_from(squares, self.gathered.samples))
    }
}

impl Sink for PerSample {}

impl Collect for PerSample {
    gathering!();

    fn index(&self) -> &ParamIndex {
        &self.index
    }

    fn begin(&mut self, pass: &PassInfo<'_>) {
        self.gathered = Gathered::new(&self.index, pass);
        self.grads.fill(None);
    }

    fn end(&mut self) {
        let count = self.gathered.samples;
        for (slot, shares) in self.gathered.shares.drain(..).enumerate() {
            if let Some(at_once) = shares.at_once(count) {
                self.grads[slot] = Some(as_gradient(at_once.stacked()));
                continue;
            }
            let each: Vec<_> = (0..count).map(|sample| shares.sample(sample, count)).collect();
            let shape = [&[1], self.index.shape(slot)].concat();
            let stack = |like: &Tensor| {
                let rows = each.iter().map(|grad| match grad {
                    Some(grad) => grad.reshape(&shape),
                    None => like.new_zeros(&shape),
                });
                as_gradient(cat(&rows.collect::<Vec<_>>(), 0))
            };
            self.grads[slot] = each.iter().flatten().next().map(stack);
        }
    }
}

/// Only the norm of each sample's gradient. The pass is as for [`PerSample`].
#[derive(Clone, Debug)]
pub struct SampleNorms {
    index: ParamIndex,
    gathered: Gathered,
}

impl SampleNorms {
    /// No norms yet, for one model or a tuple of them.
    #[track_caller]
    pub fn new(model: &(impl Params + ?Sized)) -> Self {
        Self { index: ParamIndex::new(model), gathered: Gathered::default() }
    }

    /// The L2 norm of each sample's gradient over all parameters in the last backward, in `f64` on the host.
    pub fn norms(&self) -> Tensor {
        on_host(self.gathered.norms.clone())
    }
}

impl Sink for SampleNorms {}

impl Collect for SampleNorms {
    gathering!();

    fn index(&self) -> &ParamIndex {
        &self.index
    }

    fn begin(&mut self, pass: &PassInfo<'_>) {
        self.gathered = Gathered::new(&self.index, pass);
    }

    fn end(&mut self) {
        self.gathered.measure(false);
        self.gathered.shares.clear();
    }
}

/// The sink that [`Grads::clipped`] returns.
#[derive(Debug)]
pub struct Clipped<'a> {
    grads: &'a mut Grads,
    max_norm: f64,
    gathered: Gathered,
    exposure: Exposure,
}

impl Grads {
    /// A sink that scales each sample's gradient by `min(1, max_norm / (norm + 1e-6))`, and adds
    /// their **sum** here. For the mean, call [`divide`](Self::divide) after the last pass.
    ///
    /// The pass is as for [`PerSample`]. A sample whose gradient is not finite panics, by number.
    /// So does a pass in which one sample could change another's gradient unseen: through a batched
    /// input that is not marked, or through numbers that were read out of the samples.
    #[track_caller]
    pub fn clipped(&mut self, max_norm: f64) -> Clipped<'_> {
        assert!(max_norm > 0.0, "Grads::clipped: the norm must be positive, not {max_norm}");
        assert!(
            self.index().slots().all(|slot| self.count(slot).is_none()),
            "Grads::clipped: adds a sum, but the gradients are a mean after `batch` or `divide`. \
             Leave out `batch`, and call `divide` after the last pass"
        );
        Clipped {
            grads: self,
            max_norm,
            gathered: Gathered::default(),
            exposure: Exposure::default(),
        }
    }
}

impl Clipped<'_> {
    /// The norm of each sample's gradient in the last backward, before clipping, in `f64` on the host.
    pub fn norms(&self) -> Tensor {
        on_host(self.gathered.norms.clone())
    }
}

impl Sink for Clipped<'_> {}

impl Collect for Clipped<'_> {
    gathering!();

    fn index(&self) -> &ParamIndex {
        self.grads.index()
    }

    fn begin(&mut self, pass: &PassInfo<'_>) {
        self.grads.expect_whole("backward");
        pass.exposure.expect_samples_apart();
        (self.gathered, self.exposure) = (Gathered::new(self.index(), pass), pass.exposure);
    }

    fn end(&mut self) {
        self.gathered.measure(true);
        let norms = &self.gathered.norms;
        if let Some(sample) = norms.iter().position(|norm| !norm.is_finite()) {
            panic!(
                "backward: the gradient of sample {sample} is not finite, so it cannot be clipped"
            );
        }
        let weights: Vec<f64> =
            norms.iter().map(|norm| (self.max_norm / (norm + NORM_EPSILON)).min(1.0)).collect();
        let sums = self.gathered.shares.drain(..).enumerate().flat_map(|(slot, shares)| {
            shares.into_weighted_sum(&weights).map(move |sum| (slot, sum))
        });
        let pass =
            PassInfo { lanes: weights.len(), read: &[], means: &[], exposure: self.exposure };
        self.grads.add_clipped(&pass, self.max_norm, sums);
    }
}
