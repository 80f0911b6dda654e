//! Attention with several heads, over `[batch, position, feature]` tensors.

use gradwright::{Align, Attention, DType, Layer, Mode, Module, Param, Tensor, graph};

use crate::Linear;
use crate::init::xavier_uniform;

/// Multi-head attention without the projections, for models that name their own.
///
/// Head `h` reads features `h·D/heads..(h + 1)·D/heads`.
#[derive(Module, Clone, Debug)]
pub struct AttentionHeads {
    heads: usize,
    key_heads: usize,
    options: Attention,
    mode: Mode,
}

impl AttentionHeads {
    /// Every query sees every key, and nothing is dropped.
    #[track_caller]
    pub fn new(heads: usize) -> Self {
        assert!(heads > 0, "attention: needs at least 1 head");
        Self { heads, key_heads: heads, options: Attention::new(), mode: Mode::default() }
    }

    /// Gives the keys and values fewer heads, each of which serves a group of query heads.
    #[must_use]
    #[track_caller]
    pub fn key_heads(self, key_heads: usize) -> Self {
        assert!(
            key_heads > 0 && self.heads.is_multiple_of(key_heads),
            "attention: {} query heads cannot be shared among {key_heads} key heads",
            self.heads
        );
        Self { key_heads, ..self }
    }

    /// See [`Attention::scale`].
    #[must_use]
    pub fn scale(self, scale: f64) -> Self {
        Self { options: self.options.scale(scale), ..self }
    }

    /// See [`Attention::causal`].
    #[must_use]
    pub fn causal(self, causal: bool) -> Self {
        Self { options: self.options.causal(causal), ..self }
    }

    /// See [`Attention::align`].
    #[must_use]
    pub fn align(self, align: Align) -> Self {
        Self { options: self.options.align(align), ..self }
    }

    /// Drops attention weights with this probability in training.
    #[must_use]
    #[track_caller]
    pub fn dropout(self, p: f64) -> Self {
        Self { options: self.options.dropout(p), ..self }
    }

    fn options_now(&self) -> Attention {
        if self.mode.is_training() { self.options } else { self.options.dropout(0.0) }
    }

    #[track_caller]
    fn expect_shapes(&self, q: &[usize], k: &[usize], v: &[usize]) {
        let Self { heads, key_heads, .. } = *self;
        let fits = matches!((q, k, v), ([b, _, d], [kb, s, kd], [vb, vs, e])
            if b == kb && b == vb && s == vs
                && d % heads == 0 && d / heads * key_heads == *kd && e % key_heads == 0);
        assert!(
            fits || key_heads < heads,
            "attention: queries {q:?}, keys {k:?} and values {v:?} are not [B, L, D], [B, S, D] \
             and [B, S, E], with D and E multiples of {heads} heads"
        );
        assert!(
            fits,
            "attention: queries {q:?}, keys {k:?} and values {v:?} are not [B, L, {heads}·D], \
             [B, S, {key_heads}·D] and [B, S, {key_heads}·E]"
        );
    }

    #[track_caller]
    fn expect_heads(&self, q: &[usize], k: &[usize], v: &[usize]) {
        let Self { heads, key_heads, .. } = *self;
        let fits = matches!((q, k, v), ([b, h, _, _], [kb, kh, _, _], [vb, vh, _, _])
            if b == kb && b == vb && [*h, *kh, *vh] == [heads, key_heads, key_heads]);
        assert!(
            fits,
            "attention: queries {q:?}, keys {k:?} and values {v:?} are not [B, {heads}, L, D], \
             [B, {key_heads}, S, D] and [B, {key_heads}, S, E]"
        );
    }
}

#[graph]
impl AttentionHeads {
    /// Attends from `q[B, L, D]` to `k[B, S, D]` and `v[B, S, E]`, giving `[B, L, E]`. With fewer
    /// [`key_heads`](Self::key_heads), `k` and `v` are narrower in proportion.
    ///
    /// `mask[B, S]` is `Bool`, and true for the keys that may be seen. A query that sees no key
    /// gives zeros.
    #[track_caller]
    pub fn attend(&self, q: &Tensor, k: &Tensor, v: &Tensor, mask: Option<&Tensor>) -> Tensor {
        self.expect_shapes(q.shape(), k.shape(), v.shape());
        let (k, v) = (separate(k, self.key_heads), separate(v, self.key_heads));
        self.attend_heads(&separate(q, self.heads), &k, &v, mask, None)
    }

    /// [`attend`](Self::attend) for inputs that are already `[B, heads, T, D]`, as they are after a
    /// rotary embedding or a [`KvCache`](crate::KvCache). The result has its heads joined.
    ///
    /// `bias` is added to the scores, and broadcasts to `[B, heads, L, S]`.
    #[track_caller]
    pub fn attend_heads(
        &self,
        q: &Tensor,
        k: &Tensor,
        v: &Tensor,
        mask: Option<&Tensor>,
        bias: Option<&Tensor>,
    ) -> Tensor {
        self.expect_heads(q.shape(), k.shape(), v.shape());
        let (batch, keys) = (k.size(0), k.size(2));
        let mut seen = None;
        if let Some(mask) = mask {
            let (dtype, shape) = (mask.dtype(), mask.shape());
            assert!(
                dtype == DType::Bool && shape == [batch, keys],
                "attention: the mask is {dtype} {shape:?}, not bool [{batch}, {keys}]"
            );
            seen = Some(mask.reshape([batch, 1, 1, keys]));
        }
        let mixed = q.attention(k, v, seen.as_ref(), bias, self.options_now());
        mixed.transpose(1, 2).reshape([batch, q.size(2), self.heads * v.size(3)])
    }
}

