//! The `optim` family: optimizers, clipping and schedules.

use std::collections::BTreeMap;

use gradwright::optim::AdjustLr;
use gradwright::optim::{
    Adam, AdamW, Lamb, Norm, Optimizer, RmsProp, Schedule, Sgd, clip_grad_norm_by, clip_grad_value,
};
use gradwright::prelude::*;

use crate::case::Case;
use crate::config::Config;
use crate::results::Results;

pub fn run(case: &Case) -> Option<Results> {
    let (kind, config) = (case.kind.as_str(), case.config());
    if matches!(kind, "clip_grad_norm" | "clip_grad_value") {
        return Some(clip(case));
    }
    if kind == "plateau" {
        return Some(plateau_rates(config));
    }
    let from_schedule = || schedule(kind, config).map(|schedule| rates(config, schedule));
    optimizer(kind, config).map(|optimizer| trajectory(case, optimizer)).or_else(from_schedule)
}

fn optimizer(kind: &str, config: Config<'_>) -> Option<Box<dyn Optimizer>> {
    let real = |key| config.real(key);
    macro_rules! adaptive {
        ($optimizer:ident) => {{
            let [beta1, beta2] = config.pair("betas");
            let optimizer = $optimizer::new(real("lr")).weight_decay(real("weight_decay"));
            optimizer.betas(beta1, beta2).eps(real("eps"))
        }};
    }
    Some(match kind {
        "sgd" => Box::new(
            Sgd::new(real("lr"))
                .weight_decay(real("weight_decay"))
                .momentum(real("momentum"))
                .dampening(real("dampening"))
                .nesterov(config.flag("nesterov")),
        ),
        "adam" => Box::new(adaptive!(Adam).amsgrad(config.flag("amsgrad"))),
        "adamw" => Box::new(adaptive!(AdamW).amsgrad(config.flag("amsgrad"))),
        "rmsprop" => Box::new(
            RmsProp::new(real("lr"))
                .weight_decay(real("weight_decay"))
                .alpha(real("alpha"))
                .eps(real("eps"))
                .momentum(real("momentum"))
                .centered(config.flag("centered")),
        ),
        "lamb" => Box::new(
            adaptive!(Lamb)
                .always_adapt(config.flag("always_adapt"))
                .max_grad_norm(config.optional("max_grad_norm", Config::real)),
        ),
        "adagrad" => Box::new(
            Adagrad::new(real("lr"))
                .weight_decay(real("weight_decay"))
                .lr_decay(real("lr_decay"))
                .initial_accumulator_value(real("initial_accumulator_value"))
                .eps(real("eps")),
        ),
        "adafactor" => {
            let [eps1, eps2] = [0, 1].map(|at| config.0["eps"][at].as_f64());
            let optimizer = Adafactor::new(real("lr")).weight_decay(real("weight_decay"));
            let optimizer = optimizer.beta2_decay(real("beta2_decay")).d(real("d"));
            Box::new(optimizer.eps(eps1, eps2.expect("`eps` ends in a number")))
        }
        "muon" => Box::new(muon(config)),
        _ => return None,
    })
}

fn muon(config: Config<'_>) -> Muon {
    let [a, b, c] = config.reals("ns_coefficients").try_into().expect("there are three");
    let adjust_lr = match config.text("adjust_lr_fn") {
        "original" => AdjustLr::Original,
        "match_rms_adamw" => AdjustLr::MatchRmsAdamW,
        "spectral_unclamped" => AdjustLr::SpectralUnclamped,
        other => panic!("there is no adjustment `{other}`"),
    };
    Muon::new(config.real("lr"))
        .weight_decay(config.real("weight_decay"))
        .momentum(config.real("momentum"))
        .nesterov(config.flag("nesterov"))
        .ns_coefficients(a, b, c)
        .ns_steps(config.size("ns_steps"))
        .eps(config.real("eps"))
        .adjust_lr(adjust_lr)
        .precision(if config.flag("bfloat16") { DType::BF16 } else { DType::F32 })
}

fn parameters(case: &Case, prefix: &str) -> BTreeMap<String, Param> {
    case.under(prefix).map(|(name, value)| (name.to_owned(), Param::new(value.clone()))).collect()
}

