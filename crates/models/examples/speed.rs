//! Times a LoRA step or decoding on one thread, as `crates/bench/peers/language_model.py` does for
//! transformers and peft. It prints one line of JSON.

use std::hint::black_box;
use std::process::ExitCode;
use std::time::Instant;

use clap::{Parser, ValueEnum};
use gradwright::prelude::*;
use gradwright_examples::data::Failure;
use gradwright_examples::flags::{precision, whole};
use gradwright_examples::placement::main_with;
use gradwright_models::{LanguageModel, Pretrained, Sampling};
use serde_json::{Value, json};

const RANK: usize = 8;
const PROMPT_TOKENS: usize = 16;

/// Times a language model on one thread.
#[derive(Parser)]
struct Options {
    task: Task,
    /// A name on the Hugging Face hub, or a folder
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,
    /// The tokens in a step, or to decode [default: 1024, or 64]
    #[arg(long, value_parser = whole(2..=1 << 20))]
    tokens: Option<usize>,
    /// The timed steps or decodings, after one that is not
    #[arg(long, default_value = "3", value_parser = whole(1..=1000))]
    repeats: usize,
    /// Run each layer again for its backward
    #[arg(long)]
    recompute: bool,
    /// How the frozen weights are stored, `f32` or `bf16`
    #[arg(long, default_value = "f32", value_parser = precision)]
    frozen_dtype: DType,
}

#[derive(Clone, Copy, ValueEnum)]
enum Task {
    /// An Adam step of rank-8 adapters on every linear layer, on one sequence
    Lora,
    /// Greedy decoding at batch 1, after a prompt of 16 tokens
    Decode,
}

fn main() -> ExitCode {
    main_with(|options: &Options| {
        gradwright::set_threads(1);
        let files = Pretrained::open(&options.model)?.dtype(options.frozen_dtype).dropout(0.0);
        let model = LanguageModel::load(&files)?;
        let line = match options.task {
            Task::Lora => lora(model, options)?,
            Task::Decode => decode(&model, options),
        };
        println!("{line}");
        Ok(())
    })
}

/// The peer makes the same ones.
fn made_up_tokens(model: &LanguageModel, count: usize) -> Vec<i64> {
    (0..count).map(|at| ((at * 7919 + 13) % model.head().size(0)) as i64).collect()
}

/// The median of what `run` returns, after a first call.
fn median(repeats: usize, mut run: impl FnMut() -> f64) -> f64 {
    let mut all: Vec<_> = (0..=repeats).map(|_| run()).collect();
    all.remove(0);
    all.sort_by(f64::total_cmp);
    (all[(repeats - 1) / 2] + all[repeats / 2]) / 2.0
}

fn lora(mut model: LanguageModel, options: &Options) -> Result<Value, Failure> {
    let count = options.tokens.unwrap_or(1024);
    if count > model.positions() {
        return Err(format!("--tokens is over the model's {} positions", model.positions()).into());
    }
    model.set_recompute(options.recompute);
    LoraConfig::new(RANK).attach(&mut model);
    let ids = Tensor::from_vec(made_up_tokens(&model, count + 1), [1, count + 1]);
    let (tokens, targets) = (ids.narrow(1, 0, count), ids.narrow(1, 1, count));
    let (mut grads, mut optimizer, mut first_loss) = (Grads::new(&model), Adam::new(2e-4), None);
    let seconds = median(options.repeats, || {
        let started = Instant::now();
        let outcome = forward!(model.loss(&tokens, &targets)).backward(&mut grads);
        optimizer.step(&mut model, &mut grads);
        first_loss.get_or_insert(outcome.losses[0].item::<f64>());
        started.elapsed().as_secs_f64()
    });
    Ok(json!({
        "seconds": seconds, "tokens_per_second": count as f64 / seconds, "first_loss": first_loss,
        "peak_mib": peak_mib(),
    }))
}

fn decode(model: &LanguageModel, options: &Options) -> Value {
    let (prompt, mut ids) = (made_up_tokens(model, PROMPT_TOKENS), Vec::new());
    let speed = median(options.repeats, || {
        let mut tokens = model.generate(&prompt, options.tokens.unwrap_or(64), &Sampling::greedy());
        ids = Vec::from_iter(tokens.next());
        let started = Instant::now();
        ids.extend(tokens);
        (ids.len() - 1) as f64 / started.elapsed().as_secs_f64()
    });
    let (peak, width) = (peak_mib(), if options.frozen_dtype.is_half() { 2 } else { 4 });
    // Of a table that is only looked up, a token reads one row.
    let is_read = |name: &str, param: &Param| {
        let is_table = ["embed_tokens", "wte", "wpe"].iter().any(|table| name.contains(table));
        !is_table || std::ptr::eq(param, model.head())
    };
    let params = model.named_params().into_iter().filter(|(name, param)| is_read(name, param));
    let bytes: usize = params.map(|(_, param)| param.numel() * width).sum();
    let (read, most) = (speed * bytes as f64 / 1e9, bandwidth(bytes));
    json!({
        "tokens_per_second": speed, "weights_gb_per_second": read, "memory_gb_per_second": most,
        "share_of_bandwidth": read / most, "peak_mib": peak, "last_ids": ids[ids.len().saturating_sub(4)..],
    })
}

/// The best rate at which this thread adds up this many bytes, in GB/s.
fn bandwidth(bytes: usize) -> f64 {
    let values = Tensor::ones([bytes / 4]);
    let once = |_| {
        let started = Instant::now();
        black_box(values.sum(..));
        bytes as f64 / 1e9 / started.elapsed().as_secs_f64()
    };
    (0..10).map(once).fold(0.0, f64::max)
}

/// The most memory that was resident, where Linux tells.
fn peak_mib() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(kib.trim().strip_suffix(" kB")?.parse::<u64>().ok()? / 1024)
}
