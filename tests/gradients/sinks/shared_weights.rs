//! A large weight that many small products read, whose gradients are joined before they are summed.

use gradwright::prelude::*;

#[graph]
fn over_steps(layer: &Linear, steps: &[Tensor]) -> Tensor {
    steps.iter().map(|x| layer.forward(x).sin().sum(..)).sum()
}

#[test]
fn many_steps_give_the_gradient_of_one_product() {
    let mut layer = Linear::new(160, 210);
    layer.set_dtype(DType::F64);
    // Some steps are too large to wait, one has no rows, and the rows do not end with a full product.
    let sizes = [3, 50, 0, 100, 64, 64, 64, 64, 64, 1, 7];
    let x = Tensor::randn([sizes.iter().sum(), 160]).to_dtype(DType::F64);
    let mut steps = x.split_sizes(&sizes, 0);
    steps[1] = steps[1].reshape([5, 10, 160]);
    let mut grads = Grads::new(&layer);
    forward!(over_steps(&layer, &steps)).backward(&mut grads);
    let expected = no_grad!(layer.forward(&x).cos().transpose(0, 1).matmul(&x));
    let error = (grads.of(&layer.weight).unwrap() - expected).abs().amax(..).item::<f64>();
    assert!(error < 1e-11, "{error}");
}
