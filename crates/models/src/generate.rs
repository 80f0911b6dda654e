//! Choosing one token after another.

use std::collections::BTreeSet;

use gradwright::prelude::*;
use serde_json::Value;

use crate::{Context, Error, LanguageModel, Pretrained};

/// How the next token is chosen. The steps apply in this order, as in transformers.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Sampling {
    /// Divides the positive logits of tokens that have occurred, and multiplies the negative ones.
    pub repetition_penalty: f64,
    /// Divides the logits. At 0 the likeliest token is always taken.
    pub temperature: f64,
    /// Keeps only this many of the likeliest tokens, or all for 0.
    pub top_k: usize,
    /// Keeps only the likeliest tokens, until their probabilities add up to this.
    pub top_p: f64,
    /// Keeps only the tokens with at least this share of the likeliest one's probability.
    pub min_p: f64,
    /// The tokens after which nothing follows.
    pub end_tokens: Vec<i64>,
}

impl Sampling {
    /// Always the likeliest token, and no end token.
    pub fn greedy() -> Self {
        let (repetition_penalty, end_tokens) = (1.0, Vec::new());
        Self { repetition_penalty, temperature: 0.0, top_k: 0, top_p: 1.0, min_p: 0.0, end_tokens }
    }

    /// The model's `generation_config.json`. What it leaves unset changes no probability.
    pub fn read(files: &Pretrained) -> Result<Self, Error> {
        let (model, own) = (files.config()?, files.settings("generation_config.json")?);
        let ends = if own.get("eos_token_id").is_some() { &own } else { &model };
        let end_tokens = match ends.get("eos_token_id") {
            Some(Value::Array(ids)) => ids.iter().map(Value::as_i64).collect(),
            one => one.into_iter().map(Value::as_i64).collect::<Option<_>>(),
        };
        let is_zero = |key| own.get(key).and_then(Value::as_f64) == Some(0.0);
        Ok(Self {
            repetition_penalty: own.positive("repetition_penalty", 1.0)?,
            temperature: if is_zero("temperature") {
                0.0
            } else {
                own.positive("temperature", 1.0)?
            },
            top_k: if is_zero("top_k") { 0 } else { own.size_or("top_k", 0)? },
            top_p: own.probability("top_p", 1.0)?,
            min_p: own.probability("min_p", 0.0)?,
            end_tokens: end_tokens.ok_or_else(|| ends.wrong("eos_token_id", "and must be ids"))?,
        })
    }

    /// The tokens that may follow `earlier`, with their probabilities and the likeliest first.
    ///
    /// Panics if a logit is NaN.
    #[track_caller]
    pub fn candidates(&self, logits: &Tensor, earlier: &[i64]) -> Vec<(i64, f64)> {
        let mut logits = logits.to(Device::Cpu).flatten(0);
        if self.repetition_penalty != 1.0 {
            let (mut values, penalty) = (logits.to_vec::<f64>(), self.repetition_penalty);
            for &token in BTreeSet::from_iter(earlier) {
                let logit = &mut values[token as usize];
                *logit *= if *logit < 0.0 { penalty } else { 1.0 / penalty };
            }
            logits = with_device(Device::Cpu, || Tensor::from_vec(values, logits.shape()));
        }
        let (values, tokens) = match (self.temperature, self.top_k) {
            (0.0, _) => logits.max(0),
            (_, 0) => logits.topk(logits.numel(), 0),
            (_, k) => logits.topk(k.min(logits.numel()), 0),
        };
        let (values, tokens) = (values.to_vec::<f64>(), tokens.to_vec::<i64>());
        assert!(values[0].is_finite(), "the model gave a logit of {}", values[0]);
        if let [token] = tokens[..] {
            return vec![(token, 1.0)];
        }
        let odds: Vec<_> =
            values.iter().map(|x| ((x - values[0]) / self.temperature).exp()).collect();
        let (enough, mut total, mut kept) = (self.top_p * odds.iter().sum::<f64>(), 1.0, 1);
        while kept < odds.len() && total < enough && odds[kept] >= self.min_p {
            total += odds[kept];
            kept += 1;
        }
        tokens.into_iter().zip(&odds[..kept]).map(|(token, odds)| (token, odds / total)).collect()
    }

    fn choose(&self, logits: &Tensor, earlier: &[i64]) -> i64 {
        let candidates = self.candidates(logits, earlier);
        if let [(token, _)] = candidates[..] {
            return token;
        }
        let mut left = with_device(Device::Cpu, || Tensor::rand([1])).item::<f64>();
        let drawn = candidates.iter().find(|(_, probability)| {
            left -= probability;
            left < 0.0
        });
        drawn.unwrap_or(&candidates[0]).0
    }
}

impl LanguageModel {
    /// Up to `count` tokens that continue `prompt`, each computed when it is asked for.
    ///
    /// They end after an end token, or when the model's [positions](Self::positions) are full.
    /// Draws follow `gradwright::seed`. Panics if the prompt is empty.
    #[track_caller]
    pub fn generate(&self, prompt: &[i64], count: usize, sampling: &Sampling) -> Generation<'_> {
        assert!(!prompt.is_empty(), "generate: the prompt needs at least one token");
        let end = prompt.len().saturating_add(count).min(self.positions());
        let (tokens, sampling) = (prompt.to_vec(), sampling.clone());
        Generation { model: self, context: self.context(end), tokens, end, sampling }
    }
}

/// What [`LanguageModel::generate`] returns.
#[derive(Debug)]
pub struct Generation<'a> {
    model: &'a LanguageModel,
    context: Context,
    tokens: Vec<i64>,
    /// The number of `tokens` at which to stop.
    end: usize,
    sampling: Sampling,
}

impl Iterator for Generation<'_> {
    type Item = i64;

    fn next(&mut self) -> Option<i64> {
        if self.tokens.len() >= self.end {
            return None;
        }
        let unread = &self.tokens[self.context.positions()..];
        let unread = Tensor::from_vec(unread.to_vec(), [1, unread.len()]);
        let logits = self.model.next_logits(&unread, &mut self.context);
        let token = self.sampling.choose(&logits, &self.tokens);
        self.tokens.push(token);
        if self.sampling.end_tokens.contains(&token) {
            self.end = 0;
        }
        Some(token)
    }
}
