//! Fine-tunes BERT on several ranks: accumulation, sharded LAMB, warm-up and a scaled rate.
//!
//! The task is the sentiment of made-up sentences such as "the film was very dull". Some adjectives
//! are kept out of training, so only pretrained weights can get those right.

use std::error::Error;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use gradwright::optim::BatchScaling;
use gradwright::prelude::*;
use gradwright_examples::placement::{Placement, main_with};
use gradwright_models::{Bert, BertConfig, Pretrained};

/// The rate that suits a batch of `TUNED_BATCH`, from random and from pretrained weights.
const RATES: (f64, f64) = (1e-2, 1e-3);
const TUNED_BATCH: usize = 16;

const NOUNS: [&str; 6] = ["film", "book", "meal", "hotel", "song", "game"];
const ADVERBS: [&str; 4] = ["very", "really", "quite", "so"];
/// Negative at even positions, and positive at odd ones. The first `SEEN` are trained on.
const ADJECTIVES: [&str; 20] = [
    "bad",
    "good",
    "awful",
    "great",
    "dull",
    "lovely",
    "poor",
    "excellent",
    "boring",
    "fun",
    "ugly",
    "nice",
    "terrible",
    "wonderful",
    "horrible",
    "brilliant",
    "weak",
    "superb",
    "annoying",
    "perfect",
];
const SEEN: usize = 12;

#[derive(Parser)]
struct Args {
    /// A Hugging Face BERT: config.json, vocab.txt and model.safetensors [default: a small, random one]
    #[arg(long, value_name = "FOLDER")]
    weights: Option<PathBuf>,
    /// Ranks on threads. Under mpirun, the launcher decides
    #[arg(long, default_value_t = 2)]
    workers: usize,
    /// Sentences in each step, over all ranks
    #[arg(long, default_value = "32")]
    batch: NonZeroUsize,
    /// The most sentences in one pass
    #[arg(long, default_value = "8")]
    micro_batch: NonZeroUsize,
    /// Optimizer steps
    #[arg(long, default_value = "100")]
    steps: NonZeroUsize,
    #[command(flatten)]
    placement: Placement,
}

#[derive(Module)]
struct Classifier {
    bert: Bert,
    head: Linear,
}

#[graph]
impl Classifier {
    fn logits(&self, tokens: &Tensor) -> Tensor {
        self.head.forward(&self.bert.forward(tokens, None, None).mean(1))
    }
}

/// The encoder, its width and its vocabulary.
fn encoder(folder: Option<&Path>) -> Result<(Bert, usize, Vec<String>), Box<dyn Error>> {
    let Some(folder) = folder else {
        let words = [&["[PAD]", "[CLS]", "[SEP]", "the", "was"][..], &NOUNS, &ADVERBS, &ADJECTIVES];
        let words: Vec<String> = words.concat().into_iter().map(String::from).collect();
        let (vocab, base) = (words.len(), BertConfig::MINILM);
        let config =
            BertConfig { vocab, positions: 8, dim: 32, heads: 4, hidden: 64, layers: 2, ..base };
        return Ok((Bert::new(&config), config.dim, words));
    };
    let files = Pretrained::open(folder)?.dropout(0.0);
    let dim = BertConfig::read(&files.config()?)?.dim;
    let vocabulary = std::fs::read_to_string(files.file("vocab.txt")?)?;
    Ok((Bert::load(&files)?, dim, vocabulary.lines().map(String::from).collect()))
}

/// The tokens and the label of every sentence with one of these adjectives.
fn sentences(adjectives: &[&str], vocabulary: &[String]) -> Result<(Tensor, Tensor), String> {
    let (mut tokens, mut labels) = (Vec::new(), Vec::new());
    for (position, adjective) in adjectives.iter().enumerate() {
        for (noun, adverb) in NOUNS.iter().flat_map(|noun| ADVERBS.map(|adverb| (noun, adverb))) {
            for word in ["[CLS]", "the", noun, "was", adverb, adjective, "[SEP]"] {
                let id = vocabulary.iter().position(|known| known == word);
                tokens.push(id.ok_or(format!("the vocabulary lacks `{word}`"))? as i64);
            }
            labels.push(position as i64 % 2);
        }
    }
    let count = labels.len();
    Ok((Tensor::from_vec(tokens, [count, 7]), Tensor::from_vec(labels, [count])))
}

