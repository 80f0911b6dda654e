//! Models with one loss: outputs, gradients, and the order in which hooks fire.

use gradwright::Pass;
use gradwright::prelude::*;
use gradwright_models::{BertConfig, BertLayer, ResidualBlock};

use super::networks::{FeedForward, TiedLanguageModel};
use crate::case::Case;
use crate::results::Results;

/// Adds `y` (the pass's aux), `loss` and `hook_order`. Returns the gradients of a plain backward,
/// and those that the hooks saw.
pub fn backward(
    case: &Case,
    model: &dyn Params,
    pass: Pass<Tensor>,
    results: &mut Results,
) -> (Grads, Vec<(String, Tensor)>) {
    let everything = (model, &case.variables);
    let mut seen = Vec::new();
    pass.clone().backward(&mut Grads::new(&everything).hooked(|name, grad| {
        seen.extend(name.strip_prefix("0.").map(|name| (name.to_owned(), grad.clone())));
    }));
    let names = case.config().texts("params");
    let positions = |order: Vec<&String>| {
        let position = |name: &&String| names.iter().position(|known| known == *name);
        let positions = order.iter().map(|name| position(name).expect("a listed parameter") as i64);
        Tensor::from_vec(positions.collect(), [order.len()])
    };
    results.add_via("hooks", "hook_order", &positions(seen.iter().map(|(n, _)| n).collect()));
    results.add_via("Pass::order", "hook_order", &positions(pass.order(model).iter().collect()));

    let mut grads = Grads::new(&everything);
    let outcome = pass.backward(&mut grads);
    results.add("loss", &outcome.losses[0]);
    results.add("y", &outcome.aux);
    (grads, seen)
}

fn finish(case: &Case, model: &dyn Params, pass: Pass<Tensor>) -> Results {
    let mut results = Results::default();
    let (grads, seen) = backward(case, model, pass, &mut results);
    results.add_backward(case, model, &grads);
    for (name, grad) in &seen {
        results.add_via("hooks", format!("grad.param.{name}"), grad);
    }
    results
}

#[derive(Module, Clone)]
struct Diamond {
    layer1: Linear,
    layer2: Linear,
    layer3: Linear,
    layer4: Linear,
    layer5: Linear,
}

#[graph(check)]
impl Diamond {
    fn forward(&self, x: &Tensor, call_order: &[usize]) -> Tensor {
        let h = self.layer1.forward(x).tanh();
        let mut z = [h.clone(), h.clone(), h.clone()];
        for &number in call_order {
            z[number - 2] = match number {
                2 => self.layer2.forward(&h),
                3 => self.layer3.forward(&h),
                _ => self.layer4.forward(&h),
            };
        }
        self.layer5.forward(&(z[0].relu() + z[1].tanh() + z[2].sigmoid()))
    }
}

pub fn diamond(case: &Case) -> Results {
    let config = case.config();
    let (hidden, branch) = (config.size("hidden"), config.size("branch"));
    let model = case.loaded(Diamond {
        layer1: Linear::new(config.size("inputs"), hidden),
        layer2: Linear::new(hidden, branch),
        layer3: Linear::new(hidden, branch),
        layer4: Linear::new(hidden, branch),
        layer5: Linear::new(branch, config.size("outputs")),
    });
    let (x, target, order) = (case.input("x"), case.input("target"), config.sizes("call_order"));
    let pass = forward!({
        let y = model.forward(x, &order);
        Loss::new(mse(&y, target)).aux(y)
    });
    finish(case, &model, pass)
}

#[derive(Module, Clone)]
struct MixtureOfExperts {
    gate: Linear,
    experts: Vec<FeedForward>,
}

#[graph]
impl MixtureOfExperts {
    /// The output, and the two experts of each row.
    fn forward(&self, x: &Tensor) -> (Tensor, Tensor) {
        let (top, routes) = self.gate.forward(x).topk(2, -1);
        let shares = top.softmax(-1).reshape([routes.numel(), 1]);
        let row_of_slot = Tensor::arange(x.size(0)).unsqueeze(1).expand(routes.shape()).flatten(0);
        let mut y = x.zeros_like();
        for (number, expert) in self.experts.iter().enumerate() {
            let slots = routes.flatten(0).eq(number).nonzero();
            if slots.numel() == 0 {
                continue;
            }
            let rows = row_of_slot.index_select(0, &slots);
            let share = shares.index_select(0, &slots);
            y = y.index_add(0, &rows, &(expert.forward(&x.index_select(0, &rows)) * share));
        }
        (y, routes)
    }
}

