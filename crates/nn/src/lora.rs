//! Low-rank adapters (Hu et al., arXiv:2106.09685).

use std::collections::BTreeMap;

use gradwright::__private::Unlisted;
use gradwright::{AddOn, DType, Device, Layer, Module, Param, Tensor, graph};
use gradwright::{with_device, with_precision};

use crate::Dropout;
use crate::init::layer_default;

/// What a [`Linear`](crate::Linear) adds to its output: `scale · dropout(x) · aᵀ · bᵀ`.
#[derive(Module, Clone, Debug)]
#[non_exhaustive]
pub struct Lora {
    /// Of shape `[rank, inputs]`.
    #[module(name = "lora_A.weight")]
    pub a: Param,
    /// Of shape `[outputs, rank]`.
    #[module(name = "lora_B.weight")]
    pub b: Param,
    /// `alpha / rank`.
    pub scale: f64,
    /// Applied to the adapter's input only.
    pub dropout: Dropout,
}

impl Lora {
    /// An adapter with these values, and no dropout.
    #[track_caller]
    pub fn from_weights(a: Tensor, b: Tensor, scale: f64) -> Self {
        let fits = matches!((a.shape(), b.shape()), ([rank, _], [_, same]) if rank == same);
        let (left, right) = (a.shape(), b.shape());
        assert!(fits, "Lora: {left:?} and {right:?} are not [rank, inputs] and [outputs, rank]");
        Self { a: Param::new(a), b: Param::new(b), scale, dropout: Dropout::new(0.0) }
    }
}

#[graph]
impl Lora {
    /// Boxed, so that the frame of a layer without an adapter stays small.
    #[graph(boxed)]
    #[track_caller]
    fn update(&self, y: &Tensor, x: &Tensor) -> Tensor {
        let low = self.dropout.forward(x).linear(&self.a, None) * self.scale;
        y + low.linear(&self.b, None)
    }
}

// A twin written by hand, or `explain!` would list an adapter under every linear layer.
impl Lora {
    #[track_caller]
    pub(crate) fn added_to(&self, y: &Tensor, x: &Tensor) -> Tensor {
        self.update(y, x)
    }

    #[track_caller]
    pub(crate) fn __graph_added_to(&self, y: &Tensor, x: &Tensor) -> (Tensor, Unlisted) {
        let (sum, pullback) = self.__graph_update(y, x);
        (sum, Unlisted(pullback))
    }
}

/// Which layers get an adapter, and of what size.
///
/// ```
/// # use gradwright_autodiff::*;
/// # use gradwright_nn::*;
/// let mut net = (Linear::new(16, 16), Linear::new(16, 2));
/// LoraConfig::new(4).targets(["0"]).attach(&mut net);
/// assert!(net.0.weight.is_frozen());
/// assert_eq!(net.param("0.lora_A.weight").shape(), [4, 16]);
/// ```
#[derive(Clone, Debug)]
pub struct LoraConfig {
    rank: usize,
    alpha: f64,
    dropout: Dropout,
    targets: Vec<String>,
}

impl LoraConfig {
    /// For every `Linear`, with an alpha of twice the rank and no dropout.
    #[track_caller]
    pub fn new(rank: usize) -> Self {
        assert!(rank > 0, "LoraConfig: the rank must be at least 1");
        Self { rank, alpha: 2.0 * rank as f64, dropout: Dropout::new(0.0), targets: Vec::new() }
    }

    /// An adapter's output is multiplied by `alpha / rank`.
    #[must_use]
    #[track_caller]
    pub fn alpha(self, alpha: f64) -> Self {
        assert!(alpha.is_finite(), "LoraConfig: alpha is {alpha}");
        Self { alpha, ..self }
    }

    /// Drops an adapter's inputs with this probability in training.
    #[must_use]
    #[track_caller]
    pub fn dropout(self, p: f64) -> Self {
        Self { dropout: Dropout::new(p), ..self }
    }

    /// Only the layers whose names end in one of these, such as `q_proj` or `0.mlp.up_proj`.
    #[must_use]
    pub fn targets(self, targets: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { targets: targets.into_iter().map(Into::into).collect(), ..self }
    }

    /// A target that names no `Linear` of `model`, over which [`attach`](Self::attach) would panic.
    pub fn unknown_target(&self, model: &(impl Module + ?Sized)) -> Option<&str> {
        let layers = AddOn::<Lora>::all(model);
        let is_known = |target: &str| layers.iter().any(|(name, _)| ends_in(name, target));
        self.targets.iter().map(String::as_str).find(|target| !is_known(target))
    }

    /// Freezes `model`, and gives each chosen layer an adapter that starts as no change.
    ///
    /// Make the model's `Grads` afterwards. Panics if there is no such layer, or the model already
    /// has adapters.
    #[track_caller]
    pub fn attach(&self, model: &mut (impl Module + ?Sized)) {
        if let Some(target) = self.unknown_target(model) {
            panic!("LoraConfig: the name of no `Linear` ends in `{target}`");
        }
        let layers = AddOn::<Lora>::all(model);
        assert!(!layers.is_empty(), "LoraConfig: the model has no `Linear`");
        if let Some((name, _)) = layers.iter().find(|(_, lora)| lora.is_some()) {
            panic!("LoraConfig: `{name}` already has an adapter; call `merge_lora` first");
        }
        model.freeze();
        let params = model.named_params().into_iter();
        let weights: BTreeMap<_, _> = params.map(|(name, param)| (name, param.detach())).collect();
        for (name, place) in AddOn::<Lora>::all_mut(model) {
            if self.targets.is_empty() || self.targets.iter().any(|end| ends_in(&name, end)) {
                *place = Some(self.adapter_for(&weights[&weight_of(&name)]));
            }
        }
    }

    fn adapter_for(&self, weight: &Tensor) -> Lora {
        let (outputs, inputs) = (weight.size(0), weight.size(1));
        // Drawn on the host, so that a seed gives the same adapter on every device.
        let mut lora = with_device(Device::Cpu, || Lora {
            a: layer_default([self.rank, inputs], inputs),
            b: Param::new(Tensor::zeros([outputs, self.rank])),
            scale: self.alpha / self.rank as f64,
            dropout: self.dropout.clone(),
        });
        lora.set_dtype(weight.dtype().computed());
        lora.set_device(weight.device());
        lora
    }
}

/// Adds each adapter of `model` into its layer's weight, and removes it. What is frozen stays so.
///
/// A weight that is stored in a half is rounded to it again, which loses small changes.
pub fn merge_lora(model: &mut (impl Module + ?Sized)) {
    let places = AddOn::<Lora>::all_mut(model).into_iter();
    let adapters: BTreeMap<_, _> =
        places.filter_map(|(name, place)| Some((weight_of(&name), place.take()?))).collect();
    for (name, weight) in model.named_params_mut() {
        if let Some(Lora { a, b, scale, .. }) = adapters.get(&name) {
            let change = with_precision(DType::F32, || (b.detach() * *scale).matmul(&a.detach()));
            weight.set((weight.detach() + change).to_dtype(weight.dtype()));
        }
    }
}

fn ends_in(name: &str, end: &str) -> bool {
    name.strip_suffix(end).is_some_and(|start| start.is_empty() || start.ends_with('.'))
}

fn weight_of(layer: &str) -> String {
    if layer.is_empty() { "weight".into() } else { format!("{layer}.weight") }
}
