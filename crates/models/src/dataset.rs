//! Training data for a language model, from JSON Lines.

use std::cell::LazyCell;
use std::fs;
use std::path::Path;

use gradwright::Tensor;
use serde_json::{Map, Value};

use crate::error::brief;
use crate::{Error, IGNORED, LanguageModel, Message, Pretrained, Tokenizer};

const KINDS: [&str; 3] = ["text", "messages", "input_ids"];
const ROLES: [&str; 5] = ["system", "developer", "user", "assistant", "tool"];

/// Tokenized examples, in memory.
#[derive(Clone, Debug)]
pub struct Dataset {
    examples: Vec<Example>,
    cut: Cut,
}

#[derive(Clone, Debug)]
struct Example {
    ids: Vec<i64>,
    /// For each id, what the position before it should predict, or [`IGNORED`].
    labels: Vec<i64>,
}

/// What was too long.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cut {
    /// The lines that lost their end.
    pub lines: usize,
    /// The tokens that they lost.
    pub tokens: usize,
    /// Those of the lines that then had nothing to learn from, and were left out.
    pub emptied: usize,
}

/// Some examples, padded at the end to the longest.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Batch {
    /// `I64 [B, T]`.
    pub tokens: Tensor,
    /// `I64 [B, T]`: the token that should follow each one, or [`IGNORED`].
    pub targets: Tensor,
    /// The number of targets that count.
    pub counted: usize,
    /// The number of tokens, without the padding.
    pub unpadded: usize,
}

impl Dataset {
    /// Reads a file with `text`, `messages` or `input_ids` in each line, for the model in `files`.
    ///
    /// An example keeps its first `max_tokens`, and no more than the model has positions. See
    /// [`cut`](Self::cut). A bad line is an error with its number.
    pub fn read(
        path: impl AsRef<Path>,
        files: &Pretrained,
        max_tokens: usize,
    ) -> Result<Self, Error> {
        let path = path.as_ref();
        let (vocab, positions) = LanguageModel::limits(files)?;
        let max_tokens = max_tokens.min(positions);
        // Ids need none, so the model may lack one.
        let tokenizer = LazyCell::new(|| Tokenizer::load(files));
        let tokenizer = || tokenizer.as_ref().map_err(Error::to_string);
        let (mut examples, mut cut) = (Vec::new(), Cut::default());
        for (number, line) in (1..).zip(read_text(path)?.split('\n')) {
            // Files that were joined have a byte-order mark each.
            let line = line.trim_start_matches('\u{feff}');
            if line.trim().is_empty() {
                continue;
            }
            let mut example = Example::parse(line, vocab, tokenizer)
                .map_err(|why| Error::invalid(format!("{}: line {number}", path.display()), why))?;
            if example.ids.len() > max_tokens {
                cut.lines += 1;
                cut.tokens += example.ids.len() - max_tokens;
                example.ids.truncate(max_tokens);
                example.labels.truncate(max_tokens);
            }
            if example.counted() > 0 { examples.push(example) } else { cut.emptied += 1 }
        }
        let why = match (examples.len(), cut.emptied) {
            (1.., _) => return Ok(Self { examples, cut }),
            (0, 0) => "it has no examples".to_owned(),
            _ => format!("no line has anything to learn from in its first {max_tokens} tokens"),
        };
        Err(Error::invalid(path.display(), why))
    }

    /// The number of examples, which is at least 1.
    #[expect(clippy::len_without_is_empty, reason = "it never is")]
    pub fn len(&self) -> usize {
        self.examples.len()
    }

    /// What was too long.
    pub fn cut(&self) -> Cut {
        self.cut
    }

    /// The ids and the labels of each example, as transformers takes them.
    pub fn examples(&self) -> impl Iterator<Item = (&[i64], &[i64])> {
        self.examples.iter().map(|example| (&example.ids[..], &example.labels[..]))
    }

    /// The examples at these positions.
    pub fn batch(&self, positions: &[i64]) -> Batch {
        let rows: Vec<_> = positions.iter().map(|&at| &self.examples[at as usize]).collect();
        // Nothing follows an example's last token, so the model need not read it.
        let lengths = rows.iter().map(|row| row.ids.len() - 1);
        let shape = [rows.len(), lengths.clone().max().unwrap_or(0)];
        let (mut tokens, mut targets) = (Vec::new(), Vec::new());
        for (row, length) in rows.iter().zip(lengths.clone()) {
            let end = tokens.len() + shape[1];
            tokens.extend(&row.ids[..length]);
            tokens.resize(end, 0);
            targets.extend(&row.labels[1..]);
            targets.resize(end, IGNORED);
        }
        Batch {
            tokens: Tensor::from_vec::<i64>(tokens, shape),
            targets: Tensor::from_vec::<i64>(targets, shape),
            counted: rows.iter().map(|row| row.counted()).sum(),
            unpadded: lengths.sum(),
        }
    }
}

/// The text, with `\n` for every kind of line end.
fn read_text(path: &Path) -> Result<String, Error> {
    let bytes = fs::read(path).map_err(Error::file(path))?;
    // This obeys a byte-order mark.
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    // UTF-16 without a mark can be valid UTF-8, in which every second character is a NUL.
    let Some(at) = text.find(if is_malformed { '\u{fffd}' } else { '\0' }) else { return Ok(text) };
    let place = format!("{}: line {}", path.display(), text[..at].matches('\n').count() + 1);
    Err(Error::invalid(place, format!("it is not {} text; save it as UTF-8", encoding.name())))
}

