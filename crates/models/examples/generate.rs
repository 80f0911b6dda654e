//! Continues a text, or answers a message:
//! `cargo run --release -p gradwright-models --example generate -- --help`.

use std::io::{Write, stdout};
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use gradwright::nn::merge_lora;
use gradwright::prelude::*;
use gradwright_examples::data::Failure;
use gradwright_examples::flags::{not_negative, positive, precision, probability, whole};
use gradwright_examples::placement::{Placement, main_with};
use gradwright_models::{LanguageModel, Message, Pretrained, Sampling, Tokenizer, adapter};
use serde_json::json;

/// Prints what a language model writes after a prompt. Sampling follows the model's
/// generation_config.json, where no flag says otherwise.
#[derive(Parser)]
#[command(name = "generate", args_override_self = true, allow_negative_numbers = true)]
pub struct Options {
    /// A name on the Hugging Face hub, or a folder
    #[arg(long, value_name = "NAME")]
    model: String,
    /// A LoRA adapter in PEFT's format: a folder, or a name on the hub
    #[arg(long, value_name = "NAME")]
    adapter: Option<String>,
    /// The text to continue, or with --chat the user's message
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: String,
    /// Put the prompt into the model's chat template
    #[arg(long)]
    chat: bool,
    /// A system message, before the user's
    #[arg(long, value_name = "TEXT", requires = "chat")]
    system: Option<String>,
    /// The most new tokens
    #[arg(long, value_name = "N", default_value = "100")]
    tokens: usize,
    /// End with one line of JSON: the new tokens' `ids` and `text`, and the speed
    #[arg(long)]
    json: bool,

    /// Always take the likeliest token
    #[arg(long, conflicts_with_all = ["temperature", "top_k", "top_p", "min_p"])]
    greedy: bool,
    /// Divides the logits; 0 is --greedy
    #[arg(long, value_name = "T", value_parser = not_negative)]
    temperature: Option<f64>,
    /// Draw among this many of the likeliest tokens, or among all for 0
    #[arg(long, value_name = "K")]
    top_k: Option<usize>,
    /// Draw among the likeliest tokens whose probabilities add up to this
    #[arg(long, value_name = "P", value_parser = probability)]
    top_p: Option<f64>,
    /// Draw among the tokens with at least this share of the highest probability
    #[arg(long, value_name = "P", value_parser = probability)]
    min_p: Option<f64>,
    /// Above 1, makes the tokens that have occurred less likely
    #[arg(long, value_name = "X", value_parser = positive)]
    repetition_penalty: Option<f64>,
    /// Decides the draws
    #[arg(long, value_name = "N", default_value = "0")]
    seed: u64,

    #[command(flatten)]
    placement: Placement,
    /// How the weights are stored, `f32` or `bf16`
    #[arg(long, value_name = "DTYPE", default_value = "f32", value_parser = precision)]
    frozen_dtype: DType,
    /// The threads [default: the cores]
    #[arg(long, value_name = "N", value_parser = whole(1..=1024))]
    threads: Option<usize>,
}

impl Options {
    fn sampling(&self, files: &Pretrained) -> Result<Sampling, Failure> {
        let mut own = Sampling::read(files)?;
        own.temperature =
            if self.greedy { 0.0 } else { self.temperature.unwrap_or(own.temperature) };
        own.top_k = self.top_k.unwrap_or(own.top_k);
        own.top_p = self.top_p.unwrap_or(own.top_p);
        own.min_p = self.min_p.unwrap_or(own.min_p);
        own.repetition_penalty = self.repetition_penalty.unwrap_or(own.repetition_penalty);
        Ok(own)
    }

    fn prompt(&self, tokenizer: &Tokenizer, files: &Pretrained) -> Result<Vec<i64>, Failure> {
        let system = self.system.iter().map(|text| Message::new("system", text));
        let messages: Vec<_> = system.chain([Message::new("user", &self.prompt)]).collect();
        let ids = match self.chat {
            true => tokenizer.encode_prompt(&messages)?,
            false => tokenizer.encode(&self.prompt)?,
        };
        let ((vocab, positions), length) = (LanguageModel::limits(files)?, ids.len());
        if ids.is_empty() {
            Err("--prompt is empty, and the model needs a token to start from".into())
        } else if length >= positions {
            Err(format!("the prompt has {length} tokens, and the model only {positions} positions")
                .into())
        } else if let Some(id) = ids.iter().find(|&&id| id as usize >= vocab) {
            Err(format!("the tokenizer gives {id}, which is none of the model's {vocab} tokens")
                .into())
        } else {
            Ok(ids)
        }
    }
}

fn main() -> ExitCode {
    main_with(|options: &Options| options.placement.run(|| generate(options, &mut stdout())))
}

/// Does all that the command line asks.
pub fn generate(options: &Options, out: &mut impl Write) -> Result<(), Failure> {
    options.threads.into_iter().for_each(gradwright::set_threads);
    let files = Pretrained::open(&options.model)?.dtype(options.frozen_dtype);
    let (sampling, tokenizer) = (options.sampling(&files)?, Tokenizer::load(&files)?);
    let prompt = options.prompt(&tokenizer, &files)?;
    let mut model = LanguageModel::load(&files)?;
    if let Some(name) = &options.adapter {
        adapter::load(&mut model, &Pretrained::open(name)?)?;
        // That saves time, but a half would round the change away.
        if options.frozen_dtype == DType::F32 {
            merge_lora(&mut model);
        }
    }

    gradwright::seed(options.seed);
    let (mut stream, mut ids, mut first) = (tokenizer.stream(&prompt)?, Vec::new(), None);
    let mut shown = String::new();
    for id in model.generate(&prompt, options.tokens, &sampling) {
        first.get_or_insert_with(Instant::now);
        ids.push(id);
        let piece = stream.push(id)?;
        shown += &piece;
        // A reader that has seen enough closes the pipe.
        if out.write_all(piece.as_bytes()).and_then(|()| out.flush()).is_err() {
            return Ok(());
        }
    }
    // The first token's time is the prompt's.
    let seconds = first.filter(|_| ids.len() > 1).map(|first| first.elapsed().as_secs_f64());
    let speed = seconds.map(|seconds| (ids.len() - 1) as f64 / seconds);
    let text = tokenizer.decode(&ids)?;
    // The stream holds back a character that is not complete.
    writeln!(out, "{}", text.strip_prefix(&shown).unwrap_or_default())?;
    if ids.len() < options.tokens && prompt.len() + ids.len() == model.positions() {
        eprintln!("stopped after {} tokens: the model's positions are full", ids.len());
    }
    if options.json {
        writeln!(out, "{}", json!({ "ids": ids, "text": text, "tokens_per_second": speed }))?;
    }
    Ok(())
}
