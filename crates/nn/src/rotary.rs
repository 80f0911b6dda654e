//! Rotary position embeddings (Su et al., arXiv:2104.09864).

use std::ops::Range;

use gradwright::{DType, Device, Module, Tensor, graph, with_device};

/// Turns pairs of a head's features by an angle that grows with the position.
///
/// It has no parameters or buffers, so nothing of it is saved, and `set_dtype` cannot round it.
///
/// ```
/// # use gradwright_autodiff::*;
/// # use gradwright_nn::*;
/// let queries = Tensor::randn([2, 4, 10, 64]); // [batch, heads, positions, features]
/// assert_eq!(Rotary::new(64, 10_000.0).forward(&queries, 0).shape(), [2, 4, 10, 64]);
/// ```
#[derive(Module, Clone, Debug)]
pub struct Rotary {
    frequencies: Vec<f64>,
    is_interleaved: bool,
}

impl Rotary {
    /// For heads of `dim` features. Feature `i` is paired with `i + dim/2`, as in Hugging Face's
    /// Llama, and turns by `base^(−2i/dim)` radians for each position.
    #[track_caller]
    pub fn new(dim: usize, base: f64) -> Self {
        assert!(dim > 0 && dim.is_multiple_of(2), "Rotary: {dim} features cannot be paired");
        assert!(base > 0.0 && base.is_finite(), "Rotary: the base {base} is not above 0");
        let frequencies = (0..dim / 2).map(|pair| base.powf(-2.0 * pair as f64 / dim as f64));
        Self { frequencies: frequencies.collect(), is_interleaved: false }
    }

    /// Pairs each even feature with the next, as GPT-J does.
    #[must_use]
    pub fn interleaved(self) -> Self {
        Self { is_interleaved: true, ..self }
    }

    /// Changes each frequency, as for a longer context than the model was first trained on.
    #[must_use]
    pub fn map_frequencies(self, change: impl FnMut(f64) -> f64) -> Self {
        Self { frequencies: self.frequencies.into_iter().map(change).collect(), ..self }
    }

    /// The rotation of these positions, for inputs of `dtype` on `device`. All layers can share it.
    pub fn at(&self, positions: Range<usize>, dtype: DType, device: Device) -> Rotation {
        let (length, pairs, dtype) = (positions.len(), self.frequencies.len(), dtype.computed());
        let (shape, sides) = match self.is_interleaved {
            true => ([pairs, 1], [1, 2]),
            false => ([1, pairs], [2, 1]),
        };
        with_device(device, || {
            let frequencies = Tensor::from_vec(self.frequencies.clone(), shape).to_dtype(dtype);
            let positions = (Tensor::arange(length) + positions.start).to_dtype(dtype);
            let angles = positions.reshape([length, 1, 1]) * frequencies;
            let signs = Tensor::from_vec(vec![-1.0f32, 1.0], sides).to_dtype(dtype);
            let table = |values: Tensor| values.reshape([length, 2 * pairs]);
            let (cos, sin) = (table(angles.cos() * signs.abs()), table(angles.sin() * &signs));
            Rotation { cos, sin, is_interleaved: self.is_interleaved }
        })
    }
}

#[graph]
impl Rotary {
    /// Turns `x[…, T, dim]`, whose first position is `start`.
    #[track_caller]
    pub fn forward(&self, x: &Tensor, start: usize) -> Tensor {
        self.at(start..start + x.size(-2), x.dtype(), x.device()).apply(x)
    }
}

/// The angles of a [`Rotary`] for some positions.
#[derive(Clone, Debug)]
pub struct Rotation {
    cos: Tensor,
    /// Negated for the first of each pair.
    sin: Tensor,
    is_interleaved: bool,
}

impl Rotation {
    /// `shape` with its features as pairs, and the axis within a pair.
    #[track_caller]
    fn in_pairs(&self, shape: &[usize]) -> (Vec<usize>, i64) {
        let table = self.cos.shape();
        assert!(shape.ends_with(table), "Rotary: the input {shape:?} does not end in {table:?}");
        let pairs = table[1] / 2;
        let (last, axis) = if self.is_interleaved { ([pairs, 2], -1) } else { ([2, pairs], -2) };
        ([&shape[..shape.len() - 1], &last].concat(), axis)
    }
}

#[graph]
impl Rotation {
    /// Turns `x[…, T, dim]`.
    #[track_caller]
    pub fn apply(&self, x: &Tensor) -> Tensor {
        let (paired, axis) = self.in_pairs(x.shape());
        let partners = x.reshape(paired).flip(axis).reshape(x.shape());
        (x * &self.cos + partners * &self.sin).to_dtype(x.dtype())
    }
}
