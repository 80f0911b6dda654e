//! What each hook sees, and what becomes of what it returns.

use std::cell::RefCell;

use gradwright::hooks::{Norms, clamp, reverse, scale};
use gradwright::prelude::*;

use super::{Chain, values, vector, weight};

/// What hooks saw, as `label name=value`.
#[derive(Default)]
struct Log(RefCell<Vec<String>>);

impl Log {
    fn hook(&self, label: &'static str) -> impl Fn(&str, &Tensor) {
        move |name, grad| self.0.borrow_mut().push(format!("{label}{name}={}", grad.item::<f64>()))
    }

    fn take(&self) -> String {
        self.0.take().join(", ")
    }
}

#[test]
fn a_hook_replaces_one_gradient_and_leaves_earlier_layers_alone() {
    let net = Chain::new();
    let (mut grads, mut hooks) = (Grads::new(&net), Hooks::new().on(At::params("b"), scale(0.5)));
    forward!(net.loss(1.0)).backward(&mut grads.with_hooks(&mut hooks));
    assert_eq!(values(&grads, ["a", "b"]), [Some(3.0), Some(1.0)]);
}

#[test]
fn names_patterns_and_modules_select() {
    let net = vec![Chain::new(); 11];
    let pass = forward!({
        let mut total = Tensor::scalar(0.0);
        for chain in &net {
            total += chain.loss(1.0);
        }
        total
    });
    let selected = |at: At| {
        let mut names = Vec::new();
        let mut hooks = Hooks::new().on(at, |name, _| names.push(name.to_owned()));
        pass.clone().backward(&mut Grads::new(&net).with_hooks(&mut hooks));
        drop(hooks);
        names.sort();
        names.join(" ")
    };
    assert_eq!(selected(At::params("1.a")), "1.a");
    assert_eq!(selected(At::params("1")), "1.a 1.b");
    assert_eq!(selected(At::params("1*.b")), "1.b 10.b");
    assert_eq!(selected(At::params("*0*a")), "0.a 10.a");
    assert_eq!(selected(At::params("1*1").optional()), "");
    assert_eq!(selected(At::params("*")).split(' ').count(), 22);
    assert_eq!(selected(At::module(&(&net[2], &net[2].a, &net[3].b))), "2.a 2.b 3.b");
}

#[test]
fn hooks_run_in_the_order_added_with_accumulated_ones_last() {
    let (net, log) = (Chain::new(), Log::default());
    let mut hooks = Hooks::new()
        .on(At::params("a").accumulated(), log.hook("total "))
        .on(At::params("a"), scale(10.0))
        .on(At::params("a"), log.hook("scaled "))
        .on(At::params("a"), clamp(-4.0, 4.0));
    let mut grads = Grads::new(&net);
    for _ in 0..2 {
        forward!(net.loss(1.0)).backward(&mut grads.with_hooks(&mut hooks));
    }
    assert_eq!(log.take(), "scaled a=30, total a=4, scaled a=30, total a=8");
}

#[test]
fn a_hook_sees_this_pass_unweighted_or_the_mean_so_far_in_every_layer() {
    let (net, log) = (Chain::new(), Log::default());
    let mut hooks = Hooks::new()
        .on(At::params("*"), log.hook(""))
        .on(At::params("*").accumulated(), log.hook("mean "));
    let mut grads = Grads::new(&net);
    grads.batch(1);
    forward!(net.loss(1.0)).backward(&mut grads.with_hooks(&mut hooks));
    assert_eq!(log.take(), "b=2, mean b=2, a=3, mean a=3");
    grads.batch(3);
    forward!(net.loss(5.0)).backward(&mut grads.with_hooks(&mut hooks));
    assert_eq!(log.take(), "b=10, mean b=8, a=15, mean a=12");
    grads.batch(0);
    forward!(net.loss(f64::NAN)).backward(&mut grads.with_hooks(&mut hooks));
    assert_eq!(log.take(), "");
}

#[test]
fn an_accumulated_hook_replaces_the_total() {
    let net = Chain::new();
    let mut hooks = Hooks::new().on(At::params("*").accumulated(), clamp(-5.0, 5.0));
    let mut grads = Grads::new(&net);
    for _ in 0..2 {
        forward!(net.loss(1.0)).backward(&mut grads.with_hooks(&mut hooks));
    }
    assert_eq!(values(&grads, ["a", "b"]), [Some(5.0), Some(4.0)]);
}

