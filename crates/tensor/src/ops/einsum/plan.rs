//! An `einsum` as diagonals, sums and matrix products.

use super::equation::{Equation, Label};
use crate::Tensor;

/// The label and the size of each axis of an operand.
type Axes = Vec<(Label, usize)>;

/// The steps of one `einsum`.
#[derive(Debug)]
pub struct Contraction {
    /// What happens to each operand alone.
    pub operands: Vec<Preparation>,
    /// One for each operand but the first, which is multiplied into the result so far.
    pub products: Vec<Product>,
    /// The permutation that gives the output.
    pub order: Vec<usize>,
}

/// What leaves an operand with one axis for each label that is needed beyond it.
#[derive(Debug)]
pub struct Preparation {
    /// Permutations, after each of which the last two axes give way to their diagonal.
    pub diagonals: Vec<Vec<usize>>,
    /// The axes that are then summed. Those that broadcast are among them.
    pub summed: Vec<usize>,
}

/// A permutation and a shape, which make a tensor a stack of matrices.
#[derive(Debug)]
pub struct Arrangement {
    /// The permutation.
    pub order: Vec<usize>,
    /// The shape.
    pub shape: Vec<usize>,
}

/// One matrix product.
#[derive(Debug)]
pub struct Product {
    /// The result so far.
    pub left: Arrangement,
    /// The next operand.
    pub right: Arrangement,
    /// Whether nothing is summed, so that an elementwise product serves.
    pub is_outer: bool,
    /// The shape of the result, with an axis for each label.
    pub shape: Vec<usize>,
}

/// The place of each of `wanted` among `labels`.
fn places(labels: &[Label], wanted: &[Label]) -> Vec<usize> {
    wanted.iter().filter_map(|label| labels.iter().position(|own| own == label)).collect()
}

impl Contraction {
    /// Checks the equation against its operands.
    #[track_caller]
    pub fn new(text: &str, operands: &[&Tensor]) -> Self {
        let shapes: Vec<&[usize]> = operands.iter().map(|operand| operand.shape()).collect();
        let mut equation = match Equation::parse(text, &shapes) {
            Ok(equation) => equation,
            Err(why) => panic!("einsum: in \"{text}\", {why}"),
        };
        for operand in operands {
            operand.expect_float("einsum");
            operands[0].expect_alike("einsum", operand);
        }
        let (diagonals, axes): (Vec<_>, Vec<_>) =
            equation.inputs.iter().zip(&shapes).map(|(own, shape)| diagonals(own, shape)).unzip();
        let summed = equation.keep_needed(&axes);
        let both = diagonals.into_iter().zip(summed);
        let operands = both.map(|(diagonals, summed)| Preparation { diagonals, summed }).collect();
        let mut labels = equation.inputs[0].clone();
        let products = (1..shapes.len()).map(|at| equation.multiply(&mut labels, at)).collect();
        Self { operands, products, order: places(&labels, &equation.output) }
    }
}

impl Equation {
    /// Leaves each operand the labels that the output or another operand has, and returns the rest
    /// of its `axes`. An axis that broadcasts counts as absent.
    fn keep_needed(&mut self, axes: &[Axes]) -> Vec<Vec<usize>> {
        let needed = |own: &Axes| -> Vec<Label> {
            let is_needed = |axis: &&(Label, usize)| {
                let holders = axes.iter().filter(|other| other.contains(axis)).count();
                axis.1 == self.sizes[&axis.0] && (holders > 1 || self.output.contains(&axis.0))
            };
            own.iter().filter(is_needed).map(|&(label, _)| label).collect()
        };
        self.inputs = axes.iter().map(needed).collect();
        let rest = |(own, kept): (&Axes, &Vec<Label>)| {
            (0..own.len()).filter(|&axis| !kept.contains(&own[axis].0)).collect()
        };
        axes.iter().zip(&self.inputs).map(rest).collect()
    }

    /// Whether the output has `label`, or an operand from number `from` on.
    fn is_needed(&self, label: Label, from: usize) -> bool {
        self.inputs[from..].iter().flatten().chain(&self.output).any(|&own| own == label)
    }

    /// Multiplies a tensor with these `labels` by operand number `at`, and leaves the result's.
    fn multiply(&self, labels: &mut Vec<Label>, at: usize) -> Product {
        let (left, right) = (&labels[..], &self.inputs[at][..]);
        let (shared, mut rows): (Vec<Label>, Vec<Label>) =
            left.iter().partition(|label| right.contains(label));
        let (batch, inner): (Vec<Label>, Vec<Label>) =
            shared.iter().partition(|&&label| self.is_needed(label, at + 1));
        let mut columns: Vec<Label> = right.to_vec();
        columns.retain(|label| !left.contains(label));
        // Samples usually come first in the output, and can be followed only as an outermost axis.
        for group in [&mut rows, &mut columns] {
            group.sort_by_key(|label| self.output.iter().take_while(|&own| own != label).count());
        }
        let size = |label: &Label| self.sizes[label];
        let arranged = |own: &[Label], matrix: [&[Label]; 2]| Arrangement {
            order: places(own, &[&batch[..], matrix[0], matrix[1]].concat()),
            shape: (batch.iter().map(size))
                .chain(matrix.map(|group| group.iter().map(size).product()))
                .collect(),
        };
        let (left, right) = (arranged(left, [&rows, &inner]), arranged(right, [&inner, &columns]));
        *labels = [&batch[..], &rows, &columns].concat();
        Product {
            left,
            right,
            is_outer: inner.is_empty(),
            shape: labels.iter().map(size).collect(),
        }
    }
}

/// The permutations for the diagonals of an operand, and the axes that it has after them.
fn diagonals(labels: &[Label], shape: &[usize]) -> (Vec<Vec<usize>>, Axes) {
    let mut axes: Axes = labels.iter().copied().zip(shape.iter().copied()).collect();
    let mut orders = Vec::new();
    while let Some(pair) = first_repeat(&axes) {
        let others = (0..axes.len()).filter(|axis| !pair.contains(axis));
        let order: Vec<usize> = others.chain(pair).collect();
        axes = order[..order.len() - 1].iter().map(|&axis| axes[axis]).collect();
        orders.push(order);
    }
    (orders, axes)
}

/// Two axes that have one label.
fn first_repeat(axes: &[(Label, usize)]) -> Option<[usize; 2]> {
    (0..axes.len()).find_map(|later| {
        let earlier = axes[..later].iter().position(|(label, _)| *label == axes[later].0)?;
        Some([earlier, later])
    })
}
