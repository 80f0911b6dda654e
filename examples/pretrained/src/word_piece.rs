//! The tokenizer of the uncased BERT models.

use std::collections::HashMap;

use gradwright::Tensor;
use unicode_normalization::UnicodeNormalization;
use unicode_properties::{GeneralCategory, GeneralCategoryGroup, UnicodeGeneralCategory};

/// A word with more characters than this is unknown.
const LONGEST_WORD: usize = 100;

/// A vocabulary lacks one of the special tokens.
#[derive(Debug, thiserror::Error)]
#[error("the vocabulary has no `{0}`")]
pub struct MissingToken(&'static str);

/// Lower-cases text, strips its accents, and cuts each word into the longest known pieces.
///
/// Text that spells a special token, such as `[SEP]`, is treated as any other text.
#[derive(Clone, Debug)]
pub struct WordPiece {
    ids: HashMap<String, i64>,
    padding: i64,
    unknown: i64,
    start: i64,
    end: i64,
}

impl WordPiece {
    /// Reads the contents of a `vocab.txt`, in which a token's id is its line number.
    ///
    /// # Errors
    /// If `[PAD]`, `[UNK]`, `[CLS]` or `[SEP]` is missing.
    pub fn new(vocabulary: &str) -> Result<Self, MissingToken> {
        let ids: HashMap<String, i64> = vocabulary.lines().map(str::to_owned).zip(0..).collect();
        let [padding, unknown, start, end] = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
            .map(|token| ids.get(token).copied().ok_or(MissingToken(token)));
        Ok(Self { ids, padding: padding?, unknown: unknown?, start: start?, end: end? })
    }

    /// The ids of `[CLS] text [SEP]`, with the text cut short to give at most `limit` ids.
    pub fn encode(&self, text: &str, limit: usize) -> Vec<i64> {
        let spaced = normalized(text);
        let pieces = spaced
            .split_whitespace()
            .flat_map(|word| self.pieces(word).unwrap_or_else(|| vec![self.unknown]));
        [self.start]
            .into_iter()
            .chain(pieces.take(limit.saturating_sub(2)))
            .chain([self.end])
            .collect()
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

    /// `None` if some part of the word has no piece.
    fn pieces(&self, word: &str) -> Option<Vec<i64>> {
        if word.chars().count() > LONGEST_WORD {
            return None;
        }
        let (mut rest, mut pieces) = (word, Vec::new());
        while !rest.is_empty() {
            let prefix = if pieces.is_empty() { "" } else { "##" };
            let mut ends = (1..=rest.len()).rev().filter(|&end| rest.is_char_boundary(end));
            let (end, id) = ends.find_map(|end| {
                Some((end, *self.ids.get(&format!("{prefix}{}", &rest[..end]))?))
            })?;
            pieces.push(id);
            rest = &rest[end..];
        }
        Some(pieces)
    }
}

/// Lower case without accents or control characters, with spaces around whatever stands alone.
fn normalized(text: &str) -> String {
    let is_noise = |c: char| {
        let is_control = c.general_category_group() == GeneralCategoryGroup::Other;
        (is_control && !"\t\n\r".contains(c))
            || c == char::REPLACEMENT_CHARACTER
            || c.general_category() == GeneralCategory::NonspacingMark
    };
    let mut spaced = String::new();
    for c in text.nfd().filter(|&c| !is_noise(c)).flat_map(char::to_lowercase) {
        if stands_alone(c) { spaced.extend([' ', c, ' ']) } else { spaced.push(c) }
    }
    spaced
}

/// Punctuation and Chinese characters are words of their own.
fn stands_alone(c: char) -> bool {
    let is_ideograph = matches!(
        u32::from(c),
        0x3400..=0x4DBF | 0x4E00..=0x9FFF | 0xF900..=0xFAFF | 0x20000..=0x2A6DF
            | 0x2A700..=0x2CEAF | 0x2F800..=0x2FA1F
    );
    is_ideograph
        || c.is_ascii_punctuation()
        || c.general_category_group() == GeneralCategoryGroup::Punctuation
}