#[test]
fn the_outer_wrapper_fires_first_and_its_total_includes_the_inner_edit() {
    let (net, log) = (Chain::new(), Log::default());
    let mut outer = Hooks::new()
        .on(At::params("a"), |_, grad| grad + 1.0)
        .on(At::params("a").accumulated(), log.hook(""));
    let mut grads = Grads::new(&net);
    forward!(net.loss(1.0)).backward(&mut grads.hooked(scale(10.0)).with_hooks(&mut outer));
    assert_eq!(log.take(), "a=40");
    assert_eq!(values(&grads, ["a", "b"]), [Some(40.0), Some(20.0)]);
}

#[test]
fn a_parameter_without_a_gradient_fires_nothing() {
    let (net, log) = (Chain::new(), Log::default());
    let mut hooks = Hooks::new()
        .on(At::params("*"), log.hook(""))
        .on(At::params("*").accumulated(), log.hook("total "));
    let mut grads = Grads::new(&net);
    grads.set("a", Tensor::scalar(1.0));
    forward!(net.a.detach() * &net.b).backward(&mut grads.with_hooks(&mut hooks));
    assert_eq!(log.take(), "b=2, total b=2");
}

#[test]
fn losses_with_different_routes_are_summed_before_a_hook() {
    let (net, log) = (Chain::new(), Log::default());
    let pass = forward!(net.losses()).route(1, &net.a);
    pass.backward(&mut Grads::new(&net).hooked(log.hook("")));
    assert_eq!(log.take(), "b=2, a=13");
}

#[test]
fn a_jacobian_fires_for_each_loss() {
    let (net, log) = (Chain::new(), Log::default());
    let mut hooks = Hooks::new()
        .on(At::params("*").loss(1), reverse())
        .on(At::params("*").accumulated(), log.hook(""))
        .on(At::tap("middle").loss(0), scale(2.0));
    let mut jacobian = Jacobian::new(&net, 2);
    forward!(net.losses()).backward(&mut jacobian.with_hooks(&mut hooks));
    assert_eq!(log.take(), "b=2, b=-100, a=6, a=-10");
    assert_eq!(jacobian.stacked().to_vec::<f64>(), [6.0, 2.0, -10.0, -100.0]);
}

#[test]
fn reversal_at_a_tap_reaches_only_the_layers_before_it() {
    let (net, log) = (Chain::new(), Log::default());
    let mut hooks = Hooks::new().on(At::tap("mid*"), log.hook("")).on(At::tap("middle"), reverse());
    let mut grads = Grads::new(&net);
    forward!(net.loss(5.0)).backward(&mut grads.with_hooks(&mut hooks));
    assert_eq!(log.take(), "middle=3");
    assert_eq!(values(&grads, ["a", "b"]), [Some(-15.0), Some(10.0)]);

    grads.clear();
    forward!((&net.a * 5.0).scale_gradient(-1.0) * &net.b).backward(&mut grads);
    assert_eq!(values(&grads, ["a", "b"]), [Some(-15.0), Some(10.0)]);
}

#[test]
fn a_tap_may_be_missed_if_it_is_optional_or_has_fired_before() {
    let (net, log) = (Chain::new(), Log::default());
    let mut hooks = Hooks::new()
        .on(At::tap("middle"), log.hook(""))
        .on(At::tap("elsewhere").optional(), log.hook(""));
    for loss in 0..2 {
        let pass = forward!(net.losses()).select(loss);
        pass.backward(&mut Grads::new(&net).with_hooks(&mut hooks));
    }
    assert_eq!(log.take(), "middle=3");
}

#[test]
fn a_per_sample_sink_takes_hooks_on_taps() {
    let (net, x) = (Chain::new(), vector(&[1.0, 2.0]).as_samples());
    let mut hooks = Hooks::new().on(At::tap("h"), scale(10.0));
    let mut sink = PerSample::new(&net);
    forward!((&x * &net.a).tap("h") * &net.b).backward(&mut sink.with_hooks(&mut hooks));
    assert_eq!(sink.get("a").unwrap().to_vec::<f64>(), [30.0, 60.0]);
    assert_eq!(sink.get("b").unwrap().to_vec::<f64>(), [2.0, 4.0]);
}

#[test]
fn norms_are_recorded_over_passes() {
    let (net, norms) = ((Param::new(vector(&[1.0, 1.0])), weight(0.0)), Norms::new());
    let mut hooks = Hooks::new().on(At::params("*"), norms.hook());
    for factor in [1.0, -2.0] {
        let pass = forward!(((&net.0 * vector(&[3.0, 4.0])).sum(..) + &net.1) * factor);
        pass.backward(&mut Grads::new(&net).with_hooks(&mut hooks));
    }
    let expected = [("1".to_owned(), vec![1.0, 2.0]), ("0".to_owned(), vec![5.0, 10.0])];
    assert_eq!(norms.history(), expected);
    norms.clear();
    assert_eq!(norms.history(), []);
}
