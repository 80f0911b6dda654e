#![allow(unused)]
use gradwright::prelude::*;

struct Wrap(Tensor);

fn main() {
    let w = Param::new(Tensor::ones([2]));
    no_grad!(Wrap(w.tanh()));
}
