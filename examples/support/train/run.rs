//! One worker's run: starting or resuming, the loop, and saving.

use std::path::PathBuf;
use std::time::Instant;

use gradwright::io::{self, Metrics};
use gradwright::prelude::*;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use super::evaluate::{Score, evaluate};
use super::folder::{CHECKPOINT, MODEL, OutFolder};
use super::history::History;
use super::problem::Problem;
use super::samples::{Samples, positions};
use super::step::{Trainer, layers, sum_over};
use super::updater::Updater;
use super::{Options, Print};
use crate::data::Failure;

/// The note on the number of experts. A run without them has none.
const EXPERTS: &str = "--experts";

pub(super) struct Run<'a> {
    world: &'a World,
    options: &'a Options,
    problem: &'a Problem,
    print: Print<'a>,
    trainer: Trainer<'a>,
    batches: Batches,
    history: History,
    /// On the first worker only.
    metrics: Option<Metrics>,
    /// Likewise. It is dropped last, so the next run finds no file open.
    _folder: Option<OutFolder>,
}

impl<'a> Run<'a> {
    /// A new run, or with `--resume` the saved one. `print` must be silent on all workers but one.
    pub fn start(
        world: &'a World,
        options: &'a Options,
        problem: &'a Problem,
        print: Print<'a>,
    ) -> Result<Self, Failure> {
        let folder = world.is_root().then(|| OutFolder::claim(&options.out)).transpose()?;
        gradwright::seed(options.seed);
        // Drawn on the host, so that a seed gives the same initial weights on every device.
        let mut net =
            problem.new_network().recomputing(options.shard_parameters || options.offload);
        if let Some(experts) = options.experts {
            net = net.with_experts(world, experts)?;
        }
        if options.shard_parameters {
            world.shard_parameters(&mut net)?;
        }
        net.set_device(options.placement.device);
        let mut optimizer = options.new_optimizer();
        optimizer.set_offload(options.offload);
        let mut optimizer = Updater::new(world, optimizer, options.shards_state(), &net);
        let mut batches = Batches::new(problem.train.len(), options.batch.get(), options.seed);
        let mut history = History::default();

        let path = checkpoint_path(options);
        let resumes = options.resume && path.try_exists().unwrap_or(true);
        let saved = resumes.then(|| Checkpoint::read(&path)).transpose()?;
        if let Some(saved) = &saved {
            check_same_run(saved, options, problem)
                .map_err(|reason| format!("cannot resume: {} {reason}", path.display()))?;
            saved.restore(&mut net)?;
            optimizer.load(&net, saved, options.lr)?;
            batches.seek(saved.position());
            if optimizer.steps() > 0 {
                history = History::from_tensors(saved.section("history")?);
            }
            print(&format!("resuming {} after step {}", path.display(), optimizer.steps()));
        } else if options.resume {
            print(&format!("there is no {} yet, so this run starts afresh", path.display()));
        }
        let step = optimizer.steps() as f64;
        if sum_over(world, vec![step])? != [step * world.size() as f64] {
            return Err(format!("the workers do not all see the same {}", path.display()).into());
        }

        let trainer = Trainer::new(world, options, net, optimizer)?;
        let mut metrics = None;
        if let Some(folder) = &folder {
            metrics = Some(if let Some(saved) = &saved {
                folder.resume(saved, print)?;
                Metrics::resume(&options.out, trainer.optimizer.steps())?
            } else {
                folder.start_afresh(print)?;
                Metrics::create(&options.out)?
            });
        }
        let _folder = folder;
        Ok(Self { world, options, problem, print, trainer, batches, history, metrics, _folder })
    }

    /// Trains to the last step, tests, saves and reports.
    pub fn finish(mut self, started: Instant) -> Result<(), Failure> {
        let Problem { test, tasks, .. } = self.problem;
        let (parameters, workers) = (self.trainer.net.param_count(), self.world.size());
        (self.print)(&format!("{}\n{parameters} parameters, workers: {workers}", self.problem));
        let steps_before = self.steps();
        self.train()?;
        let Score { loss, accuracy } = self.score(test, &positions(0..test.len()))?;
        // Logged before the save, so that a resumed run neither lacks nor repeats it.
        if self.steps() > steps_before {
            let names = tasks.iter().map(|task| format!("test/accuracy/{task}"));
            let mut scalars: Vec<_> = names.zip(accuracy.iter().copied()).collect();
            scalars.push(("test/loss".into(), loss));
            self.log(&scalars)?;
        }
        self.save()?;

        let (steps, seconds) = (self.steps(), started.elapsed().as_secs_f64());
        let percent: Vec<_> = accuracy.iter().map(|a| format!("{:.2} %", 100.0 * a)).collect();
        (self.print)(&format!(
            "test accuracy {}, test loss {loss:.4}, after {steps} steps and {seconds:.1} s\n\
             wrote the weights, the checkpoint, the metrics and the charts to {}",
            percent.join(" and "),
            self.options.out.display()
        ));
        if self.options.json {
            let (loss, accuracy) = (json!(loss), json!(accuracy));
            (self.print)(&format!(
                r#"{{"loss": {loss}, "accuracy": {accuracy}, "steps": {steps}, "seconds": {seconds:.3}}}"#
            ));
        }
        Ok(())
    }

