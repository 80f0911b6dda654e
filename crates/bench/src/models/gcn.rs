//! A graph convolutional network (Kipf and Welling, 2017).

use gradwright::nn::Sparse;
use gradwright::prelude::*;

/// The weighted edges of a directed graph, in no order.
pub struct Edges {
    sources: Tensor,
    targets: Tensor,
    weights: Tensor,
    matrix: Option<Sparse>,
}

impl Edges {
    /// Weighs each of the `ends`, `[2, edges]`, by the degrees of its source and its target.
    pub fn new(ends: &Tensor, nodes: usize) -> Self {
        let (sources, targets) = (ends.select(0, 0), ends.select(0, 1));
        let ones = Tensor::ones([ends.size(1), 1]).to(ends.device());
        let degrees =
            |end| ones.new_zeros([nodes, 1]).index_add(0, end, &ones).index_select(0, end);
        let weights = (degrees(&sources) * degrees(&targets)).rsqrt();
        Self { sources, targets, weights, matrix: None }
    }

    /// The same edges as a sparse matrix.
    pub fn sparse(self, nodes: usize) -> Self {
        Self { matrix: Some(Sparse::new(&self.targets, &self.sources, [nodes; 2])), ..self }
    }
}

#[graph]
impl Edges {
    /// Gives each node the weighted sum of the rows of its sources.
    fn propagate(&self, h: &Tensor) -> Tensor {
        if let Some(matrix) = &self.matrix {
            return matrix.matmul(&self.weights.squeeze(1), h);
        }
        let messages = h.index_select(0, &self.sources) * &self.weights;
        h.zeros_like().index_add(0, &self.targets, &messages)
    }
}

/// Maps the features of all nodes to their logits.
#[derive(Module)]
pub struct Gcn {
    layers: Vec<Linear>,
    edges: Edges,
}

impl Gcn {
    pub fn new(widths: &[usize], edges: Edges) -> Self {
        Self {
            layers: widths.windows(2).map(|pair| Linear::new(pair[0], pair[1])).collect(),
            edges,
        }
    }
}

#[graph]
impl Layer for Gcn {
    type In = Tensor;
    type Output = Tensor;

    fn forward(&self, x: &Tensor) -> Tensor {
        let mut h = self.edges.propagate(&self.layers[0].forward(x));
        for layer in &self.layers[1..] {
            h = self.edges.propagate(&layer.forward(&h.relu()));
        }
        h
    }
}
