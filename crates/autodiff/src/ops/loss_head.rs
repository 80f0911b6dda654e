//! The twin of the cross-entropy that never holds all its logits.
//!
//! A row's loss is one number, so its gradient for the hidden state is a fixed direction, which the
//! forward pass finds. Only a weight or a bias that trains has the logits computed again.

use std::sync::Arc;

use gradwright_macros::{grad, graph};
use gradwright_tensor::Reduction;
use gradwright_tensor::internal::{
    Chunk, Labels, LossHead, Spare, Wanted, add_outer, times_slopes, times_transposed, wide,
};

use super::fused::FusedOp;
use super::*;
use crate::recording::means::Kind;
use crate::recording::{self, Scope, WithoutMeans};
use crate::runtime::cotangent::Cotangent;
use crate::runtime::factored::{Factored, Form, Product};
use crate::runtime::pullback::{Boxed, Pullback};
use crate::runtime::sweep::Sweep;

/// The losses of a chunk's rows, and the gradient of their logits from theirs.
fn losses_and_gradient(head: &LossHead, chunk: &Chunk, upstream: Option<&Tensor>) -> [Tensor; 2] {
    let Some(fast) = head.call(chunk).fast() else {
        let (_unrecorded, Labels { ignore_index, smoothing }) = (Scope::none(), head.labels);
        let (target, weights) = (&chunk.target, head.class_weights.as_ref());
        let each = Reduction::None;
        let losses =
            chunk.logits.fused_cross_entropy(target, weights, ignore_index, smoothing, each);
        let upstream = &upstream.map_or_else(|| losses.ones_like(), Tensor::unmarked);
        let gradient = grad!(
            |logits| (logits.fused_cross_entropy(target, weights, ignore_index, smoothing, each)
                * upstream)
                .sum(..),
            &*wide(&chunk.logits)
        );
        return [losses, gradient.unmarked()];
    };
    let upstream = upstream.map_or_else(|| fast.output.ones_like(), Tensor::unmarked);
    let wanted = Wanted { inputs: std::array::from_fn(|at| at == 0), by_sample: false };
    let [gradient, ..] = (fast.gradients)(&upstream, wanted);
    [fast.output, gradient.expect("it was asked for")]
}

/// The gradient of the weight or the bias. Its factors are the losses' gradient and their rows' numbers.
struct OfLayer {
    head: Arc<LossHead>,
    shape: Dims,
}

impl Product for OfLayer {
    fn add_to(&self, total: &mut Option<Tensor>, grad: &Tensor, rows: &Tensor, scale: f64) {
        for chunk in self.head.chunks(rows) {
            let upstream = grad.unmarked().index_select(0, &chunk.places);
            let [_, grad] = losses_and_gradient(&self.head, &chunk, Some(&upstream));
            match self.shape.len() {
                2 => add_outer(total, [&grad, &chunk.hidden], scale, Spare::Left),
                _ => Factored { grad, form: Form::Broadcast, shape: self.shape.clone() }
                    .add_to(total, scale),
            }
        }
        total.get_or_insert_with(|| wide(grad).new_zeros(&self.shape));
    }
}

/// The pullback of a loss for each row, and then of their sum or mean.
#[derive(Clone)]
struct Reduced(Op, Boxed);

impl Pullback for Reduced {
    fn back(self, d_out: Cotangent, sweep: &mut Sweep<'_>, d_inputs: &mut [Cotangent]) {
        let mut d_rows = Cotangent::zeros::<2>();
        self.1.back(d_out, sweep, &mut d_rows);
        self.0.back(d_rows[0].take(), sweep, d_inputs);
    }
}

#[graph(boxed)]
#[allow(dead_code, reason = "only the twin is called")]
#[track_caller]
fn total(losses: &Tensor, divisor: Option<&Tensor>) -> Tensor {
    match divisor {
        Some(divisor) => losses.sum(..) / divisor,
        None => losses.sum(..),
    }
}

