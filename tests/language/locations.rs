//! A wrong shape is reported at the user's line, with the op and both shapes.

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use gradwright::prelude::*;

thread_local! {
    static LAST_PANIC: RefCell<Option<(String, u32, String)>> = const { RefCell::new(None) };
}

fn assert_panics_at(line: u32, message: &str, run: impl FnOnce()) {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let default = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            let (at, text) = (info.location().unwrap(), info.payload_as_str().unwrap_or(""));
            LAST_PANIC.set(Some((at.file().to_owned(), at.line(), text.to_owned())));
            default(info);
        }));
    });
    panic::catch_unwind(AssertUnwindSafe(run)).unwrap_err();
    let (file, found_line, text) = LAST_PANIC.take().unwrap();
    assert_eq!((&*file, found_line), (file!(), line), "{text}");
    assert!(text.contains(message), "{text}");
}

const OPERATOR_LINE: u32 = line!() + 4;
#[graph]
fn sum_of(a: &Tensor, b: &Tensor) -> Tensor {
    let h = a.tanh();
    h + b
}

#[test]
fn operators_ops_layers_and_losses() {
    let (a, b, layer) = (Tensor::ones([2, 3]), Tensor::ones([4]), Linear::new(5, 1));
    let broadcast = "add: shapes [2, 3] and [4] do not broadcast";
    assert_panics_at(OPERATOR_LINE, broadcast, || drop(sum_of(&a, &b)));
    assert_panics_at(OPERATOR_LINE, broadcast, || drop(forward!(sum_of(&a, &b))));
    assert_panics_at(line!(), "[2, 3] does not fit [5]", || drop(forward!(a.reshape([5]))));
    assert_panics_at(line!(), "[2, 3] and [4]", || drop(forward!(cat(&[&a, &b], 0))));
    assert_panics_at(line!(), "weight [1, 5]", || drop(layer.forward(&a)));
    assert_panics_at(line!(), "linear: input [2, 3]", || drop(forward!(layer.forward(&a))));
    assert_panics_at(line!(), "mse", || drop(forward!(mse(&a, &b))));
    let boxed = DynLayer::new(layer);
    assert_panics_at(line!(), "linear: input [2, 3]", || drop(forward!(boxed.forward(&a))));
}