/// `[B, T, D]` as `[B, heads, T, D/heads]`.
#[graph]
#[track_caller]
fn separate(x: &Tensor, heads: usize) -> Tensor {
    x.reshape([x.size(0), x.size(1), heads, x.size(2) / heads]).transpose(1, 2)
}

/// Multi-head attention with its projections: PyTorch's `MultiheadAttention` with `batch_first`.
///
/// As a [`Layer`] it is self-attention without a mask.
///
/// ```
/// # use gradwright_autodiff::*;
/// # use gradwright_nn::*;
/// let attention = MultiheadAttention::new(16, 4).causal(true);
/// let real = Tensor::from_vec(vec![true, true, false], [1, 3]); // the last position is padding
/// let y = attention.self_attend(&Tensor::randn([1, 3, 16]), Some(&real));
/// assert_eq!(y.shape(), [1, 3, 16]);
/// ```
#[derive(Module, Clone, Debug)]
pub struct MultiheadAttention {
    /// The query, key and value projections, stacked: `[3·dim, dim]`.
    pub in_proj_weight: Param,
    /// Of shape `[3·dim]`.
    pub in_proj_bias: Option<Param>,
    /// Applied to the joined heads.
    pub out_proj: Linear,
    heads: AttentionHeads,
}

impl MultiheadAttention {
    /// Attention over `dim` features, which `heads` must divide. The biases start at zero.
    #[track_caller]
    pub fn new(dim: usize, heads: usize) -> Self {
        assert!(
            dim > 0 && dim.is_multiple_of(heads),
            "MultiheadAttention: {dim} features cannot be shared among {heads} heads"
        );
        let mut out_proj = Linear::new(dim, dim);
        out_proj.bias = Some(Param::new(Tensor::zeros([dim])));
        Self {
            in_proj_weight: Param::new(xavier_uniform([3 * dim, dim], 1.0)),
            in_proj_bias: Some(Param::new(Tensor::zeros([3 * dim]))),
            out_proj,
            heads: AttentionHeads::new(heads),
        }
    }

    /// Removes the biases of all projections.
    #[must_use]
    pub fn no_bias(self) -> Self {
        Self { in_proj_bias: None, out_proj: self.out_proj.no_bias(), ..self }
    }

    /// See [`AttentionHeads::causal`].
    #[must_use]
    pub fn causal(self, causal: bool) -> Self {
        Self { heads: self.heads.causal(causal), ..self }
    }

    /// See [`AttentionHeads::align`].
    #[must_use]
    pub fn align(self, align: Align) -> Self {
        Self { heads: self.heads.align(align), ..self }
    }

    /// See [`AttentionHeads::dropout`].
    #[must_use]
    #[track_caller]
    pub fn dropout(self, p: f64) -> Self {
        Self { heads: self.heads.dropout(p), ..self }
    }
}

#[graph]
impl MultiheadAttention {
    /// Attends from `q[B, L, dim]` to `k` and `v`, `[B, S, dim]`.
    ///
    /// `mask[B, S]` is `Bool`, and true for real keys: the opposite of `key_padding_mask`.
    #[track_caller]
    pub fn attend(&self, q: &Tensor, k: &Tensor, v: &Tensor, mask: Option<&Tensor>) -> Tensor {
        let (q, k, v) = (self.project(q, 0), self.project(k, 1), self.project(v, 2));
        self.out_proj.forward(&self.heads.attend(&q, &k, &v, mask))
    }

    /// `attend(x, x, x, mask)`, with the three projections as one product.
    #[track_caller]
    pub fn self_attend(&self, x: &Tensor, mask: Option<&Tensor>) -> Tensor {
        let stacked = x.linear(&self.in_proj_weight, self.in_proj_bias.as_deref());
        let qkv = stacked.split(self.in_proj_weight.size(1), -1);
        self.out_proj.forward(&self.heads.attend(&qkv[0], &qkv[1], &qkv[2], mask))
    }

    /// Applies one of the three stacked projections.
    #[track_caller]
    fn project(&self, x: &Tensor, which: usize) -> Tensor {
        let dim = self.in_proj_weight.size(1);
        let weight = self.in_proj_weight.narrow(0, which * dim, dim);
        match &self.in_proj_bias {
            Some(bias) => x.linear(&weight, Some(&bias.narrow(0, which * dim, dim))),
            None => x.linear(&weight, None),
        }
    }
}

#[graph]
impl Layer for MultiheadAttention {
    type In = Tensor;
    type Output = Tensor;

    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        self.self_attend(x, None)
    }
}
