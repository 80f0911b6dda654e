//! Carrying out the plan of an `einsum`.

use crate::defining::*;

#[cfg_attr(twins, graph(boxed))]
#[track_caller]
pub(crate) fn contracted(equation: &str, operands: &[&Tensor]) -> Tensor {
    let plan = Contraction::new(equation, operands);
    let mut y = prepared(operands[0], &plan.operands[0]);
    for (at, product) in plan.products.iter().enumerate() {
        let next = prepared(operands[at + 1], &plan.operands[at + 1]);
        let (left, right) = (arranged(&y, &product.left), arranged(&next, &product.right));
        let matrices = if product.is_outer { left * right } else { left.matmul(&right) };
        y = matrices.reshape(&product.shape);
    }
    y.permute(&plan.order)
}

#[cfg_attr(twins, graph)]
#[track_caller]
fn prepared(x: &Tensor, steps: &Preparation) -> Tensor {
    let mut y = x.clone();
    for order in &steps.diagonals {
        let squares = y.permute(order);
        y = squares.flatten(-2).slice(-1, 0, INFER, squares.size(-1) + 1);
    }
    if steps.summed.is_empty() { y } else { y.sum(&steps.summed) }
}

/// A parameter that is in order already goes to the product itself, which keeps its gradient
/// factored.
#[cfg_attr(twins, graph)]
#[track_caller]
fn arranged(x: &Tensor, to: &Arrangement) -> Tensor {
    if to.order.is_sorted() && x.shape() == to.shape {
        return x.clone();
    }
    x.permute(&to.order).reshape(&to.shape)
}
