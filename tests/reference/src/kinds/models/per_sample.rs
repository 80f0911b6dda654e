//! Per-sample gradients, their norms and their clipped sum.

use gradwright::prelude::*;
use gradwright::{Pass, PerSample, SampleNorms};

use crate::case::Case;
use crate::results::Results;

/// Runs a pass with a `[batch]` loss into each of the three per-sample sinks.
fn finish(case: &Case, model: &dyn Params, pass: Pass) -> Results {
    let mut results = Results::default();
    results.add("losses", &pass.losses()[0]);

    let mut each = PerSample::new(model);
    pass.clone().backward(&mut each);
    results.add_via("PerSample", "norms", &each.norms());
    for (name, _) in model.named_params() {
        if let Some(grads) = each.get(&name) {
            results.add(format!("per_sample.param.{name}"), grads);
        }
    }

    let mut norms = SampleNorms::new(model);
    pass.clone().backward(&mut norms);
    results.add_via("SampleNorms", "norms", &norms.norms());

    let mut sum = Grads::new(model);
    {
        let mut clipped = sum.clipped(case.config().real("max_norm"));
        pass.backward(&mut clipped);
        results.add_via("clipped", "norms", &clipped.norms());
    }
    results.add_grads("", "clipped_sum.param", model, &sum);
    results
}

#[graph]
fn losses(logits: &Tensor, target: &Tensor) -> Tensor {
    CrossEntropy::new().reduction(Reduction::None).loss(logits, &target.as_samples())
}

#[derive(Module, Clone)]
struct Mlp {
    fc1: Linear,
    fc2: Linear,
}

pub fn mlp(case: &Case) -> Results {
    let config = case.config();
    let model = case.loaded(Mlp {
        fc1: Linear::new(config.size("inputs"), config.size("hidden")),
        fc2: Linear::new(config.size("hidden"), config.size("classes")),
    });
    let (x, target) = (case.input("x"), case.input("target"));
    let pass =
        forward!(losses(&model.fc2.forward(&model.fc1.forward(&x.as_samples()).relu()), target));
    finish(case, &model, pass)
}

#[derive(Module, Clone)]
struct Cnn {
    conv1: Conv2d,
    norm: GroupNorm,
    pool: MaxPool2d,
    conv2: Conv2d,
    fc: Linear,
}

#[graph]
impl Cnn {
    fn forward(&self, x: &Tensor) -> Tensor {
        let h = self.pool.forward(&self.norm.forward(&self.conv1.forward(x)).relu());
        self.fc.forward(&self.conv2.forward(&h).tanh().mean([2, 3]))
    }
}

pub fn cnn(case: &Case) -> Results {
    let config = case.config();
    let (first, second) = (config.size("channels1"), config.size("channels2"));
    let model = case.loaded(Cnn {
        conv1: Conv2d::new(config.size("in_channels"), first, 3).padding(1),
        norm: GroupNorm::new(2, first),
        pool: MaxPool2d::new(2).stride(2),
        conv2: Conv2d::new(first, second, 3).stride(2).padding(1),
        fc: Linear::new(second, config.size("classes")),
    });
    let (x, target) = (case.input("x"), case.input("target"));
    finish(case, &model, forward!(losses(&model.forward(&x.as_samples()), target)))
}

#[derive(Module, Clone)]
struct Transformer {
    embed: Embedding,
    position: Embedding,
    norm: LayerNorm,
    qkv: Linear,
    heads: AttentionHeads,
    out: Linear,
}

#[graph]
impl Transformer {
    fn forward(&self, tokens: &Tensor) -> Tensor {
        let e = self.embed.forward(tokens) + self.position.forward(&Tensor::arange(tokens.size(1)));
        let qkv = self.qkv.forward(&self.norm.forward(&e)).split(e.size(2), 2);
        let attended = self.heads.attend(&qkv[0], &qkv[1], &qkv[2], None);
        (e + self.out.forward(&attended)).linear(&self.embed.weight, None)
    }
}

pub fn transformer(case: &Case) -> Results {
    let config = case.config();
    let dim = config.size("dim");
    let model = case.loaded(Transformer {
        embed: Embedding::new(config.size("vocab"), dim),
        position: Embedding::new(config.size("positions"), dim),
        norm: LayerNorm::new([dim]),
        qkv: Linear::new(dim, 3 * dim),
        heads: AttentionHeads::new(config.size("heads")).causal(true),
        out: Linear::new(dim, dim),
    });
    let (tokens, target) = (case.input("tokens"), case.input("target"));
    let pass =
        forward!(losses(&model.forward(&tokens.as_samples()).transpose(1, 2), target).mean(1));
    finish(case, &model, pass)
}
