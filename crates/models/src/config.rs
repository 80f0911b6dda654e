//! A model's settings, from `config.json` and its like.

use serde_json::Value;

use crate::Error;
use crate::error::brief;

/// No published model comes near these, and a damaged file should not exhaust the memory.
const MAX_SIZE: u64 = 1 << 24;
const MAX_LAYERS: usize = 1 << 12;

/// A JSON file of a model. A setting that is `null` counts as unset.
#[derive(Clone, Debug)]
pub struct Config {
    pub(crate) place: String,
    /// The contents, or `null` if the model has no such file.
    pub json: Value,
    /// Takes the place of every probability of dropout.
    pub(crate) dropout: Option<f64>,
}

impl Config {
    /// The setting at `key`, in which a `/` leads into an object.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.json.pointer(&format!("/{key}")).filter(|value| !value.is_null())
    }

    /// Refuses the setting at `key`, unless it is unset or `known`.
    pub fn expect(&self, key: &str, known: impl Into<Value>) -> Result<(), Error> {
        let known = known.into();
        let is_same = |value: &Value| {
            *value == known || value.is_number() && value.as_f64() == known.as_f64()
        };
        match self.get(key) {
            Some(value) if !is_same(value) => Err(self.refusal(key, &known.to_string())),
            _ => Ok(()),
        }
    }

    /// The error for a setting whose value is not among those that are `implemented`.
    pub fn refusal(&self, key: &str, implemented: &str) -> Error {
        self.wrong(key, &format!("but gradwright implements only {implemented}"))
    }

    pub(crate) fn wrong(&self, key: &str, why: &str) -> Error {
        let value = self.get(key).map_or("unset".into(), brief);
        Error::invalid(&self.place, format!("`{key}` is {value}, {why}"))
    }

    /// The setting as `parse` reads it, or else `default`. `kind` says what it must be.
    fn read<'a, T>(
        &'a self,
        key: &str,
        default: Option<T>,
        kind: &str,
        parse: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<T, Error> {
        let value = self.get(key).map_or(default, parse);
        value.ok_or_else(|| self.wrong(key, &format!("and must be {kind}")))
    }

    pub(crate) fn size(&self, key: &str) -> Result<usize, Error> {
        self.size_or(key, None)
    }

    pub(crate) fn size_or(
        &self,
        key: &str,
        default: impl Into<Option<usize>>,
    ) -> Result<usize, Error> {
        self.read(key, default.into(), "a size", |value| {
            value.as_u64().filter(|size| (1..=MAX_SIZE).contains(size)).map(|size| size as usize)
        })
    }

    pub(crate) fn layers(&self, key: &str) -> Result<usize, Error> {
        let layers = Some(self.size(key)?).filter(|&layers| layers <= MAX_LAYERS);
        layers.ok_or_else(|| self.refusal(key, &format!("up to {MAX_LAYERS}")))
    }

    /// A size that divides `whole`.
    pub(crate) fn divisor(&self, key: &str, whole: usize) -> Result<usize, Error> {
        let size = Some(self.size(key)?).filter(|&size| whole.is_multiple_of(size));
        size.ok_or_else(|| self.wrong(key, &format!("and must divide {whole}")))
    }

    /// A token's id, below `vocab`.
    pub(crate) fn token(&self, key: &str, vocab: usize) -> Result<Option<usize>, Error> {
        self.read(key, Some(None), &format!("a token below {vocab}"), |value| {
            // A negative one counts from the end, as in PyTorch's `Embedding`.
            let id = value.as_i64().map(|id| if id < 0 { id + vocab as i64 } else { id })?;
            usize::try_from(id).ok().filter(|&id| id < vocab).map(Some)
        })
    }

    pub(crate) fn positive(
        &self,
        key: &str,
        default: impl Into<Option<f64>>,
    ) -> Result<f64, Error> {
        self.read(key, default.into(), "above 0", |value| value.as_f64().filter(|&x| x > 0.0))
    }

    pub(crate) fn probability(&self, key: &str, default: f64) -> Result<f64, Error> {
        let parse = |value: &Value| value.as_f64().filter(|p| (0.0..=1.0).contains(p));
        self.read(key, Some(default), "from 0 to 1", parse)
    }

    pub(crate) fn dropout(&self, key: &str, default: f64) -> Result<f64, Error> {
        self.dropout.map_or_else(|| self.probability(key, default), Ok)
    }

    pub(crate) fn flag(&self, key: &str, default: bool) -> Result<bool, Error> {
        self.read(key, Some(default), "true or false", Value::as_bool)
    }

    pub(crate) fn text<'a>(&'a self, key: &str, default: &'a str) -> Result<&'a str, Error> {
        self.read(key, Some(default), "text", Value::as_str)
    }

    /// The `model_type`, if it is one of `known` and asks for nothing that no family implements.
    pub(crate) fn family(&self, known: &[&str]) -> Result<&str, Error> {
        let family = self.text("model_type", "")?;
        if !known.contains(&family) {
            return Err(self.wrong("model_type", &format!("but this needs {}", known.join(", "))));
        }
        for key in ["quantization_config", "pruned_heads", "per_layer_config"] {
            let is_empty = |value: &Value| value.as_object().is_some_and(|all| all.is_empty());
            if !self.get(key).is_none_or(is_empty) {
                return Err(self.refusal(key, "models without it"));
            }
        }
        self.expect("add_cross_attention", false)?;
        Ok(family)
    }
}
