//! A model that predicts the next token, of whichever family its files say.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use gradwright::nn::{KvCache, Lora};
use gradwright::prelude::*;
use gradwright::{AddOn, io};

use crate::pretrained::write_whole;
use crate::{Error, Gpt2, Gpt2Config, Llama, LlamaConfig, Pretrained, gpt2, llama};

/// The target of a position that adds nothing to the loss.
pub const IGNORED: i64 = -100;

/// A [`Llama`] or a [`Gpt2`].
///
/// Tokens and targets are `I64 [B, T]`. A position's target is the token that should follow it, or
/// [`IGNORED`]. Shorter rows are padded at the end, with any token, so no mask is needed.
#[derive(Module, Clone, Debug)]
#[non_exhaustive]
#[expect(clippy::large_enum_variant, reason = "a program has few")]
pub enum LanguageModel {
    /// For the types `llama`, `qwen2` and `qwen3`.
    Llama(Llama),
    /// For the type `gpt2`.
    Gpt2(Gpt2),
}

/// The keys and values of the tokens that a model has read. See [`LanguageModel::next_logits`].
#[derive(Debug)]
pub struct Context(Vec<KvCache>);

impl Context {
    /// How many tokens of each row have been read.
    pub fn positions(&self) -> usize {
        self.0[0].len()
    }
}

impl LanguageModel {
    /// The files beside the weights that [`save`](Self::save) copies, if the model has them.
    pub const COPIED_FILES: [&str; 6] = [
        "chat_template.jinja",
        "generation_config.json",
        "special_tokens_map.json",
        "tokenizer.json",
        "tokenizer.model",
        "tokenizer_config.json",
    ];

    /// Loads a published model, onto the device where constructors put tensors.
    pub fn load(files: &Pretrained) -> Result<Self, Error> {
        match is_gpt2(files)? {
            true => Gpt2::load(files).map(Self::Gpt2),
            false => Llama::load(files).map(Self::Llama),
        }
    }

    /// The number of token ids and the longest sequence, without reading the weights.
    pub fn limits(files: &Pretrained) -> Result<(usize, usize), Error> {
        match is_gpt2(files)? {
            true => Gpt2Config::read(&files.config()?).map(|c| (c.vocab, c.positions)),
            false => LlamaConfig::read(&files.config()?).map(|c| (c.vocab, c.positions)),
        }
    }

    /// Writes a folder that transformers loads, with the settings and the tokenizer of `source`.
    ///
    /// Adapters must be merged first, or be saved alone with [`adapter::save`](crate::adapter::save).
    pub fn save(&self, source: &Pretrained, folder: impl AsRef<Path>) -> Result<(), Error> {
        let folder = folder.as_ref();
        if AddOn::<Lora>::all(self).iter().any(|(_, lora)| lora.is_some()) {
            let why = "not saved: the model has adapters; call `merge_lora` or `adapter::save`";
            return Err(Error::invalid(folder.display(), why));
        }
        fs::create_dir_all(folder).map_err(Error::file(folder))?;
        let stored = self.named_params().into_iter().map(|(name, param)| {
            let turned = matches!(self, Self::Gpt2(_)) && gpt2::is_stored_transposed(&name);
            (name, if turned { Param::new(param.detach().transpose(0, 1)) } else { param.clone() })
        });
        io::save(&BTreeMap::from_iter(stored), folder.join("model.safetensors"))?;
        for name in Self::COPIED_FILES {
            if let Some(path) = source.find(name)? {
                write_whole(folder, name, &fs::read(&path).map_err(Error::file(&path))?)?;
            }
        }
        // transformers would round the weights to the type that the source had.
        let mut config = source.config()?.json;
        for key in ["dtype", "torch_dtype"] {
            config[key] = match self.head().dtype() {
                DType::BF16 => "bfloat16".into(),
                DType::F16 => "float16".into(),
                DType::F64 => "float64".into(),
                _ => "float32".into(),
            };
        }
        write_whole(folder, "config.json", format!("{config:#}\n").as_bytes())
    }

