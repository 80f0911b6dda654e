#![allow(unused)]
use gradwright::prelude::*;

fn main() {
    let w = Param::new(Tensor::ones([2]));
    let _ = forward!(train, w.sum(..));
}
