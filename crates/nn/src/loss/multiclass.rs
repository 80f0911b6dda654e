//! The loss for one class among several.

use gradwright::{Reduction, Tensor, graph};

/// The mean [`CrossEntropy`] of `[samples, classes, …]` logits against `I64` labels. Labels of -100
/// are ignored.
#[graph]
#[track_caller]
pub fn cross_entropy(logits: &Tensor, target: &Tensor) -> Tensor {
    CrossEntropy::new().loss(logits, target)
}

/// The mean [`CrossEntropy::linear_loss`] of a layer with no bias, such as a language model's head.
#[graph]
#[track_caller]
pub fn linear_cross_entropy(hidden: &Tensor, weight: &Tensor, target: &Tensor) -> Tensor {
    CrossEntropy::new().linear_loss(hidden, weight, None, target)
}

/// `-log_softmax(logits)[label]`, computed as one op.
///
/// Classes lie on axis 1: logits `[N, C]` take labels `[N]`, and `[N, C, T]` take `[N, T]`. For
/// `[N, T, C]`, pass `logits.transpose(1, 2)`, which copies nothing. Logits `[C]` take one label.
///
/// The mean divides by the summed weights of the labels that are not ignored. If all are ignored it
/// is NaN, and its gradient is 0.
#[derive(Clone, Debug)]
pub struct CrossEntropy {
    reduction: Reduction,
    weight: Option<Tensor>,
    ignore_index: i64,
    label_smoothing: f64,
}

impl Default for CrossEntropy {
    fn default() -> Self {
        Self { reduction: Reduction::Mean, weight: None, ignore_index: -100, label_smoothing: 0.0 }
    }
}

impl CrossEntropy {
    /// The mean, with every class weighted 1 and no smoothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// How the terms are combined. With [`Reduction::None`] the loss has the shape of the labels.
    #[must_use]
    pub fn reduction(self, reduction: Reduction) -> Self {
        Self { reduction, ..self }
    }

    /// A constant weight for each class, in the dtype of the logits.
    #[must_use]
    pub fn weight(self, weight: &Tensor) -> Self {
        Self { weight: Some(weight.clone()), ..self }
    }

    /// The label that adds nothing to the loss or its gradient. The default is -100.
    #[must_use]
    pub fn ignore_index(self, ignore_index: i64) -> Self {
        Self { ignore_index, ..self }
    }

    /// The share of the target, from 0 to 1, that is spread evenly over all classes.
    #[must_use]
    pub fn label_smoothing(self, label_smoothing: f64) -> Self {
        Self { label_smoothing, ..self }
    }
}

#[graph]
impl CrossEntropy {
    /// The loss of `logits` against the `I64` labels in `target`.
    #[track_caller]
    pub fn loss(&self, logits: &Tensor, target: &Tensor) -> Tensor {
        let (weight, smoothing) = (self.weight.as_ref(), self.label_smoothing);
        logits.fused_cross_entropy(target, weight, self.ignore_index, smoothing, self.reduction)
    }

    /// The loss of `hidden.linear(weight, bias)`, without ever holding all those logits.
    ///
    /// `hidden` is `[…, D]` and `target` has its leading axes. Rows with an ignored label cost nothing
    /// if `target` is on the host. If the layer trains, the backward computes the logits again.
    #[track_caller]
    pub fn linear_loss(
        &self,
        hidden: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
        target: &Tensor,
    ) -> Tensor {
        let (shape, labels) = (hidden.shape(), target.shape());
        assert!(
            shape.split_last().is_some_and(|(_, leading)| leading == labels),
            "linear_cross_entropy: the target {labels:?} needs the leading axes of the input {shape:?}"
        );
        let rows = target.numel();
        let loss = hidden.reshape([rows, hidden.size(-1)]).fused_linear_cross_entropy(
            weight,
            bias,
            &target.reshape([rows]),
            self.weight.as_ref(),
            (self.ignore_index, self.label_smoothing, self.reduction),
        );
        if self.reduction == Reduction::None { loss.reshape(labels) } else { loss }
    }
}
