#![allow(unused)]
use gradwright::prelude::*;

#[graph]
fn f(layers: &[Linear], x: &Tensor) -> Tensor {
    layers.iter().fold(x.clone(), |h, layer| layer.forward(&h))
}

fn main() {}
