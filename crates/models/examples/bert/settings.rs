//! What a model's own files say about its input and output. A setting that the example does not
//! implement is refused, as passing over it would give other numbers than the model's library.

use gradwright_models::{Error, Pretrained};

/// The most tokens of a text, as sentence-transformers counts them, for a BERT with this many
/// positions. It is an error unless the model is uncased, and a text's embedding is the mean of its tokens'.
pub fn token_limit(files: &Pretrained, positions: usize) -> Result<usize, Error> {
    let tokenizer = files.settings("tokenizer_config.json")?;
    for key in ["do_lower_case", "strip_accents", "tokenize_chinese_chars"] {
        tokenizer.expect(key, true)?;
    }
    let modules = files.settings("modules.json")?;
    for (number, module) in modules.json.as_array().into_iter().flatten().enumerate() {
        match module["type"].as_str().and_then(|path| path.rsplit('.').next()) {
            // A cosine does not depend on the length.
            Some("Transformer" | "Normalize") => {}
            Some("Pooling") => expect_mean(files)?,
            _ => return Err(modules.refusal(&format!("{number}/type"), "mean pooling")),
        }
    }
    let sentence = files.settings("sentence_bert_config.json")?;
    let limit = sentence.json["max_seq_length"].as_u64();
    let limit = limit.or(tokenizer.json["model_max_length"].as_u64());
    Ok(limit.map_or(positions, |limit| limit.min(positions as u64) as usize))
}

fn expect_mean(files: &Pretrained) -> Result<(), Error> {
    let pooling = files.settings("1_Pooling/config.json")?;
    let keys = pooling.json.as_object().into_iter().flatten().map(|(key, _)| key);
    for key in keys.filter(|key| key.starts_with("pooling_mode_")) {
        pooling.expect(key, key == "pooling_mode_mean_tokens")?;
    }
    pooling.expect("pooling_mode", "mean")
}