fn own_rows(world: &World, x: &Tensor) -> Tensor {
    let rows = world.share(x.size(0));
    x.narrow(0, rows.start, rows.len())
}

fn train(world: &World, args: &Args) -> Result<(), Box<dyn Error>> {
    let (bert, dim, vocabulary) = encoder(args.weights.as_deref())?;
    let mut net = Classifier { bert, head: Linear::new(dim, 2) };
    let seen = sentences(&ADJECTIVES[..SEEN], &vocabulary)?;
    let unseen = sentences(&ADJECTIVES[SEEN..], &vocabulary)?;

    let (batch, steps) = (args.batch.get(), args.steps.get());
    let tuned_rate = if args.weights.is_some() { RATES.1 } else { RATES.0 };
    let rate = BatchScaling::SquareRoot.scale(tuned_rate, TUNED_BATCH, batch);
    let schedule = Schedule::cosine(steps - steps / 10, 0.0).warmup(steps / 10, 0.1);
    let mut lamb = Sharded::new(Lamb::new(rate).schedule(schedule), world, &net);
    let mut grads = Grads::new(&net).across(world, &mut net)?.sharded(&lamb);

    for step in 1..=steps {
        let drawn = world.broadcast(&Tensor::randint(seen.1.numel(), [batch]), 0)?;
        let micro_batches = own_rows(world, &drawn).split(args.micro_batch.get(), 0);
        let (mut loss_sum, lr) = (0.0, lamb.lr());
        for (number, rows) in micro_batches.iter().enumerate() {
            let (tokens, labels) = (seen.0.index_select(0, rows), seen.1.index_select(0, rows));
            let pass = forward!(cross_entropy(&net.logits(&tokens), &labels));
            loss_sum += pass.losses()[0].item::<f64>() * rows.numel() as f64;
            grads.batch(rows.numel());
            if number + 1 < micro_batches.len() {
                pass.backward(&mut grads);
            } else {
                let mut sync = grads.syncing();
                pass.backward(&mut sync);
                sync.finish()?;
            }
        }
        if micro_batches.is_empty() {
            grads.reduce()?;
        }
        lamb.step(&mut net, &mut grads);

        if step == 1 || step % 10 == 0 {
            let loss = world.all_reduce(&Tensor::scalar(loss_sum / batch as f64), ReduceOp::Sum)?;
            if world.is_root() {
                println!("step {step:>3}  rate {lr:.2e}  loss {:.4}", loss.item::<f64>());
            }
        }
    }

    for (name, (tokens, labels)) in [("trained", &seen), ("unseen", &unseen)] {
        let guesses = world.all_gather(&net.logits(&own_rows(world, tokens)).argmax(1))?;
        let accuracy = guesses.eq(labels).to_dtype(DType::F64).mean(..).item::<f64>();
        if world.is_root() {
            println!("accuracy with {name} adjectives: {:.1} %", 100.0 * accuracy);
        }
    }
    let held: usize = lamb.local().named_state().iter().map(|(_, state)| state.numel()).sum();
    let held = world.all_gather(&Tensor::from_vec(vec![held as i64], [1]))?;
    if world.is_root() {
        println!("values of optimizer state on each rank: {:?}", held.to_vec::<i64>());
    }
    Ok(())
}

fn main() -> ExitCode {
    main_with(|args: &Args| {
        Launch::new(args.workers)
            .run(|world| args.placement.on_rank(world)?.run(|| train(world, args)))?;
        Ok(())
    })
}
