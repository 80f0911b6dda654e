//! Each wrong argument panics at the caller's line, naming the op and the values.

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe, Location};
use std::sync::Once;

use gradwright::prelude::*;

thread_local! {
    static PANICKED_AT: RefCell<(String, u32)> = RefCell::default();
}

/// `misuse` must be written on the line of this call.
#[track_caller]
pub(crate) fn refuses<T>(message: &str, misuse: impl FnOnce() -> T) {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            let at = info.location().expect("a location");
            PANICKED_AT.set((at.file().to_owned(), at.line()));
            previous(info);
        }));
    });
    let payload = panic::catch_unwind(AssertUnwindSafe(misuse)).err().expect("a panic");
    let literal = payload.downcast_ref::<&str>().copied();
    let text = literal.or(payload.downcast_ref::<String>().map(String::as_str)).unwrap();
    assert!(text.starts_with(message), "{text}");
    let here = Location::caller();
    assert_eq!(PANICKED_AT.take(), (here.file().to_owned(), here.line()), "{text}");
}

#[test]
fn shapes_that_do_not_broadcast() {
    let (a, b) = (Tensor::zeros([2, 3]), Tensor::zeros([4]));
    let clash = |op: &str| format!("{op}: shapes [2, 3] and [4] do not broadcast");
    refuses(&clash("add"), || &a + &b);
    refuses(&clash("sub"), || a.clone() - &b);
    refuses(&clash("mul"), || *Box::new(a.clone()) *= &b);
    refuses(&clash("pow"), || a.pow(&b));
    refuses(&clash("gt"), || a.gt(&b));
    refuses(&clash("logical_or"), || a.eq(0).logical_or(&b.eq(0)));
    refuses(&clash("masked_fill"), || a.masked_fill(&b.eq(0), 1.0));
    refuses(&clash("choose"), || a.eq(0).choose(&a, &b));
    refuses(&clash("div"), || forward!(&a / &b));
    refuses(&clash("maximum"), || forward!(a.maximum(&b)));
}

#[test]
fn wrong_dtypes() {
    let (x, n) = (Tensor::zeros([2]), Tensor::arange(2));
    let mask = x.eq(0);
    refuses("add: dtypes differ: f32 [2] and i64 [2]; convert one", || &x + &n);
    refuses("lt: dtypes differ: f32 [2] and i64 [2]", || x.lt(&n));
    refuses("choose: dtypes differ: f32 [2] and i64 [2]", || mask.choose(&x, &n));
    refuses("logical_and: dtypes differ: bool [2] and f32 [2]", || mask.logical_and(&x));
    refuses("exp: needs f32 or f64, not i64 [2]", || n.exp());
    refuses("relu: needs f32 or f64, not i64 [2]", || forward!(n.relu()));
    refuses("div: needs f32 or f64, not i64 [2]", || &n / 2);
    refuses("mul: needs numbers, not bool [2]", || &mask * &mask);
    refuses("neg: needs numbers, not bool [2]", || -&mask);
    refuses("choose: needs a bool mask, not i64 [2]", || n.choose(&x, 0));
    refuses("logical_not: needs a bool mask, not f32 [2]", || x.logical_not());
}

#[test]
fn numbers_that_do_not_fit() {
    let n = Tensor::arange(2);
    refuses("mul: the number 0.5 does not fit i64 [2]", || &n * 0.5);
    refuses("sub: the number 0.5 does not fit i64 [2]", || forward!(0.5 - &n));
    refuses("add: the number 9007199254740992 does not fit i64", || &n + ((1i64 << 53) + 1));
    refuses("clamp: the number 0.5 does not fit i64 [2]", || n.clamp(0.5, None));
    refuses("masked_fill: the number inf does not fit", || n.masked_fill(&n.eq(0), super::INF));
    refuses("clamp: a bound is NaN", || Tensor::zeros([1]).clamp(None, f64::NAN));
}

#[test]
fn constructors_and_readers() {
    refuses("from_vec: shape [2] needs 2 values, not 1", || Tensor::from_vec(vec![1i64], [2]));
    refuses("randint: the range 0..0 is empty", || Tensor::randint(0, [2]));
    refuses("item: shape [2] is not a single value", || Tensor::zeros([2]).item::<f32>());
    refuses("size: shape [2] has no axis 1", || Tensor::zeros([2]).size(1));
    refuses("set_threads: needs at least 1 thread", || gradwright::set_threads(0));
}
