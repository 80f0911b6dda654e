//! A recommender: a large table, of which a step reads few rows.

use gradwright::prelude::*;

use super::Mlp;

const WIDTH: usize = 64;

/// Maps ids `[batch, fields]` to ratings `[batch, 1]`.
#[derive(Module)]
pub struct Recommender {
    table: Embedding,
    head: Mlp,
}

impl Recommender {
    pub fn new(rows: usize, fields: usize) -> Self {
        Self { table: Embedding::new(rows, WIDTH), head: Mlp::relu(&[fields * WIDTH, 64, 1]) }
    }
}

#[graph]
impl Layer for Recommender {
    type In = Tensor;
    type Output = Tensor;

    fn forward(&self, ids: &Tensor) -> Tensor {
        self.head.forward(&self.table.forward(ids).flatten(1))
    }
}
