//! The tokenizer of the uncased BERT models.

use gradwright::Tensor;
use serde_json::{Map, Value, json};
use tokenizers::{EncodeOptions, Tokenizer};

/// A vocabulary that no tokenizer can be made of.
#[derive(Debug, thiserror::Error)]
pub enum VocabularyError {
    /// It lacks one of the special tokens.
    #[error("the vocabulary has no `{0}`")]
    MissingToken(&'static str),
    /// `tokenizers` refuses it.
    #[error("the vocabulary is not valid: {0}")]
    Invalid(tokenizers::Error),
}

/// Lower-cases text, strips its accents, and cuts each word into the longest known pieces.
///
/// Text that spells a special token, such as `[SEP]`, is treated as any other text.
pub struct WordPiece {
    tokenizer: Tokenizer,
    padding: i64,
    start: i64,
    end: i64,
}

impl WordPiece {
    /// Reads the contents of a `vocab.txt`, in which a token's id is its line number.
    ///
    /// # Errors
    /// If `[PAD]`, `[UNK]`, `[CLS]` or `[SEP]` is missing.
    pub fn new(vocabulary: &str) -> Result<Self, VocabularyError> {
        let tokens = vocabulary.lines().map(|line| line.trim_end().to_owned());
        let ids: Map<_, _> = tokens.zip((0..).map(Value::from)).collect();
        let id = |token| {
            ids.get(token).and_then(Value::as_i64).ok_or(VocabularyError::MissingToken(token))
        };
        let (padding, _, start, end) = (id("[PAD]")?, id("[UNK]")?, id("[CLS]")?, id("[SEP]")?);
        let config = json!({
            "version": "2.0",
            "added_tokens": [],
            "normalizer": {
                "type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true,
                "strip_accents": true, "lowercase": true,
            },
            "pre_tokenizer": { "type": "BertPreTokenizer" },
            "model": {
                "type": "WordPiece", "vocab": ids, "unk_token": "[UNK]",
                "continuing_subword_prefix": "##", "max_input_chars_per_word": 100,
            },
        });
        let tokenizer =
            tokenizers::from_json(&config.to_string()).map_err(VocabularyError::Invalid)?;
        Ok(Self { tokenizer, padding, start, end })
    }

    /// The ids of `[CLS] text [SEP]`, with the text cut short to give at most `limit` ids.
    pub fn encode(&self, text: &str, limit: usize) -> Vec<i64> {
        let encodings = self.tokenizer.encode(text, &EncodeOptions::default()).wait();
        let encodings = encodings.expect("with `[UNK]`, every text has pieces");
        let pieces = encodings[0].ids().iter().take(limit.saturating_sub(2)).map(|&id| id.into());
        [self.start].into_iter().chain(pieces).chain([self.end]).collect()
    }

    /// The ids `[B, T]` of several texts, padded to the longest, and the mask of the real ones.
    pub fn encode_batch(&self, texts: &[String], limit: usize) -> (Tensor, Tensor) {
        let rows: Vec<Vec<i64>> = texts.iter().map(|text| self.encode(text, limit)).collect();
        let shape = [rows.len(), rows.iter().map(Vec::len).max().unwrap_or(0)];
        let cells = rows.iter().flat_map(|row| (0..shape[1]).map(|at| row.get(at)));
        let (ids, mask): (Vec<i64>, Vec<bool>) =
            cells.map(|id| (id.copied().unwrap_or(self.padding), id.is_some())).unzip();
        (Tensor::from_vec(ids, shape), Tensor::from_vec(mask, shape))
    }
}