fn trajectory(case: &Case, mut optimizer: Box<dyn Optimizer>) -> Results {
    let mut model = parameters(case, "param.");
    let (absent, mut grads) = (case.config().object("absent"), Grads::new(&model));
    let mut history = BTreeMap::<String, Vec<Tensor>>::new();
    for step in 0..case.config().size("steps") {
        for (name, all_steps) in case.under("input.grad.") {
            if !(absent.has(name) && absent.sizes(name).contains(&step)) {
                grads.set(name, all_steps.select(0, step));
            }
        }
        optimizer.step(&mut model, &mut grads);
        for (name, param) in &model {
            history.entry(format!("param.{name}")).or_default().push(param.detach());
        }
    }
    let mut results = Results::default();
    history.into_iter().for_each(|(name, values)| results.add(name, &stack(&values, 0)));
    results
}

fn clip(case: &Case) -> Results {
    let (config, model) = (case.config(), parameters(case, "input.grad."));
    let (mut grads, mut results) = (Grads::new(&model), Results::default());
    case.under("input.grad.").for_each(|(name, grad)| grads.set(name, grad.clone()));
    if case.kind == "clip_grad_value" {
        clip_grad_value(&mut grads, config.real("clip_value"));
    } else {
        let norm = match config.real("norm_type") {
            1.0 => Norm::L1,
            2.0 => Norm::L2,
            f64::INFINITY => Norm::Inf,
            other => panic!("there is no norm of type {other}"),
        };
        let total = clip_grad_norm_by(&mut grads, config.real("max_norm"), norm);
        results.add("total_norm", &Tensor::scalar(total));
    }
    results.add_grads("", "grad", &model, &grads);
    results
}

fn schedule(kind: &str, config: Config<'_>) -> Option<Schedule> {
    let cosine = || Schedule::cosine(config.size("t_max"), config.real("eta_min"));
    let warmed = |s: Schedule| s.warmup(config.size("warmup_steps"), config.real("start_factor"));
    match kind {
        "linear_warmup" => Some(warmed(Schedule::constant())),
        "cosine" => Some(cosine()),
        "step" => Some(Schedule::step(config.size("step_size"), config.real("gamma"))),
        "warmup_cosine" => Some(warmed(cosine())),
        "linear_decay" => Some(Schedule::linear(
            config.size("total_iters"),
            config.real("start_factor"),
            config.real("end_factor"),
        )),
        "multi_step" => {
            Some(Schedule::multi_step(&config.sizes("milestones"), config.real("gamma")))
        }
        "one_cycle" => {
            let [share, first, last] =
                ["pct_start", "div_factor", "final_div_factor"].map(|key| config.real(key));
            Some(Schedule::one_cycle(config.size("steps"), share, first, last))
        }
        "lambda" => {
            let power = config.real("power");
            Some(Schedule::from_fn(move |step| (step as f64 + 1.0).powf(power)))
        }
        _ => None,
    }
}

/// The rate before each of the metrics.
fn plateau_rates(config: Config<'_>) -> Results {
    let plateau = if config.text("mode") == "max" { Plateau::max() } else { Plateau::min() };
    let plateau = match config.text("threshold_mode") {
        "abs" => plateau.absolute_threshold(config.real("threshold")),
        _ => plateau.threshold(config.real("threshold")),
    };
    let mut plateau = plateau
        .factor(config.real("factor"))
        .patience(config.size("patience"))
        .cooldown(config.size("cooldown"))
        .min_lr(config.real("min_lr"));
    let (mut optimizer, mut rates) = (Sgd::new(config.real("lr")), Vec::new());
    for metric in config.reals("metrics") {
        rates.push(Tensor::scalar(optimizer.lr()));
        plateau.step(&mut optimizer, metric);
    }
    let mut results = Results::default();
    results.add("lr", &stack(&rates, 0));
    results
}

/// Reads each step's rate from how far it moves a parameter whose gradient is -1.
fn rates(config: Config<'_>, schedule: Schedule) -> Results {
    let mut optimizer = Sgd::new(config.real("lr")).schedule(schedule);
    let mut model = [Param::new(Tensor::scalar(0.0f64))];
    let (mut grads, mut reported, mut applied) = (Grads::new(&model), Vec::new(), Vec::new());
    for _ in 0..config.size("steps") {
        reported.push(Tensor::scalar(optimizer.lr()));
        model[0].set(Tensor::scalar(0.0f64));
        grads.set("0", Tensor::scalar(-1.0f64));
        optimizer.step(&mut model, &mut grads);
        applied.push(model[0].detach());
    }
    let mut results = Results::default();
    results.add_via("Optimizer::lr", "lr", &stack(&reported, 0));
    results.add_via("a step", "lr", &stack(&applied, 0));
    results
}
