use gradwright::prelude::*;

#[graph(fuse)]
fn product(xs: &[Tensor]) -> Tensor {
    &xs[0] * &xs[1]
}

fn main() {}
