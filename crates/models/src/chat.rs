//! Chat templates, which turn a conversation into a model's text.

use std::ops::Range;

use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, ErrorKind, Value, context};

use crate::pretrained::read_text;
use crate::{Error, Pretrained};

/// A template may name these.
const SPECIAL_TOKENS: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// Such as `system`, `user` or `assistant`.
    pub role: String,
    /// What is said.
    pub content: String,
}

impl Message {
    /// A turn of this role.
    pub fn new(role: &str, content: &str) -> Self {
        Self { role: role.to_owned(), content: content.to_owned() }
    }
}

pub(crate) struct ChatTemplate {
    place: String,
    environment: Environment<'static>,
}

impl ChatTemplate {
    /// From `chat_template.jinja`, or else from `tokenizer_config.json`.
    pub fn load(files: &Pretrained) -> Result<Option<Self>, Error> {
        let config = files.settings("tokenizer_config.json")?;
        let source = match (files.find("chat_template.jinja")?, &config.json["chat_template"]) {
            (Some(path), _) => Some(read_text(&path)?),
            (None, serde_json::Value::Array(all)) => {
                let default = all.iter().find(|one| one["name"] == "default");
                default.and_then(|one| one["template"].as_str()).map(str::to_owned)
            }
            (None, one) => one.as_str().map(str::to_owned),
        };
        let Some(mut source) = source else { return Ok(None) };
        // transformers' own tag, which marks the assistant's turns and writes nothing.
        for open in ["{%", "{%-", "{% ", "{%- "] {
            source = source.replace(&format!("{open}generation"), &format!("{open}if true"));
            source = source.replace(&format!("{open}endgeneration"), &format!("{open}endif"));
        }

        let mut environment = Environment::new();
        let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build();
        environment.set_syntax(syntax.expect("the delimiters are the usual ones"));
        environment
            .set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_function("raise_exception", |why: String| -> Result<String, _> {
            Err(minijinja::Error::new(ErrorKind::InvalidOperation, why))
        });
        let older = files.settings("special_tokens_map.json")?;
        for name in SPECIAL_TOKENS {
            let token = config.get(name).or(older.get(name));
            if let Some(text) = token.and_then(|token| token.as_str().or(token["content"].as_str()))
            {
                environment.add_global(name, text);
            }
        }
        // Compiled at its first use, so that a template that fails does not stop plain text.
        environment.set_loader(move |_| Ok(Some(source.clone())));
        Ok(Some(Self { place: format!("the chat template of {files}"), environment }))
    }

    pub fn render(&self, messages: &[Message], is_prompt: bool) -> Result<String, Error> {
        let turn = |turn: &Message| context! { role => &turn.role, content => &turn.content };
        let given = context! {
            messages => messages.iter().map(turn).collect::<Value>(),
            add_generation_prompt => is_prompt,
            tools => (),
            documents => (),
        };
        let text =
            self.environment.get_template("chat").and_then(|template| template.render(given));
        text.map_err(|error| Error::invalid(&self.place, error))
    }

    /// The text of a conversation, and the bytes of each turn of the assistant.
    pub fn render_with_turns(
        &self,
        messages: &[Message],
    ) -> Result<(String, Vec<Range<usize>>), Error> {
        let (text, mut turns) = (self.render(messages, false)?, Vec::new());
        for (at, message) in messages.iter().enumerate().filter(|(_, m)| m.role == "assistant") {
            if at == 0 {
                let why = "the assistant speaks first, so no prompt shows where its turn starts";
                return Err(Error::invalid(&self.place, why));
            }
            let prompt = self.render(&messages[..at], true)?;
            let so_far = self.render(&messages[..=at], false)?;
            let turn = find_turn(&text, &prompt, &so_far, &message.content).ok_or_else(|| {
                let why = format!("message {} is not written after its own prompt", at + 1);
                Error::invalid(&self.place, format!("{why}; give `input_ids` and `labels` instead"))
            })?;
            turns.push(turn);
        }
        Ok((text, turns))
    }
}

/// Where in `text` is the turn that follows `prompt`, and with which the conversation was `so_far`?
fn find_turn(text: &str, prompt: &str, so_far: &str, content: &str) -> Option<Range<usize>> {
    let rest = text.strip_prefix(prompt)?;
    if text.starts_with(so_far) {
        return Some(prompt.len()..so_far.len());
    }
    // Qwen3's template writes thoughts only in the last turn. The answer and its closing stay.
    let answer = content.rsplit("</think>").next()?.trim();
    let closed = &so_far[so_far.rfind(answer).filter(|_| !answer.is_empty())?..];
    Some(prompt.len()..prompt.len() + rest.find(closed)? + closed.len())
}
