//! Between text and tokens.

use std::fmt;

use tokenizers::{DecodeOptions, DecodeStream, EncodeOptions};

use crate::chat::ChatTemplate;
use crate::pretrained::read_text;
use crate::{Error, Message, Pretrained};

/// A model's `tokenizer.json`, with its chat template. It neither pads nor cuts.
pub struct Tokenizer {
    place: String,
    inner: tokenizers::Tokenizer,
    template: Option<ChatTemplate>,
}

impl Tokenizer {
    /// Loads a byte-pair or WordPiece tokenizer.
    pub fn load(files: &Pretrained) -> Result<Self, Error> {
        let place = format!("the tokenizer of {files}");
        let inner = tokenizers::from_str(&read_text(&files.file("tokenizer.json")?)?);
        let inner = inner.map_err(|error| Error::invalid(&place, error))?;
        Ok(Self { place, inner, template: ChatTemplate::load(files)? })
    }

    /// The ids of `text`, with the special tokens that the model puts around any text, if it has such.
    pub fn encode(&self, text: &str) -> Result<Vec<i64>, Error> {
        self.ids(text, EncodeOptions::default())
    }

    /// The ids of a conversation, and of the start of the assistant's next turn.
    pub fn encode_prompt(&self, messages: &[Message]) -> Result<Vec<i64>, Error> {
        self.ids(&self.template()?.render(messages, true)?, EncodeOptions::no_specials())
    }

    /// The ids of a whole conversation, and for each whether the assistant writes it.
    ///
    /// A turn runs from the end of its prompt to the end of what the template closes it with.
    pub fn encode_conversation(
        &self,
        messages: &[Message],
    ) -> Result<(Vec<i64>, Vec<bool>), Error> {
        let (text, turns) = self.template()?.render_with_turns(messages)?;
        let ids = self.ids(&text, EncodeOptions::no_specials())?;
        // A token that spans this place does not lie before it.
        let tokens_before = |place: usize| {
            let start = self.ids(&text[..place], EncodeOptions::no_specials())?;
            Ok::<_, Error>(start.iter().zip(&ids).take_while(|(own, all)| own == all).count())
        };
        let mut is_written = vec![false; ids.len()];
        for turn in turns {
            let (start, end) = (tokens_before(turn.start)?, tokens_before(turn.end)?);
            is_written[start.min(end)..end].fill(true);
        }
        Ok((ids, is_written))
    }

    /// The text of `ids`, without special tokens.
    pub fn decode(&self, ids: &[i64]) -> Result<String, Error> {
        let text = self.inner.decode(&self.narrow(ids)?, &DecodeOptions::default());
        text.map_err(|error| Error::invalid(&self.place, error))
    }

    /// Decodes the tokens that follow `prompt`, as they come.
    pub fn stream(&self, prompt: &[i64]) -> Result<TextStream<'_>, Error> {
        let inner = self.inner.decode_stream(self.narrow(prompt)?, DecodeOptions::default());
        Ok(TextStream { tokenizer: self, inner })
    }

    fn ids(&self, text: &str, options: EncodeOptions) -> Result<Vec<i64>, Error> {
        let encodings = self.inner.encode(text, &options.without_padding().without_truncation());
        let encodings = encodings.wait().map_err(|error| Error::invalid(&self.place, error))?;
        Ok(encodings.iter().flat_map(|encoding| encoding.ids()).map(|&id| id.into()).collect())
    }

    fn narrow(&self, ids: &[i64]) -> Result<Vec<u32>, Error> {
        let refuse = |id| Error::invalid(&self.place, format!("{id} is no token"));
        ids.iter().map(|&id| u32::try_from(id).map_err(|_| refuse(id))).collect()
    }

    fn template(&self) -> Result<&ChatTemplate, Error> {
        let lacking = || Error::invalid(&self.place, "it has no chat template; give plain text");
        self.template.as_ref().ok_or_else(lacking)
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.place)
    }
}

/// What [`Tokenizer::stream`] returns.
pub struct TextStream<'a> {
    tokenizer: &'a Tokenizer,
    inner: DecodeStream,
}

impl TextStream<'_> {
    /// The text that this token adds. It is empty while a character is incomplete.
    pub fn push(&mut self, id: i64) -> Result<String, Error> {
        let text = self.inner.step(&self.tokenizer.narrow(&[id])?);
        Ok(text.map_err(|error| Error::invalid(&self.tokenizer.place, error))?.unwrap_or_default())
    }
}