pub fn mixture_of_experts(case: &Case) -> Results {
    let config = case.config();
    let (dim, experts) = (config.size("dim"), config.size("experts"));
    let model = case.loaded(MixtureOfExperts {
        gate: Linear::new(dim, experts),
        experts: vec![FeedForward::new(dim, config.size("hidden"), dim); experts],
    });
    let (x, target) = (case.input("x"), case.input("target"));
    let pass = forward!({
        let (y, _) = model.forward(x);
        Loss::new(mse(&y, target)).aux(y)
    });
    let mut results = finish(case, &model, pass);
    results.add("routes", &model.forward(x).1);
    results
}

pub fn tied_language_model(case: &Case) -> Results {
    let model = case.loaded(TiedLanguageModel::new(case.config()));
    let (tokens, target) = (case.input("tokens"), case.input("target"));
    let pass = forward!({
        let (loss, y) = model.loss(tokens, target);
        Loss::new(loss).aux(y)
    });
    finish(case, &model, pass)
}

#[derive(Module, Clone)]
struct ResidualCnn {
    conv1: Conv2d,
    bn1: BatchNorm,
    pool: MaxPool2d,
    block1: ResidualBlock,
    block2: ResidualBlock,
    fc: Linear,
}

#[graph]
impl ResidualCnn {
    fn loss(&self, x: &Tensor, target: &Tensor) -> Loss<Tensor, Tensor> {
        let h = self.pool.forward(&self.bn1.forward(&self.conv1.forward(x)).relu());
        let y = self.fc.forward(&self.block2.forward(&self.block1.forward(&h)).mean([2, 3]));
        Loss::new(cross_entropy(&y, target)).aux(y)
    }
}

pub fn residual_cnn(case: &Case) -> Results {
    let config = case.config();
    let (narrow, wide) = (config.size("channels1"), config.size("channels2"));
    let model = case.loaded(ResidualCnn {
        conv1: Conv2d::new(config.size("in_channels"), narrow, 3).padding(1).no_bias(),
        bn1: BatchNorm::new(narrow),
        pool: MaxPool2d::new(2).stride(2),
        block1: ResidualBlock::basic(narrow, narrow, 1),
        block2: ResidualBlock::basic(narrow, wide, 2),
        fc: Linear::new(wide, config.size("classes")),
    });
    let (x, target) = (case.input("x"), case.input("target"));
    let pass = match config.flag("training") {
        true => forward!(model.loss(x, target)),
        false => forward!(eval, model.loss(x, target)),
    };
    finish(case, &model, pass)
}

pub fn bert_layer(case: &Case) -> Results {
    let [dim, heads, hidden] = ["dim", "heads", "hidden"].map(|key| case.config().size(key));
    let model = case.loaded(BertLayer::new(&BertConfig { dim, heads, hidden, ..BertConfig::BASE }));
    let (x, mask, target) = (case.input("x"), case.mask(), case.input("target"));
    let pass = forward!({
        let y = model.forward(x, mask.as_ref());
        Loss::new(mse(&y, target)).aux(y)
    });
    let mut results = finish(case, &model, pass);

    let mut grads = Grads::new(&(&model, &case.variables));
    forward!(mse(&model.forward_recomputed(x, mask.as_ref()), target)).backward(&mut grads);
    results.add_grads("recomputed", "grad.param", &model, &grads);
    results.add_grads("recomputed", "grad.input", &case.variables, &grads);
    results
}

#[derive(Module, Clone)]
struct UnrolledLstm {
    cell: LstmCell,
    head: Linear,
}

#[graph]
impl UnrolledLstm {
    fn forward(&self, x: &Tensor, lengths: &Tensor) -> Tensor {
        let mut h = self.cell.zero_state(x.size(0));
        let mut c = h.clone();
        for step in 0..x.size(1) {
            let running = lengths.gt(step).unsqueeze(1);
            let (next_h, next_c) = self.cell.forward(&x.select(1, step), &h, &c);
            (h, c) = (running.choose(&next_h, &h), running.choose(&next_c, &c));
        }
        self.head.forward(&h)
    }
}

pub fn unrolled_lstm(case: &Case) -> Results {
    let config = case.config();
    let model = case.loaded(UnrolledLstm {
        cell: LstmCell::new(config.size("inputs"), config.size("hidden")),
        head: Linear::new(config.size("hidden"), config.size("classes")),
    });
    let (x, lengths, target) = (case.input("x"), case.input("lengths"), case.input("target"));
    let pass = forward!({
        let y = model.forward(x, lengths);
        Loss::new(cross_entropy(&y, target)).aux(y)
    });
    finish(case, &model, pass)
}
