use gradwright::optim::{Norm, clip_each_grad_norm, clip_grad_norm_by, grad_norm};
use gradwright::prelude::*;

use crate::{Pair, assert_close, assert_mentions, panic_of};

fn values(grads: &Grads) -> Vec<f64> {
    grads.iter().map(|(_, grad)| grad.item()).collect()
}

#[test]
fn joint_and_per_tensor_clipping_differ() {
    let mut joint = Pair::new(0.0, 0.0).grads(3.0, 4.0);
    let mut each = joint.clone();
    assert_eq!(clip_grad_norm(&mut joint, 1.0), 5.0);
    assert_close(&values(&joint), &[0.6, 0.8], 1e-6);
    clip_each_grad_norm(&mut each, 1.0);
    assert_close(&values(&each), &[1.0, 1.0], 1e-6);
}

#[test]
fn other_norms_and_values() {
    let mut grads = Pair::new(0.0, 0.0).grads(3.0, -4.0);
    assert_eq!(clip_grad_norm_by(&mut grads, 8.0, Norm::L1), 7.0);
    assert_eq!(clip_grad_norm_by(&mut grads, 2.0, Norm::Inf), 4.0);
    clip_grad_value(&mut grads, 1.75);
    assert_close(&values(&grads), &[1.5, -1.75], 1e-6);
    assert_mentions(panic_of(|| clip_grad_norm(&mut grads, -1.0)), &["max_norm", "-1"]);
}

#[test]
fn a_nan_shows_in_every_norm_and_large_values_do_not_overflow() {
    let pair = Pair::new(0.0, 0.0);
    for norm in [Norm::L1, Norm::L2, Norm::Inf] {
        assert!(grad_norm(&pair.grads(f64::NAN, 1.0), norm).is_nan());
        assert_eq!(grad_norm(&pair.grads(None, None), norm), 0.0);
    }
    let mut grads = Grads::new(&Param::new(Tensor::zeros([4])));
    grads.set("", Tensor::full([4], 2f64.powi(100), DType::F32));
    assert_eq!(grad_norm(&grads, Norm::L2), 2f64.powi(101));
}

#[test]
fn sharded_gradients_have_the_norm_of_the_whole() {
    let norms = Launch::new(3).run(|world| {
        let mut pair = Pair::new(0.0, 0.0);
        let optimizer = Sharded::new(Sgd::new(0.1), world, &pair);
        let mut grads = Grads::new(&pair).across(world, &mut pair)?.sharded(&optimizer);
        forward!(&pair.a * 3.0 - &pair.b * 4.0).backward(&mut grads);
        grads.reduce()?;
        assert!(grads.iter().count() < 2);
        Ok([Norm::L1, Norm::L2, Norm::Inf].map(|norm| grad_norm(&grads, norm)))
    });
    norms.unwrap().iter().for_each(|norms| assert_close(norms, &[7.0, 5.0, 4.0], 1e-12));
}
