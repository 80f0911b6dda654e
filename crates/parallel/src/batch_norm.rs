//! Letting batch norm see the samples of all ranks.

use gradwright_autodiff::__internal::VisitorMut;
use gradwright_autodiff::{DynLayer, Layer, Module, Tensor, graph};

use crate::{World, all_gather};

impl World {
    /// Makes every `BatchNorm` in `model` train on the statistics of all ranks' samples, so that the
    /// result does not depend on the number of ranks. No name changes, and evaluation stays local.
    ///
    /// Each such layer is then a collective in training: every rank must run it and its backward, on
    /// no rows if it has no data.
    pub fn synchronize_batch_norm(&self, model: &mut (impl Module + ?Sized)) {
        let mut all = VisitorMut::default();
        model.visit_mut(&mut all);
        for (_, mode) in all.modes.into_iter().filter(|_| self.size() > 1) {
            mode.set_peers(DynLayer::new(AllGather { world: self.clone() }));
        }
    }
}

#[derive(Module, Clone)]
struct AllGather {
    world: World,
}

#[graph]
impl Layer for AllGather {
    type In = Tensor;
    type Output = Tensor;

    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        all_gather(x, &self.world)
    }
}
