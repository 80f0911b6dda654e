//! A cross-entropy from the inputs of the last linear layer, a chunk of its logits at a time.

use super::Reduction;
use crate::copy::{cat, filled_on, positions};
use crate::fused::{Call, Labels};
use crate::ops::index::Positions;
use crate::precision::{factors, precision};
use crate::{DType, Tensor, definitions, with_precision};

/// The most logits in a chunk. Each chunk reads the whole weight, so smaller ones are slower.
const CHUNK_LOGITS: usize = 12 << 20;
/// A card needs larger products to be busy.
const CHUNK_LOGITS_ON_DEVICE: usize = 256 << 20;

/// The checked inputs of a linear layer and its cross-entropy, as constants.
#[derive(Clone)]
pub struct LossHead {
    /// `[rows, width]`, as the product takes it.
    pub hidden: Tensor,
    /// `[classes, width]`, likewise.
    pub weight: Tensor,
    bias: Option<Tensor>,
    target: Tensor,
    /// One for each class.
    pub class_weights: Option<Tensor>,
    /// How the labels are read.
    pub labels: Labels,
    precision: DType,
}

/// Some rows of a [`LossHead`].
pub struct Chunk {
    /// Their places among the rows that were asked for.
    pub places: Tensor,
    /// Their inputs.
    pub hidden: Tensor,
    /// Their logits.
    pub logits: Tensor,
    /// Their labels.
    pub target: Tensor,
}

impl LossHead {
    /// Checks the arguments of [`Tensor::fused_linear_cross_entropy`].
    #[track_caller]
    pub fn new(
        [hidden, weight, target]: [&Tensor; 3],
        [bias, class_weights]: [Option<&Tensor>; 2],
        labels: Labels,
    ) -> Self {
        const OP: &str = "linear_cross_entropy";
        let (x, w, t) = (hidden.shape(), weight.shape(), target.shape());
        assert!(
            matches!((x, w, t), ([n, d], [_, wd], [tn]) if d == wd && n == tn),
            "{OP}: input {x:?}, weight {w:?} and target {t:?} are not [N, D], [classes, D] and [N]"
        );
        Positions { op: OP, noun: "label", x: hidden, index: target }
            .expect_below(w[0], Some(labels.ignore_index));
        let [hidden, weight] = factors([hidden, weight]).map(|x| x.unmarked());
        let [bias, class_weights] = [bias, class_weights].map(|x| x.map(Tensor::unmarked));
        let (target, precision) = (target.unmarked(), precision());
        // The two ops check the rest, even if no label counts.
        let none = hidden.narrow(0, 0, 0).linear(&weight, bias.as_ref());
        let (no_labels, weights) = (target.narrow(0, 0, 0), class_weights.as_ref());
        Call::cross_entropy(&none, &no_labels, weights, labels, Reduction::None);
        Self { hidden, weight, bias, target, class_weights, labels, precision }
    }

    /// The number of every row, beside the labels.
    pub fn all_rows(&self) -> Tensor {
        positions(self.target.device(), self.target.numel())
    }

    /// The given rows in chunks. Those with ignored labels are left out, where the host can see them.
    #[track_caller]
    pub fn chunks(&self, rows: &Tensor) -> impl Iterator<Item = Chunk> {
        let target = self.target.index_select(0, rows);
        let (places, rows) = match target.is_on_host() {
            true => {
                let counted = target.ne(self.labels.ignore_index).nonzero();
                (counted.clone(), rows.index_select(0, &counted))
            }
            false => (positions(rows.device(), rows.numel()), rows.clone()),
        };
        let most = if self.hidden.is_on_host() { CHUNK_LOGITS } else { CHUNK_LOGITS_ON_DEVICE };
        let count = rows.numel();
        let chunks = count.div_ceil((most / self.weight.size(0).max(1)).max(1));
        let size = count.div_ceil(chunks.max(1)).max(1);
        (0..count).step_by(size).map(move |first| {
            let cut = |x: &Tensor| x.narrow(0, first, size.min(count - first));
            let (rows, bias) = (cut(&rows), self.bias.as_ref());
            let hidden = self.hidden.index_select(0, &rows);
            let logits = with_precision(self.precision, || hidden.linear(&self.weight, bias));
            Chunk {
                places: cut(&places),
                hidden,
                logits,
                target: self.target.index_select(0, &rows),
            }
        })
    }

    /// The cross-entropy of a chunk, with a loss for each row.
    #[track_caller]
    pub fn call<'a>(&'a self, chunk: &'a Chunk) -> Call<'a> {
        let weights = self.class_weights.as_ref();
        Call::cross_entropy(&chunk.logits, &chunk.target, weights, self.labels, Reduction::None)
    }

    /// Those losses.
    #[track_caller]
    pub fn losses(&self, chunk: &Chunk) -> Tensor {
        self.call(chunk).run()
    }

    /// Puts what the chunks of all rows gave at their places, in zeros of this shape.
    #[track_caller]
    pub fn joined(&self, parts: &[(Tensor, Tensor)], shape: &[usize]) -> Tensor {
        let (device, dtype) = (self.hidden.device(), self.hidden.dtype().computed());
        let values: Vec<&Tensor> = parts.iter().map(|(_, values)| values).collect();
        if shape[0] > 0 && values.iter().map(|part| part.size(0)).sum::<usize>() == shape[0] {
            return cat(&values, 0, shape, dtype);
        }
        let zeros = filled_on(device, shape, 0.0, dtype);
        parts.iter().fold(zeros, |all, (places, values)| all.index_add(0, places, values))
    }

    /// What a mean of the losses divides by, in `f64`.
    #[track_caller]
    pub fn divisor(&self) -> Tensor {
        definitions::label_total(&self.target, self.class_weights.as_ref(), self.labels)
    }
}

impl Tensor {
    /// The op behind `nn::CrossEntropy::linear_loss`, which documents it.
    #[doc(hidden)]
    #[track_caller]
    pub fn fused_linear_cross_entropy(
        &self,
        weight: &Tensor,
        bias: Option<&Tensor>,
        target: &Tensor,
        class_weights: Option<&Tensor>,
        (ignore_index, smoothing, reduction): (i64, f64, Reduction),
    ) -> Tensor {
        let labels = Labels { ignore_index, smoothing };
        let head = LossHead::new([self, weight, target], [bias, class_weights], labels);
        let parts: Vec<_> = (head.chunks(&head.all_rows()))
            .map(|chunk| (chunk.places.clone(), head.losses(&chunk)))
            .collect();
        let inputs =
            [self, weight, bias.unwrap_or(weight), target, class_weights.unwrap_or(weight)];
        let losses = head.joined(&parts, target.shape()).derived_from(&inputs);
        match reduction {
            Reduction::Mean => losses.sum(..) / head.divisor().to_dtype(losses.dtype()),
            Reduction::Sum => losses.sum(..),
            _ => losses,
        }
    }
}
