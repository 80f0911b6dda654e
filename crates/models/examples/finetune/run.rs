//! One worker's run: starting or resuming, the loop, and the report.

use std::time::{Duration, Instant};

use gradwright::io::Metrics;
use gradwright::prelude::*;
use gradwright::privacy::{Accountant, DpSgd, PoissonSampler};
use gradwright_examples::data::Failure;
use gradwright_examples::train::{CHECKPOINT, OutFolder, Print, Updater};
use gradwright_models::LanguageModel;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use super::Task;
use super::saving::{self, ACCOUNTANT, Figures, MERGED};
use super::step::{Source, Trainer, sum_over};

/// About this many steps of a run are printed.
const LINES: usize = 20;

pub(super) struct Run<'a> {
    world: &'a World,
    task: &'a Task<'a>,
    print: Print<'a>,
    trainer: Trainer<'a>,
    figures: Figures,
    /// On the first worker only.
    metrics: Option<Metrics>,
    /// Likewise. It is dropped last, so the next run finds no file open.
    _folder: Option<OutFolder>,
}

impl<'a> Run<'a> {
    /// A new run, or with `--resume` the saved one. `print` must be silent on all workers but one.
    pub fn start(world: &'a World, task: &'a Task<'a>, print: Print<'a>) -> Result<Self, Failure> {
        let options = task.options;
        let folder = world.is_root().then(|| OutFolder::claim(&options.out)).transpose()?;
        let path = options.out.join(CHECKPOINT);
        let resumes = options.resume && path.try_exists().unwrap_or(true);
        let saved = resumes.then(|| Checkpoint::read(&path)).transpose()?;
        if let Some(saved) = &saved {
            saving::check_same_run(saved, task)
                .map_err(|reason| format!("cannot resume: {} {reason}", path.display()))?;
        }

        let mut model = load(world, task, print)?;
        let saved_rate = saved.as_ref().map(|saved| saved.tensor("optimizer", "lr")).transpose()?;
        let rate = saved_rate.map_or(options.rate(), |rate| rate.item());
        let (adam, mut figures) = (Box::new(Adam::new(rate)), Figures::default());
        let mut optimizer = Updater::new(world, adam, options.shard_parameters, &model);
        if let Some(saved) = &saved {
            saved.restore(&mut model)?;
            optimizer.load(&model, saved, options.lr)?;
            figures.restore(saved);
            print(&format!("resuming {} after step {}", path.display(), optimizer.steps()));
        } else if options.resume {
            print(&format!("there is no {} yet, so this run starts afresh", path.display()));
        }
        let step = optimizer.steps();
        if sum_over(world, vec![step as f64])? != [(step * world.size()) as f64] {
            return Err(format!("the workers do not all see the same {}", path.display()).into());
        }
        let source = source(task, saved.as_ref(), step, print)?;
        let trainer = Trainer::new(world, task, model, optimizer, source)?;

        let metrics = match &folder {
            Some(_) if resumes => Some(Metrics::resume(&options.out, step)?),
            Some(folder) => {
                folder.make_room("finetune", &saving::results(), print)?;
                Some(Metrics::create(&options.out)?)
            }
            None => None,
        };
        Ok(Self { world, task, print, trainer, figures, metrics, _folder: folder })
    }

    /// Trains to the last step, saves and reports.
    pub fn finish(mut self) -> Result<(), Failure> {
        let (Task { options, .. }, print) = (self.task, self.print);
        let steps_before = self.steps();
        if steps_before == 0 {
            self.figures.first_eval_loss = self.evaluate(true)?;
        }
        let speed = self.train()?;
        // Logged before the save, so that a resumed run neither lacks nor repeats it.
        let eval_loss = self.evaluate(self.steps() > steps_before)?;
        self.save()?;
        // One from before a resume would be out of date.
        if self.world.is_root() && (options.merge || options.out.join(MERGED).is_dir()) {
            saving::save_merged(self.task)?;
        }

        let epsilon = match &self.trainer.source {
            Source::Private(dp) => Some(dp.accountant().epsilon(options.delta)?),
            Source::Shuffled(_) => None,
        };
        if let Some(epsilon) = epsilon {
            print(&format!("spent an epsilon of {epsilon:.3} at a delta of {:e}", options.delta));
        }
        let (what, out) =
            (if options.lora > 0 { "adapter" } else { "model" }, options.out.display());
        print(&format!("wrote the {what}, the checkpoint and the metrics to {out}"));
        if options.json {
            let mut line = json!({
                "steps": self.steps(), "tokens_per_second": speed, "eval_loss": eval_loss,
                "epsilon": epsilon,
            });
            self.figures.named().into_iter().for_each(|(name, figure)| line[name] = json!(figure));
            print(&line.to_string());
        }
        Ok(())
    }

    fn steps(&self) -> usize {
        self.trainer.optimizer.steps()
    }