    /// The matrix `[vocab, dim]` that turns states into logits.
    pub fn head(&self) -> &Param {
        match self {
            Self::Llama(model) => model.head(),
            Self::Gpt2(model) => model.head(),
        }
    }

    /// The longest sequence that the model was made for.
    pub fn positions(&self) -> usize {
        match self {
            Self::Llama(model) => model.config().positions,
            Self::Gpt2(model) => model.config().positions,
        }
    }

    /// Whether a pass keeps only each layer's input, and runs the layer again for its backward.
    pub fn set_recompute(&mut self, recompute: bool) {
        match self {
            Self::Llama(model) => model.recompute = recompute,
            Self::Gpt2(model) => model.recompute = recompute,
        }
    }

    /// Leaves each weight of the layers to one rank, and turns recomputation on. Adapters and the
    /// tables stay on every rank. Such a model trains and evaluates, but does not generate.
    ///
    /// # Errors
    /// As for [`World::shard_parameters`].
    pub fn shard_parameters(&mut self, world: &World) -> Result<(), gradwright::parallel::Error> {
        self.set_recompute(true);
        let blocks = match self {
            Self::Llama(model) => model.blocks_mut(),
            Self::Gpt2(model) => model.blocks_mut(),
        };
        let weights =
            blocks.named_params_mut().into_iter().filter(|(name, _)| !name.contains(".lora_"));
        world.shard_parameters(&mut BTreeMap::from_iter(weights))
    }

    /// An empty context, with room for this many positions. It grows if more come.
    pub fn context(&self, positions: usize) -> Context {
        let layers = match self {
            Self::Llama(model) => model.config().layers,
            Self::Gpt2(model) => model.config().layers,
        };
        Context((0..layers).map(|_| KvCache::with_capacity(positions)).collect())
    }

    /// Adds `tokens[B, T]` to `context`, and gives the logits `[B, vocab]` of the token after them.
    pub fn next_logits(&self, tokens: &Tensor, Context(caches): &mut Context) -> Tensor {
        let states = match self {
            Self::Llama(model) => model.extend(tokens, caches),
            Self::Gpt2(model) => model.extend(tokens, caches),
        };
        states.select(1, -1).linear(self.head(), None)
    }
}

fn is_gpt2(files: &Pretrained) -> Result<bool, Error> {
    if files.find("config.json")?.is_none() && files.find("adapter_config.json")?.is_some() {
        return Err(Error::invalid(files, "it is an adapter; give its base model as the model"));
    }
    Ok(files.config()?.family(&[&llama::FAMILIES[..], &["gpt2"]].concat())? == "gpt2")
}

#[graph]
impl LanguageModel {
    /// The last layer's states, `[B, T, dim]`.
    #[track_caller]
    pub fn states(&self, tokens: &Tensor) -> Tensor {
        match self {
            Self::Llama(model) => model.states(tokens),
            Self::Gpt2(model) => model.states(tokens),
        }
    }

    /// The logits of every position, `[B, T, vocab]`.
    #[track_caller]
    pub fn logits(&self, tokens: &Tensor) -> Tensor {
        self.states(tokens).linear(self.head(), None)
    }

    /// The mean cross-entropy over the targets that count. It never holds all the logits.
    #[track_caller]
    pub fn loss(&self, tokens: &Tensor, targets: &Tensor) -> Tensor {
        self.cross_entropy(tokens, targets, Reduction::Mean)
    }

    /// Like [`loss`](Self::loss) for each row alone, `[B]`, as per-sample gradients need.
    #[track_caller]
    pub fn sample_losses(&self, tokens: &Tensor, targets: &Tensor) -> Tensor {
        let terms = self.cross_entropy(tokens, targets, Reduction::None);
        terms.sum(1) / targets.ne(IGNORED).to_dtype(terms.dtype()).sum(1).clamp(1.0, None)
    }

    #[track_caller]
    fn cross_entropy(&self, tokens: &Tensor, targets: &Tensor, reduction: Reduction) -> Tensor {
        let loss = CrossEntropy::new().reduction(reduction);
        loss.linear_loss(&self.states(tokens), self.head(), None, targets)
    }
}
