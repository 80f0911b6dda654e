//! Scaled dot-product attention.

use rand::RngExt;

use super::matmul::common_batch;
use crate::fused::{Call, Fused};
use crate::layout::Layout;
use crate::precision::factors;
use crate::random::{is_in_pass, with_generator};
use crate::shape::{Dims, broadcast};
use crate::{DType, Device, Tensor, definitions};

/// Which query and key are at the same position, in causal attention of unequal lengths.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Align {
    /// The first of each: query `i` sees the keys `j ≤ i`, as with PyTorch's `is_causal`.
    First,
    /// The last of each, so the last query sees every key. This suits cached keys.
    Last,
}

/// The options of [`Tensor::attention`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Attention {
    causal: bool,
    align: Option<Align>,
    scale: Option<f64>,
    dropout: f64,
    /// What the draws of one call are expanded from, so that a backward pass need not keep them.
    key: [u32; 4],
}

/// The dropout of one call. Weight `i`, row-major, is kept if draw `i` of the key is at least `p`.
#[derive(Clone, Copy)]
pub(crate) struct Dropped {
    pub p: f64,
    pub key: [u32; 4],
}

impl Dropped {
    /// The factor on a weight that is kept.
    pub fn gain(self) -> f64 {
        if self.p < 1.0 { (1.0 - self.p).recip() } else { 0.0 }
    }
}

impl Attention {
    /// Every query sees every key, and scores are scaled by `1/√E`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether a query sees only the keys up to its own position. Unless there are as many queries
    /// as keys, [`align`](Self::align) must say where that is.
    #[must_use]
    pub fn causal(self, causal: bool) -> Self {
        Self { causal, ..self }
    }

    /// How [`causal`](Self::causal) attention lines up queries and keys of unequal lengths.
    #[must_use]
    pub fn align(self, align: Align) -> Self {
        Self { align: Some(align), ..self }
    }

    /// If causal, query `i` sees the keys up to `i` plus this.
    #[doc(hidden)]
    #[track_caller]
    pub fn keys_ahead(self, queries: usize, keys: usize) -> Option<isize> {
        assert!(
            !self.causal || queries == keys || self.align.is_some(),
            "attention: causal, with {queries} queries and {keys} keys. Add `.align(Align::Last)` \
             if the queries are the last positions, as with cached keys, or `.align(Align::First)`"
        );
        let is_last = self.align == Some(Align::Last);
        self.causal.then_some(if is_last { keys as isize - queries as isize } else { 0 })
    }

    /// The factor on the scores of queries that are this wide.
    #[doc(hidden)]
    pub fn scale_for(self, width: usize) -> f64 {
        self.scale.unwrap_or_else(|| (width.max(1) as f64).sqrt().recip())
    }

    /// The factor on the scores, in place of `1/√E`.
    #[must_use]
    pub fn scale(self, scale: f64) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// Drops each weight with the probability `p`, and divides the others by `1 − p`. The op always
    /// drops: `nn::AttentionHeads` asks for it only in training.
    #[must_use]
    #[track_caller]
    pub fn dropout(self, p: f64) -> Self {
        assert!((0.0..=1.0).contains(&p), "attention: the dropout {p} is outside 0..=1");
        Self { dropout: p, ..self }
    }

    pub(crate) fn dropped(self) -> Option<Dropped> {
        (self.dropout > 0.0).then_some(Dropped { p: self.dropout, key: self.key })
    }

    /// With dropout, the factor on each weight, for queries, keys and values of these shapes.
    #[doc(hidden)]
    #[track_caller]
    pub fn dropout_factors(
        self,
        [q, k, v]: [&[usize]; 3],
        device: Device,
        dtype: DType,
    ) -> Option<Tensor> {
        let dropped = self.dropped()?;
        let leading = |shape: &[usize]| Dims::from_slice(&shape[..shape.len() - 2]);
        let mut scores =
            [k, v].iter().fold(leading(q), |all, x| broadcast("attention", &all, &leading(x)));
        scores.extend([q[q.len() - 2], k[k.len() - 2]]);
        let draws = device.backend().random(dropped.key, &scores).made_up_if(is_in_pass());
        Some(draws.ge(dropped.p as f32).to_dtype(dtype) * dropped.gain())
    }

