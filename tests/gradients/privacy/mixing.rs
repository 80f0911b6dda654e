//! An op that mixes samples is refused by name, at the user's line.

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use gradwright::prelude::*;

thread_local! {
    static PANICKED_AT: RefCell<Option<(String, u32)>> = const { RefCell::new(None) };
}

#[track_caller]
fn assert_refused(op: &str, run: &dyn Fn()) {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let earlier = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            PANICKED_AT.set(info.location().map(|at| (at.file().to_owned(), at.line())));
            earlier(info);
        }));
    });
    let payload = panic::catch_unwind(AssertUnwindSafe(run)).expect_err(op);
    let message = payload.downcast_ref::<String>().expect("a formatted message");
    assert!(message.starts_with(&format!("{op}: mixes")), "{message}");
    let here = panic::Location::caller();
    assert_eq!(PANICKED_AT.take(), Some((here.file().to_owned(), here.line())), "{op}");
}

/// As many samples as features, so that no shape gives a mistake away.
fn samples() -> Tensor {
    Tensor::randn([3, 3]).as_samples()
}

#[test]
fn batch_norm_in_training_is_refused() {
    let (norm, x) = (BatchNorm::new(3), samples());
    assert_refused("batch_norm", &|| drop(forward!(norm.forward(&x).sum(1))));
}

#[test]
fn ops_along_the_sample_axis_are_refused() {
    let (layer, x, order) = (Linear::new(3, 3), samples(), Tensor::from_vec(vec![2i64, 0, 1], [3]));
    let (net, x, order) = (&layer, &x, &order);
    assert_refused("mean", &|| drop(forward!(net.forward(x).mean(0))));
    assert_refused("softmax", &|| drop(forward!(net.forward(x).softmax(0))));
    assert_refused("normalize", &|| drop(forward!(net.forward(x).normalize(0, 1e-6))));
    assert_refused("narrow", &|| drop(forward!(net.forward(x).narrow(0, 0, 2))));
    assert_refused("cat", &|| drop(forward!(cat(&[net.forward(x), net.forward(x)], 0))));
    assert_refused("index_select", &|| drop(forward!(net.forward(x).index_select(0, order))));
    assert_refused("linear", &|| drop(forward!(net.forward(&x.transpose(0, 1)))));
}

#[test]
fn pairing_samples_with_each_other_is_refused() {
    let (net, x) = (&Linear::new(3, 3), &samples());
    assert_refused("matmul", &|| drop(forward!(net.forward(x).matmul(&x.transpose(0, 1)))));
    assert_refused("add", &|| drop(forward!(net.forward(x) + x.transpose(0, 1))));
}

#[test]
fn mixing_is_refused_where_no_gradient_flows() {
    let (net, x) = (&Linear::new(3, 3), &samples());
    assert_refused("sum", &|| drop(forward!(net.forward(&(x - x.sum(0))))));
    assert_refused("amax", &|| drop(forward!(net.forward(x) / net.forward(x).detach().amax(..))));
}