    /// Returns the tokens in a second, if it took a step.
    fn train(&mut self) -> Result<Option<f64>, Failure> {
        let (first, last, print) = (self.steps() + 1, total_steps(self.task), self.print);
        let bar = self.progress_bar(last);
        let (mut tokens, mut spent, mut speed) = (0, Duration::ZERO, None);
        for step in first..=last {
            let started = Instant::now();
            let seen = self.trainer.step(self.figures.first_loss.is_none())?;
            (tokens, spent) = (tokens + seen.tokens, spent + started.elapsed());
            let per_second = *speed.insert(tokens as f64 / spent.as_secs_f64());

            let figures = &mut self.figures;
            figures.first_loss = figures.first_loss.or(seen.loss);
            figures.first_grad_norm = figures.first_grad_norm.or(seen.grad_norm);
            figures.last_loss = seen.loss.or(figures.last_loss);
            self.log(&[("loss", seen.loss), ("grad_norm", seen.grad_norm)])?;
            let loss = seen.loss.map_or("an empty batch".into(), |loss| format!("loss {loss:.4}"));
            let state = format!("{loss}, {per_second:.0} tokens/s");
            if step == first || step == last || step % last.div_ceil(LINES) == 0 {
                bar.suspend(|| print(&format!("step {step}/{last}: {state}")));
            }
            bar.set_message(state);
            bar.inc(1);
            if step < last && self.task.options.save_every.is_some_and(|every| step % every == 0) {
                self.save()?;
            }
        }
        Ok(speed)
    }

    fn evaluate(&mut self, is_new: bool) -> Result<Option<f64>, Failure> {
        let Some(data) = &self.task.held_out else { return Ok(None) };
        let loss = self.trainer.evaluate(data)?;
        (self.print)(&format!("held-out loss after {} steps: {loss:.4}", self.steps()));
        self.log(&[("eval/loss", is_new.then_some(loss))])?;
        Ok(Some(loss))
    }

    fn log(&mut self, scalars: &[(&str, Option<f64>)]) -> Result<(), Failure> {
        let known: Vec<_> = scalars.iter().filter_map(|&(name, x)| Some((name, x?))).collect();
        let step = self.steps();
        match &mut self.metrics {
            Some(metrics) if !known.is_empty() => Ok(metrics.log(step, known)?),
            _ => Ok(()),
        }
    }

    fn save(&mut self) -> Result<(), Failure> {
        self.metrics.as_ref().map(Metrics::sync).transpose()?;
        saving::save(self.world, self.task, &self.trainer, &mut self.figures)
    }

    /// It shows only on a terminal, and is gone once dropped.
    fn progress_bar(&self, steps: usize) -> ProgressBar {
        if !self.world.is_root() {
            return ProgressBar::hidden();
        }
        let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} steps, {msg}, {eta} left");
        let bar = ProgressBar::new(steps as u64).with_position(self.steps() as u64);
        bar.with_style(style.expect("the template is valid"))
    }
}

fn total_steps(task: &Task<'_>) -> usize {
    task.options.total_steps(task.train.len().div_ceil(task.options.batch))
}

/// The model, with new adapters if it is to have some.
fn load(
    world: &World,
    Task { options, files, .. }: &Task<'_>,
    print: Print<'_>,
) -> Result<LanguageModel, Failure> {
    // The whole of a model that is to be sharded need not fit the device.
    let device = Tensor::zeros([]).device();
    let first = if options.shard_parameters { Device::Cpu } else { device };
    let mut model = with_device(first, || LanguageModel::load(files))?;
    model.set_recompute(options.recompute);
    if let Some(adapters) = options.adapters() {
        if let Some(target) = adapters.unknown_target(&model) {
            return Err(
                format!("--lora-targets: the name of no linear layer ends in `{target}`").into()
            );
        }
        adapters.attach(&mut model);
    }
    if options.shard_parameters {
        model.shard_parameters(world)?;
        model.set_device(device);
    }
    let params = model.named_params().into_iter().map(|(_, param)| param);
    let training: usize =
        params.filter(|param| !param.is_frozen()).map(|param| param.numel()).sum();
    print(&format!("{files}: {training} of {} parameters train", model.param_count()));
    Ok(model)
}

/// The examples from after step `done` on.
fn source(
    task: &Task<'_>,
    saved: Option<&Checkpoint>,
    done: usize,
    print: Print<'_>,
) -> Result<Source, Failure> {
    let (options, examples) = (task.options, task.train.len());
    let Some(epsilon) = options.epsilon else {
        let mut batches = Batches::new(examples, options.batch, options.seed);
        batches.seek(saved.map_or(0, Checkpoint::position));
        return Ok(Source::Shuffled(batches));
    };
    let accountant = match saved {
        Some(saved) => Accountant::from_state(&saved.section(ACCOUNTANT)?[0].1)?,
        None => Accountant::new(),
    };
    let sampler = PoissonSampler::new(examples, options.batch.min(examples))?;
    let noise = match total_steps(task).saturating_sub(done) {
        // No step will use it.
        0 => 1.0,
        left => accountant.noise_for(&sampler, left, epsilon, options.delta)?,
    };
    print(&format!(
        "DP-SGD with a noise multiplier of {noise:.3}; the losses, the metrics and the checkpoint \
         are not private"
    ));
    Ok(Source::Private(Box::new(DpSgd::new(sampler, options.clip, noise)?.resuming(accountant))))
}