    /// The number of key heads, if each serves several query heads and they cannot broadcast.
    #[doc(hidden)]
    pub fn shared_key_heads([q, k, v]: [&[usize]; 3]) -> Option<usize> {
        let (&[.., _, heads, _, _], &[.., _, shared, _, _], &[.., _, of_values, _, _]) = (q, k, v)
        else {
            return None;
        };
        ((2..heads).contains(&shared) && heads.is_multiple_of(shared) && of_values == shared)
            .then_some(shared)
    }
}

impl<'a> Call<'a> {
    /// Checks the arguments of [`Tensor::attention`]. The first three have been through [`factors`].
    #[track_caller]
    pub fn attention(
        [q, k, v]: [&'a Tensor; 3],
        mask: Option<&'a Tensor>,
        bias: Option<&'a Tensor>,
        mut options: Attention,
    ) -> Self {
        q.expect_float("attention");
        for other in [k, v].into_iter().chain(bias) {
            q.expect_alike("attention", other);
        }
        let fits = [q, k, v].iter().all(|x| x.rank() >= 2)
            && q.size(-1) == k.size(-1)
            && k.size(-2) == v.size(-2);
        let Some(batch) = fits.then(|| common_batch(&[q, k, v])).flatten() else {
            let [q, k, v] = [q, k, v].map(Tensor::shape);
            panic!(
                "attention: queries {q:?}, keys {k:?} and values {v:?} are not [.., L, E], \
                 [.., S, E] and [.., S, V]"
            );
        };
        let scores: Dims = batch.iter().copied().chain([q.size(-2), k.size(-2)]).collect();
        Layout::expect_countable(&scores);
        if let Some(mask) = mask {
            let (dtype, shape) = (mask.dtype(), mask.shape());
            assert!(
                !dtype.is_float(),
                "attention: the mask is {dtype} {shape:?}, not bool; numbers to add to the scores go \
                 in the bias"
            );
            q.expect_beside("attention", mask);
        }
        for (what, x) in [("mask", mask), ("bias", bias)] {
            if let Some(x) = x.filter(|x| x.layout.broadcast(&scores).is_none()) {
                panic!(
                    "attention: {what} {:?} does not broadcast to the scores {scores:?}",
                    x.shape()
                );
            }
        }
        options.keys_ahead(q.size(-2), k.size(-2));
        if options.dropout > 0.0 {
            options.key = with_generator(|generator| generator.random());
        }
        Self::new("attention", Fused::Attention(options), [Some(q), Some(k), Some(v), mask, bias])
    }
}

impl Tensor {
    /// `softmax(scale · self · keysᵀ + bias) · values`, for queries `[.., L, E]`, keys `[.., S, E]`
    /// and values `[.., S, V]`, whose leading axes broadcast.
    ///
    /// Queries `[B, H, L, E]` may also share keys and values `[B, G, S, _]`, where `G` divides `H`:
    /// query head `h` reads head `h / (H/G)` of those, and nothing is copied.
    ///
    /// `mask` and `bias` broadcast to `[.., L, S]`. A query sees a key where the mask is true, or a
    /// nonzero integer. A query that sees no key gives zeros, and adds nothing to any gradient.
    #[track_caller]
    pub fn attention(
        &self,
        keys: &Tensor,
        values: &Tensor,
        mask: Option<&Tensor>,
        bias: Option<&Tensor>,
        options: Attention,
    ) -> Tensor {
        if Attention::shared_key_heads([self.shape(), keys.shape(), values.shape()]).is_some() {
            return definitions::attention::grouped(self, keys, values, mask, bias, options);
        }
        let [q, k, v] = factors([self, keys, values]);
        Call::attention([&q, &k, &v], mask, bias, options).run()
    }
}