    /// Fails if the loss is not finite, so it comes before each save.
    fn score(&self, samples: &Samples, rows: &Tensor) -> Result<Score, Failure> {
        let (net, tasks) = (&self.trainer.net, self.problem.tasks.len());
        evaluate(self.world, net, self.options.placement.device, samples, rows, tasks)
    }

    fn steps(&self) -> usize {
        self.trainer.optimizer.steps()
    }

    fn train(&mut self) -> Result<(), Failure> {
        let (samples, per_epoch) = (&self.problem.train, self.batches.per_epoch());
        let (first, last) = (self.steps() + 1, self.options.total_steps(per_epoch));
        let layers: Vec<_> = layers(&self.trainer.net).into_iter().map(|(name, _)| name).collect();
        let bar = self.progress_bar(last);
        let print = self.print;
        let say = |text: String| bar.suspend(|| print(&text));

        for step in first..=last {
            let indices = self.batches.next().ok_or("the data position is out of range")?;
            let seen = self.trainer.backward(samples, &indices)?;
            if step == first {
                let report = self.trainer.report(samples, &indices)?;
                say(format!("\ngradients of step {step}:\n{report}\n"));
            }
            self.trainer.update();

            let scalars = seen.scalars(&self.problem.tasks, &layers);
            self.log(&scalars)?;
            self.history.record(scalars);
            bar.set_message(format!("loss {:.4}", seen.losses.iter().sum::<f64>()));
            bar.inc(1);
            if step % per_epoch == 0 {
                let loss = self.history.recent_loss(per_epoch);
                say(format!("epoch {}: training loss {loss:.4}", step / per_epoch));
            }
            if step < last && self.options.save_every.is_some_and(|every| step % every == 0) {
                self.score(samples, &indices)?;
                self.save()?;
            }
        }
        Ok(())
    }

    fn log(&mut self, scalars: &[(String, f64)]) -> Result<(), io::Error> {
        let step = self.steps();
        self.metrics.iter_mut().try_for_each(|metrics| metrics.log(step, scalars.iter().cloned()))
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

    fn save(&self) -> Result<(), Failure> {
        // Every worker gives what it holds, and the first writes.
        let Trainer { net, optimizer, .. } = &self.trainer;
        let mut checkpoint = (optimizer.add_to(Checkpoint::new(net)))
            .with_section("history", self.history.to_tensors())
            .with_position(self.batches.position())
            .with_note("data", &self.problem.fingerprint)
            .with_note("samples", &self.problem.samples_hash);
        for (flag, value) in self.options.binding_flags() {
            checkpoint = checkpoint.with_note(flag, value);
        }
        if let Some(experts) = self.options.experts {
            checkpoint = checkpoint.with_note(EXPERTS, experts);
        }
        self.metrics.iter().try_for_each(Metrics::sync)?;
        self.world.save_checkpoint(&checkpoint, checkpoint_path(self.options))?;
        if self.world.is_root() {
            self.problem.save_schema(&self.options.out)?;
        }
        self.world.save(net, self.options.out.join(MODEL))?;
        if self.world.is_root() {
            self.history.draw(&self.options.out)?;
        }
        Ok(())
    }
}

fn checkpoint_path(options: &Options) -> PathBuf {
    options.out.join(CHECKPOINT)
}

fn check_same_run(saved: &Checkpoint, options: &Options, problem: &Problem) -> Result<(), String> {
    let note = |key| saved.note(key).ok_or("was not written by `train`");
    let (then, now) = (note("data")?, &problem.fingerprint);
    if then != now {
        return Err(format!(
            "was trained on {then}, not on {now}; give the same --data and columns"
        ));
    }
    // Checkpoints of version 0.1.0 have no such note.
    if saved.note("samples").is_some_and(|then| then != problem.samples_hash) {
        return Err("was trained or tested on other samples; give the same --data".into());
    }
    let mut differing = Vec::new();
    match (saved.note(EXPERTS), options.experts.map(|experts| experts.to_string())) {
        (None, Some(_)) => return Err(format!("was trained without {EXPERTS}; leave it out")),
        (Some(then), now) if now.as_deref() != Some(then) => {
            differing.push(format!("{EXPERTS} {then}"));
        }
        _ => {}
    }
    for (flag, value) in options.binding_flags() {
        if note(flag)? != value {
            differing.push(format!("{flag} {}", note(flag)?));
        }
    }
    match differing.is_empty() {
        true => Ok(()),
        false => Err(format!("was trained with `{}`; give the same", differing.join(" "))),
    }
}