/// The same loss from all the logits, for `grad!` to see into.
#[graph(boxed)]
#[allow(dead_code, reason = "only the twin is called")]
#[track_caller]
fn at_once(
    hidden: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    target: &Tensor,
    class_weights: Option<&Tensor>,
    (ignore_index, smoothing, reduction): (i64, f64, Reduction),
) -> Tensor {
    let logits = hidden.linear(weight, bias);
    logits.fused_cross_entropy(target, class_weights, ignore_index, smoothing, reduction)
}

/// The loss of each row and, if `finds_slopes`, its gradient for that row of the hidden states.
#[track_caller]
fn forward(head: &LossHead, finds_slopes: bool) -> (Tensor, Option<Tensor>) {
    let (mut losses, mut slopes) = (Vec::new(), Vec::new());
    for chunk in head.chunks(&head.all_rows()) {
        if !finds_slopes {
            losses.push((chunk.places.clone(), head.losses(&chunk)));
            continue;
        }
        let [own, d_logits] = losses_and_gradient(head, &chunk, None);
        let places = chunk.places.clone();
        drop(chunk);
        let d_hidden = times_transposed(&d_logits, &head.weight.transpose(0, 1), Spare::Neither);
        losses.push((places.clone(), own));
        slopes.push((places, d_hidden));
    }
    let shape = head.hidden.shape();
    (head.joined(&losses, &shape[..1]), finds_slopes.then(|| head.joined(&slopes, shape)))
}

#[twins]
impl Twins<'_> {
    /// As for `linear` and a cross-entropy. The weight's gradient goes to the sink unmultiplied.
    pub fn fused_linear_cross_entropy(
        self,
        weight: &Tensor,
        bias: Option<&Tensor>,
        target: &Tensor,
        class_weights: Option<&Tensor>,
        options: (i64, f64, Reduction),
    ) -> (Tensor, FusedOp) {
        let (hidden, (ignore_index, smoothing, reduction)) = (self.0, options);
        let progress = recording::with(|recording| recording.progress);
        if progress.naming {
            let (y, pullback) =
                at_once::__graph(hidden, weight, bias, target, class_weights, options);
            return (y, FusedOp::Restated(pullback));
        }
        assert!(
            !class_weights.is_some_and(takes_gradient),
            "cross_entropy: class weights take no gradient. Call `.detach()` on them"
        );
        let labels = Labels { ignore_index, smoothing };
        let head = Arc::new(LossHead::new([hidden, weight, target], [bias, class_weights], labels));
        let (losses, slopes) = forward(&head, progress.saving && takes_gradient(hidden));
        let kept =
            (takes_gradient(weight) || bias.is_some_and(takes_gradient)).then(|| head.clone());
        let (losses, op) = record(
            "linear_cross_entropy",
            inputs![self, weight, bias, target],
            losses,
            SampleRule::Axis(&|input, axis| (matches!(input, 0 | 3) && axis == 0).then_some(0)),
            move |to, [hidden, weight, bias, _]| {
                if let Some(slopes) = &slopes {
                    to.give_opaque(hidden, &|grad| {
                        (times_slopes(&grad.unsqueeze(1), slopes), Form::Whole)
                    });
                }
                for (head, input) in kept.iter().flat_map(|head| [(head, weight), (head, bias)]) {
                    let shape = Dims::from_slice(to.shape(input));
                    let product = Arc::new(OfLayer { head: head.clone(), shape });
                    let form =
                        || Form::Product { input: head.all_rows(), product: product.clone() };
                    to.give_opaque(input, &|grad| (grad.clone(), form()));
                }
            },
        );
        if reduction == Reduction::None {
            return (losses, FusedOp::Fast(op));
        }
        let divisor = (reduction == Reduction::Mean).then(|| head.divisor());
        let (y, rest) = {
            let _whole = WithoutMeans::start();
            total::__graph(&losses, divisor.as_ref().map(|by| by.to_dtype(losses.dtype())).as_ref())
        };
        let labels = class_weights.is_none().then(|| target.numel());
        recording::with(|recording| match &divisor {
            Some(divisor) => recording.means.note_labels(hidden, &y, divisor, labels),
            None => recording.means.note_loss(hidden, &y, Kind::Sum, 1.0),
        });
        (y, FusedOp::Restated(Boxed::new(Reduced(op, rest))))
    }
}
