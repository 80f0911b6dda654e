//! Each wrong argument panics at the caller's line, under the op's own name.

use gradwright::einsum;
use gradwright::nn::{kl_div, nll_loss, pad_sequence};
use gradwright::prelude::*;

use super::ints;
use crate::elementwise::misuse::refuses;

#[test]
#[rustfmt::skip]
fn slices_and_repeats() {
    let x = Param::new(Tensor::zeros([2, 3]));
    refuses("slice: the step must be at least 1", || x.slice(0, 0, 1, 0));
    refuses("slice: shape [2, 3] has no axis 2", || forward!(x.slice(2, 0, 1, 1)));
    refuses("slice_scatter: the slice has shape [2, 2], not [2, 3]", || x.slice_scatter(&x, 1, 0, 3, 2));
    refuses("slice_scatter: dtypes differ", || x.slice_scatter(&x.gt(0), 1, 0, 3, 1));
    refuses("repeat: [2] is not a count for each axis of shape [2, 3]", || forward!(x.repeat(2)));
    refuses("repeat_interleave: -1 is no count", || x.repeat_interleave(-1, 0));
    refuses("repeat_interleave: 1.5 is no count", || forward!(x.repeat_interleave(1.5, 0)));
    refuses("repeat_interleave: 2 counts do not fit axis 1", || x.repeat_interleave(ints([1, 2]), 1));
    refuses("roll: shape [2, 3] has no axis -3", || x.roll(1, -3));
    refuses("pad_reflect: 0 and 3 must be less than the size of axis 1", || x.pad_reflect(1, 0, 3));
    refuses("chunk: the number of pieces must be at least 1", || x.chunk(0, 0));
    refuses("prod: axis 1 of shape [2, 3] is given twice", || x.prod([1, -1]));
    refuses("any: shape [2, 3] has no axis 2", || x.any(2));
    refuses("linspace: the ends must be finite", || Tensor::linspace(0.0, f64::NAN, 3));
    refuses("floor_divide: needs i64, not f32", || x.floor_divide(2));
    refuses("remainder: division by zero", || ints([1, 2]).remainder(ints([1, 0])));
}

#[test]
#[rustfmt::skip]
fn indices() {
    let (x, index) = (Param::new(Tensor::zeros([2, 3])), ints([0, 2]));
    let (column, three) = (index.unsqueeze(1), ints([0, 1, 2]));
    refuses("index: index 2 is out of range -2..2", || forward!(x.index(&[&index])));
    refuses("index: index -4 is out of range -3..3", || x.index(&[&ints([0]), &ints([-4])]));
    refuses("index: shapes [2] and [3] do not broadcast", || x.index(&[&ints([0, 1]), &three]));
    refuses("index: there are more indices than axes", || x.index(&[&index, &index, &index]));
    refuses("index: a mask of shape [3] does not fit [2, 3]", || x.index(&[&three.gt(0)]));
    refuses("index: each index must be i64 or bool", || x.index(&[&x]));
    refuses("index: needs at least one index", || x.index(&[]));
    refuses("masked_select: needs a bool mask", || x.masked_select(&three));
    refuses("index_put: values of shape [2, 3] do not broadcast", || x.index_put(&[&ints([1])], &x, true));
    refuses("index_put: the number 0.5 does not fit i64", || three.index_put(&[&index], 0.5, false));
    refuses("scatter: index 2 is out of range 0..2", || forward!(x.scatter(0, &column, 1.0)));
    refuses("scatter: an index of shape [2] does not fit", || x.scatter(0, &index, &x));
    refuses("scatter: dtypes differ", || x.scatter(1, &column, &column));
    refuses("scatter_add: a source of shape [1, 3] does not cover", || x.scatter_add(1, &column, &x.narrow(0, 0, 1)));
}

#[test]
#[rustfmt::skip]
fn equations() {
    let x = Param::new(Tensor::zeros([2, 3]));
    refuses("einsum: in \"ij,jk\", it names 2 operands, but was given 1", || einsum("ij,jk", &[&x]));
    refuses("einsum: in \"ij,jk\", `j` has the sizes 3 and 2", || forward!(einsum("ij,jk", &[&x, &x])));
    refuses("einsum: in \"ii\", `i` has the sizes 2 and 3", || einsum("ii", &[&x]));
    refuses("einsum: in \"i\", `i` does not name the axes of shape [2, 3]", || einsum("i", &[&x]));
    refuses("einsum: in \"i...jk\", `i...jk` does not name", || einsum("i...jk", &[&x]));
    refuses("einsum: in \"i1\", `1` is neither a letter", || einsum("i1", &[&x]));
    refuses("einsum: in \"ij->k\", `k` is in the output, but in no operand", || einsum("ij->k", &[&x]));
    refuses("einsum: in \"ij->ii\", `i` is in the output twice", || einsum("ij->ii", &[&x]));
    refuses("einsum: needs f32 or f64", || einsum("i", &[ints([1])]));
}

#[test]
#[rustfmt::skip]
fn layers_and_losses() {
    let (x, images) = (Tensor::zeros([2, 3, 4]), Tensor::zeros([1, 2, 1, 1]));
    let up = ConvTranspose2d::new(2, 2, 2);
    refuses("conv_transpose2d: output_padding [1, 1] must be less", || up.clone().output_padding(1).forward(&images));
    refuses("conv_transpose2d: padding [1, 1] leaves no output", || up.clone().padding(1).forward(&images));
    refuses("conv_transpose2d: input [2, 3, 4] is not", || forward!(up.forward(&x)));
    refuses("MaxPool1d: needs floats of shape [batch, channels, length]", || MaxPool1d::new(1).forward(&images));
    refuses("Dropout2d: needs floats of shape", || Dropout2d::new(0.5).forward(&x));
    refuses("StochasticDepth: the probability 2 is outside", || StochasticDepth::new(2.0));
    refuses("Lstm: input [2, 3, 4] is not [batch, time, 5]", || Lstm::new(5, 2).forward(&x));
    refuses("Gru: state [2, 3, 4] is not", || Gru::new(4, 4).run(&x, Some(&x), None));
    refuses("Gru: the mask is f32", || Gru::new(4, 4).run(&x, None, Some(&x)));
    refuses("nll_loss: label 3 is out of range 0..3", || nll_loss(&x.select(2, 0), &ints([0, 3])));
    refuses("nll_loss: an input of shape [2, 3, 4]", || nll_loss(&x, &ints([0, 1])));
    refuses("kl_div: prediction [2, 3, 4] and target", || kl_div(&x, &images));
    refuses("pad_sequence: sequence 1 is f32 [1, 2, 1, 1]", || pad_sequence(&[x.clone(), images.clone()], 0.0));
    refuses("pad_sequence: needs at least one", || pad_sequence(&[], 0.0));
}
