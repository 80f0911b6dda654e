//! Letting batch norm see the samples of all ranks.

use gradwright_autodiff::__internal::VisitorMut;
use gradwright_autodiff::{DynLayer, Layer, Module, Param, Tensor, graph};

use crate::{World, all_gather};

impl World {
    /// Makes every `BatchNorm` in `model` train on the statistics of all ranks' samples, so that the
    /// result does not depend on the number of ranks. No name changes, and evaluation stays local.
    ///
    /// Each such layer is then a collective in training: every rank must run it and its backward, on
    /// no rows if it has no data. Those in an expert on one rank stay as they are, since they see all
    /// of its tokens.
    pub fn synchronize_batch_norm(&self, model: &mut (impl Module + ?Sized)) {
        let mut all = VisitorMut::default();
        model.visit_mut(&mut all);
        let experts: Vec<&str> =
            all.params.iter().filter_map(|(name, param)| expert_of(name, param)).collect();
        for (name, mode) in all.modes {
            if self.size() > 1 && !experts.iter().any(|expert| name.starts_with(expert)) {
                let layer = name.rsplit_once('.').map_or("", |(layer, _)| layer);
                let call = format!("the batch norm `{layer}`, which every rank must run");
                mode.set_peers(DynLayer::new(AllGather { world: self.clone(), call }));
            }
        }
    }
}

/// How the names start in the expert that a parameter belongs to, if that is on one rank.
fn expert_of<'a>(name: &'a str, param: &Param) -> Option<&'a str> {
    // Its home calls it `experts.NUMBER.` and then its name in the expert.
    let home = param.home().filter(|home| home.is_expert)?;
    name.strip_suffix(home.name.splitn(3, '.').nth(2)?)
}

#[derive(Module, Clone)]
struct AllGather {
    world: World,
    call: String,
}

impl AllGather {
    /// Ranks on different branches would otherwise pool the samples of two layers of one width.
    #[track_caller]
    fn expect_same_layer(&self) {
        let call = self.call.clone();
        let agreed =
            self.world.run("batch norm", move |world| world.link().agree(call, Vec::new()));
        if let Err(error) = agreed {
            panic!("batch_norm: {error}");
        }
    }
}

#[graph]
impl Layer for AllGather {
    type In = Tensor;
    type Output = Tensor;

    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        self.expect_same_layer();
        all_gather(x, &self.world)
    }
}
