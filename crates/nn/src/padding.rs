//! Padding images with their mirror images, and sequences to one length.

use gradwright::{Device, Layer, Module, Sizes, Tensor, cat, graph, with_device};

/// Extends `[batch, channels, height, width]` on all sides by [`Tensor::pad_reflect`].
#[derive(Module, Clone, Copy, Debug)]
pub struct ReflectionPad2d {
    padding: [usize; 2],
}

impl ReflectionPad2d {
    /// Adds this many pixels on each side: a `usize`, or `[above and below, left and right]`.
    pub fn new(padding: impl Sizes<2>) -> Self {
        Self { padding: padding.per_axis() }
    }
}

#[graph]
impl Layer for ReflectionPad2d {
    type In = Tensor;
    type Output = Tensor;

    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        let (shape, [rows, columns]) = (x.shape(), self.padding);
        assert!(
            shape.len() == 4,
            "ReflectionPad2d: input {shape:?} is not [batch, channels, height, width]"
        );
        x.pad_reflect(3, columns, columns).pad_reflect(2, rows, rows)
    }
}

/// Stacks sequences `[length, …]` as `[batch, longest, …]`, with `value` after the end of each.
///
/// The second result is `Bool [batch, longest]`, and true at real positions. Attention and the
/// recurrent layers take it as their mask.
///
/// ```
/// # use gradwright_autodiff::*;
/// # use gradwright_nn::*;
/// let (ids, real) = pad_sequence(&[Tensor::arange(3), Tensor::arange(1)], 9.0);
/// assert_eq!(ids.to_vec::<i64>(), [0, 1, 2, 0, 9, 9]);
/// assert_eq!(real.sum(1).to_vec::<i64>(), [3, 1]);
/// ```
#[graph]
#[track_caller]
pub fn pad_sequence(sequences: &[Tensor], value: f64) -> (Tensor, Tensor) {
    let lengths = lengths_of(sequences);
    let longest = lengths.iter().copied().max().unwrap_or(0);
    let (first, mut pieces) = (&sequences[0], Vec::new());
    let (filler, rest) = (first.new_full([], value), &first.shape()[1..]);
    for sequence in sequences {
        pieces.push(sequence.clone());
        pieces.push(filler.expand(joined(&[longest - sequence.size(0)], rest)));
    }
    let padded = cat(&pieces, 0).reshape(joined(&[lengths.len(), longest], rest));
    (padded, real_positions(&lengths, longest, first.device()))
}

#[track_caller]
fn lengths_of(sequences: &[Tensor]) -> Vec<usize> {
    let Some(first) = sequences.first() else {
        panic!("pad_sequence: needs at least one sequence")
    };
    for (at, sequence) in sequences.iter().enumerate() {
        let (dtype, shape) = (sequence.dtype(), sequence.shape());
        assert!(!shape.is_empty(), "pad_sequence: sequence {at} has shape [], and so no length");
        assert!(
            dtype == first.dtype() && shape[1..] == first.shape()[1..],
            "pad_sequence: sequence {at} is {dtype} {shape:?} and the first {} {:?}, which differ in \
             more than their length",
            first.dtype(),
            first.shape()
        );
    }
    sequences.iter().map(|sequence| sequence.size(0)).collect()
}

fn joined(leading: &[usize], rest: &[usize]) -> Vec<usize> {
    [leading, rest].concat()
}

fn real_positions(lengths: &[usize], longest: usize, device: Device) -> Tensor {
    let real = lengths.iter().flat_map(|&length| (0..longest).map(move |at| at < length));
    with_device(device, || Tensor::from_vec(real.collect(), [lengths.len(), longest]))
}
