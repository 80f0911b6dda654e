//! Compares the meaning of sentences with a BERT encoder that was trained in PyTorch.

mod settings;
mod word_piece;

use std::error::Error;
use std::fs;
use std::process::ExitCode;

use clap::Parser;
use gradwright_examples::placement::{Placement, main_with};
use gradwright_models::{Bert, BertConfig, Pretrained};
use settings::token_limit;
use word_piece::WordPiece;

const DEFAULT_MODEL: &str = "sentence-transformers/all-MiniLM-L6-v2";

/// Prints the cosine similarity of each pair of sentences.
#[derive(Parser)]
struct Options {
    /// An uncased BERT: a folder with `config.json`, `vocab.txt` and `model.safetensors`,
    /// or a name on the Hugging Face hub.
    #[arg(long, default_value = DEFAULT_MODEL)]
    model: String,
    /// The sentences.
    #[arg(default_values = [
        "The cat sleeps on the sofa.",
        "A kitten is napping on the couch.",
        "Interest rates rose again in March.",
        "The central bank made borrowing dearer.",
    ])]
    sentences: Vec<String>,
    #[command(flatten)]
    placement: Placement,
}

fn main() -> ExitCode {
    main_with(|options: &Options| options.placement.run(|| run(options)))
}

fn run(Options { model, sentences, .. }: &Options) -> Result<(), Box<dyn Error>> {
    let files = Pretrained::open(model)?;
    let limit = token_limit(&files, BertConfig::read(&files.config()?)?.positions)?;
    let tokenizer = WordPiece::new(&fs::read_to_string(files.file("vocab.txt")?)?)?;
    let bert = Bert::load(&files)?;

    let (tokens, mask) = tokenizer.encode_batch(sentences, limit);
    let states = bert.forward(&tokens, None, Some(&mask));
    let directions = Bert::mean_state(&states, &mask).normalize(1, 1e-12);
    let cosines = directions.matmul(&directions.transpose(0, 1)).to_vec::<f32>();
    for (row, sentence) in cosines.chunks(sentences.len()).zip(sentences) {
        row.iter().for_each(|cosine| print!("{cosine:7.4} "));
        println!(" {sentence}");
    }
    Ok(())
}