impl Example {
    fn parse<'a>(
        line: &str,
        vocab: usize,
        tokenizer: impl Fn() -> Result<&'a Tokenizer, String>,
    ) -> Result<Self, String> {
        let fields = object(line)?;
        let given = |key: &str| fields.get(key).filter(|value| !value.is_null());
        let example = match KINDS.map(given) {
            [Some(Value::String(text)), None, None] => {
                let ids = tokenizer()?.encode(text).map_err(|error| error.to_string())?;
                Self { labels: ids.clone(), ids }
            }
            [Some(text), None, None] => return Err(format!("`text` is {}, not text", brief(text))),
            [None, Some(_), None] if given("tools").is_some_and(is_set) => {
                return Err("`tools` are not implemented; give the conversation as `text`".into());
            }
            [None, Some(messages), None] => {
                let messages = conversation(messages)?;
                let encoded = tokenizer()?.encode_conversation(&messages);
                let (ids, is_written) = encoded.map_err(|error| error.to_string())?;
                let label = |(&id, is_written)| if is_written { id } else { IGNORED };
                Self { labels: ids.iter().zip(is_written).map(label).collect(), ids }
            }
            [None, None, Some(ids)] => {
                Self::from_ids(ids, given("labels"), given("attention_mask"))?
            }
            [None, None, None] => {
                let keys = brief(&fields.keys().cloned().collect());
                return Err(format!("it needs `text`, `messages` or `input_ids`, and has {keys}"));
            }
            _ => {
                return Err("it has several of `text`, `messages` and `input_ids`; keep one".into());
            }
        };
        let labels = example.labels.iter().filter(|&&label| label != IGNORED);
        if let Some(id) =
            example.ids.iter().chain(labels).find(|&id| !(0..vocab as i64).contains(id))
        {
            return Err(format!("{id} is none of the model's {vocab} tokens"));
        }
        if example.counted() == 0 {
            return Err("there is nothing to learn: no token after the first one counts".into());
        }
        Ok(example)
    }

    fn from_ids(ids: &Value, labels: Option<&Value>, mask: Option<&Value>) -> Result<Self, String> {
        let ids = integers("input_ids", ids)?;
        let labels = labels.map_or_else(|| Ok(ids.clone()), |labels| integers("labels", labels))?;
        if labels.len() != ids.len() {
            return Err(format!("it has {} `input_ids` but {} `labels`", ids.len(), labels.len()));
        }
        if let Some(mask) = mask
            && integers("attention_mask", mask)?.contains(&0)
        {
            return Err("its `attention_mask` hides tokens; give the ids without padding".into());
        }
        Ok(Self { ids, labels })
    }

    fn counted(&self) -> usize {
        self.labels.iter().skip(1).filter(|&&label| label != IGNORED).count()
    }
}

fn object(line: &str) -> Result<Map<String, Value>, String> {
    const FORM: &str = "each line must be one JSON object, such as {\"text\": \"…\"}";
    match serde_json::from_str(line) {
        Ok(Value::Object(fields)) => Ok(fields),
        Ok(_) => Err(FORM.into()),
        Err(error) => Err(format!("{}; {FORM}", error.to_string().replace(" line 1 ", " "))),
    }
}

fn integers(key: &str, list: &Value) -> Result<Vec<i64>, String> {
    let list = list.as_array().ok_or_else(|| format!("`{key}` is {}, not a list", brief(list)))?;
    let refuse = |item| format!("`{key}` holds {}, which is no integer", brief(item));
    list.iter().map(|item| item.as_i64().ok_or_else(|| refuse(item))).collect()
}

fn conversation(messages: &Value) -> Result<Vec<Message>, String> {
    let no_list = || format!("`messages` is {}, not a list", brief(messages));
    let mut turns = Vec::new();
    for (number, message) in (1..).zip(messages.as_array().ok_or_else(no_list)?) {
        let extras = ["tool_calls", "function_call", "reasoning_content"];
        let extra = extras.into_iter().find(|&key| is_set(&message[key]));
        if let Some(key) = extra.or((message["weight"] == 0).then_some("weight")) {
            return Err(format!("message {number} has `{key}`, which is not implemented"));
        }
        let (Some(role), Some(content)) = (message["role"].as_str(), message["content"].as_str())
        else {
            return Err(format!("message {number} needs a `role` and a `content` that are text"));
        };
        // A template takes a misspelt `assistant` without a word, and nothing would be learnt from it.
        if !ROLES.contains(&role) {
            let (role, known) = (brief(&message["role"]), ROLES.join(", "));
            return Err(format!("message {number} has the role {role}, which is none of {known}"));
        }
        turns.push(Message::new(role, content));
    }
    if !turns.iter().any(|turn| turn.role == "assistant") {
        return Err("there is nothing to learn: no message has the role `assistant`".into());
    }
    Ok(turns)
}

fn is_set(value: &Value) -> bool {
    !value.is_null() && value != "" && value.as_array().is_none_or(|list| !list.is_empty())
}
