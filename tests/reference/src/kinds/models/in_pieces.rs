//! A batch computed piece by piece, which must give the gradient of the whole.

use gradwright::prelude::*;

use super::networks::{FeedForward, TiedLanguageModel};
use crate::case::Case;
use crate::results::Results;

const IGNORED: i64 = -100;

pub fn accumulation(case: &Case) -> Results {
    let model = case.loaded(TiedLanguageModel::new(case.config()));
    let sizes = case.config().sizes("micro_batches");
    let [tokens, targets] =
        ["tokens", "target"].map(|name| case.input(name).split_sizes(&sizes, 0));

    let mut grads = Grads::new(&model);
    let (mut counts, mut loss_sum) = (Vec::new(), 0.0);
    for (tokens, target) in tokens.iter().zip(&targets) {
        let count = target.to_vec::<i64>().into_iter().filter(|&label| label != IGNORED).count();
        grads.batch(count);
        let mean = forward!(model.loss(tokens, target).0).backward(&mut grads).loss();
        // The mean over no targets is NaN. Such a piece still goes through the backward pass.
        if count > 0 {
            loss_sum += mean * count as f64;
        }
        counts.push(count as i64);
    }

    let mut results = Results::default();
    results
        .add("loss", &Tensor::full([], loss_sum / counts.iter().sum::<i64>() as f64, case.dtype));
    results.add("counts", &Tensor::from_vec(counts, [sizes.len()]));
    results.add_backward(case, &model, &grads);
    results
}

#[derive(Module, Clone)]
struct Tower(#[module(flatten)] FeedForward);

#[graph]
impl Tower {
    #[graph(recompute)]
    fn embed(&self, chunk: &Tensor) -> Tensor {
        self.0.forward(chunk).normalize(-1, 1e-12)
    }

    /// Holds the activations of one chunk at a time.
    fn embed_in_chunks(&self, x: &Tensor, sizes: &[usize]) -> Tensor {
        let mut parts = Vec::new();
        for chunk in x.split_sizes(sizes, 0) {
            parts.push(self.embed(&chunk));
        }
        cat(&parts, 0)
    }
}

#[derive(Module, Clone)]
struct TwoTowers {
    logit_scale: Param,
    left: Tower,
    right: Tower,
}

pub fn contrastive(case: &Case) -> Results {
    let config = case.config();
    let tower = |inputs| {
        Tower(FeedForward::new(config.size(inputs), config.size("hidden"), config.size("dim")))
    };
    let model = case.loaded(TwoTowers {
        logit_scale: Param::new(Tensor::zeros([])),
        left: tower("left_inputs"),
        right: tower("right_inputs"),
    });
    let (a, b, sizes) = (case.input("a"), case.input("b"), config.sizes("chunks"));
    let pairs = Tensor::arange(a.size(0));

    let mut grads = Grads::new(&model);
    let pass = forward!({
        let left = model.left.embed_in_chunks(a, &sizes);
        let right = model.right.embed_in_chunks(b, &sizes);
        let y = model.logit_scale.exp() * left.matmul(&right.transpose(0, 1));
        let loss = (cross_entropy(&y, &pairs) + cross_entropy(&y.transpose(0, 1), &pairs)) / 2.0;
        Loss::new(loss).aux(y)
    });
    let outcome = pass.backward(&mut grads);

    let mut results = Results::default();
    results.add("loss", &outcome.losses[0]);
    results.add("y", &outcome.aux);
    results.add_backward(case, &model, &grads);
    results
}
