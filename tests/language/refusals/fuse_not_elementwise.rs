use gradwright::prelude::*;

#[graph(fuse)]
fn centered(x: &Tensor) -> Tensor {
    x - x.mean(0)
}

fn main() {}
