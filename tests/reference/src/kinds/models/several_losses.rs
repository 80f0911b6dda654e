//! Models with several losses: Jacobians and routes.

use gradwright::Jacobian;
use gradwright::prelude::*;

use super::networks::FeedForward;
use crate::case::Case;
use crate::results::Results;

#[derive(Module, Clone)]
struct MultiTask {
    trunk: FeedForward,
    heads: [Linear; 3],
}

#[graph]
impl MultiTask {
    fn losses(&self, x: &Tensor, targets: [&Tensor; 3]) -> [Tensor; 3] {
        let features = self.trunk.forward(x).tanh();
        [
            mse(&self.heads[0].forward(&features), targets[0]),
            cross_entropy(&self.heads[1].forward(&features), targets[1]),
            bce_with_logits(&self.heads[2].forward(&features), targets[2]),
        ]
    }
}

pub fn multi_task(case: &Case) -> Results {
    let config = case.config();
    let features = config.size("features");
    let model = case.loaded(MultiTask {
        trunk: FeedForward::new(config.size("inputs"), config.size("hidden"), features),
        heads: config.window("outputs").map(|outputs| Linear::new(features, outputs)),
    });
    let x = case.input("x");
    let targets = ["target0", "target1", "target2"].map(|name| case.input(name));
    let pass = forward!(model.losses(x, targets));

    let mut results = Results::default();
    results.add("losses", &stack(pass.losses(), 0));
    let mut sum = Grads::new(&model);
    pass.clone().backward(&mut sum);
    results.add_grads("", "grad.param", &model, &sum);

    let mut jacobian = Jacobian::new(&model, targets.len());
    pass.clone().backward(&mut jacobian);
    results.add("gramian", &jacobian.gramian(&model.trunk));
    results.add_via("shared_gramian", "gramian", &jacobian.shared_gramian());
    add_rows(&mut results, "one sweep", &model, [0, 1, 2].map(|loss| jacobian.row(loss)));

    let separate = [0, 1, 2].map(|loss| {
        let mut grads = Grads::new(&model);
        pass.clone().select(loss).backward(&mut grads);
        grads
    });
    add_rows(&mut results, "a sweep for each loss", &model, separate.each_ref());
    results
}

/// Stacks each parameter's gradients. The case stores zeros where a loss gives none.
fn add_rows(results: &mut Results, via: &'static str, model: &MultiTask, rows: [&Grads; 3]) {
    for (name, param) in model.named_params() {
        let blocks = rows.map(|row| row.of(param).cloned().unwrap_or_else(|| param.zeros_like()));
        results.add_via(via, format!("jacobian.param.{name}"), &stack(&blocks, 0));
    }
}

#[derive(Module, Clone)]
struct Chain {
    sub1: Linear,
    sub2: Linear,
    sub3: Linear,
}

pub fn routing(case: &Case) -> Results {
    let [inputs, hidden1, hidden2, outputs] =
        ["inputs", "hidden1", "hidden2", "outputs"].map(|key| case.config().size(key));
    let model = case.loaded(Chain {
        sub1: Linear::new(inputs, hidden1),
        sub2: Linear::new(hidden1, hidden2),
        sub3: Linear::new(hidden2, outputs),
    });
    let [x, target1, target2] = ["x", "target1", "target2"].map(|name| case.input(name));
    let pass = forward!({
        let h = model.sub2.forward(&model.sub1.forward(x).tanh()).tanh();
        [mse(&h, target1), mse(&model.sub3.forward(&h), target2)]
    });
    let pass = pass.route(0, &model.sub1);

    let mut results = Results::default();
    results.add("losses", &stack(pass.losses(), 0));
    let mut grads = Grads::new(&model);
    pass.clone().backward(&mut grads);
    results.add_grads("one sweep", "grad.param", &model, &grads);

    grads.clear();
    pass.clone().select(0).backward(&mut grads);
    pass.select(1).backward(&mut grads);
    results.add_grads("a sweep for each loss", "grad.param", &model, &grads);
    results
}
