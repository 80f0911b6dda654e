//! Branches, loops and early exits.

use gradwright::prelude::*;

use crate::check;

#[graph]
fn branches(a: &Tensor, b: &Tensor, kind: usize) -> Tensor {
    let h = if kind == 0 {
        a * b
    } else if kind == 1 {
        a.tanh()
    } else {
        b.clone()
    };
    match kind {
        0 => h.tanh(),
        n if n % 2 == 1 => &h * a,
        _ => h,
    }
}

#[test]
fn if_and_match() {
    for kind in 0..4 {
        check!(|a, b, _| branches(a, b, kind));
    }
}

#[graph]
fn early_return(a: &Tensor, b: &Tensor, stop: usize) -> Tensor {
    let mut h = a * b;
    if stop == 0 {
        return h;
    }
    for i in 1..4 {
        h = h.tanh() + a;
        if i == stop {
            return &h * b;
        }
    }
    h.tanh()
}

#[test]
fn guard_style_return() {
    for stop in 0..5 {
        check!(|a, b, _| early_return(a, b, stop));
    }
}

#[graph]
fn nested_loops(a: &Tensor, b: &Tensor) -> Tensor {
    let mut h = a.clone();
    'outer: for i in 0..4 {
        for j in 0..3 {
            if j == i {
                continue;
            }
            h = (h * b).tanh();
            if i == 1 {
                continue 'outer;
            }
            if i + j == 4 {
                break 'outer;
            }
            h += a;
        }
        h *= 1.5;
    }
    h
}

#[test]
fn labelled_break_and_continue() {
    check!(|a, b, _| nested_loops(a, b));
}

#[graph]
fn while_and_loop(a: &Tensor, b: &Tensor) -> Tensor {
    let mut h = a * a + 1.0;
    while h.sum(..).item::<f64>() < 40.0 {
        h = &h * 2.0 + b.tanh();
    }
    let mut trips = 0;
    while trips < 2 {
        h = h * 0.1 + b;
        trips += 1;
    }
    loop {
        trips += 1;
        h = h.tanh() * a;
        if trips == 4 {
            break &h + b;
        }
    }
}

#[test]
fn while_on_data_and_loop_with_a_value() {
    check!(|a, b, _| while_and_loop(a, b));
}

#[graph]
fn adapters(a: &Tensor, b: &Tensor) -> Tensor {
    let (left, right) = (a.tanh().split(1, 0), (a * b).split(1, 0));
    let mut h = b.clone();
    for (i, (x, y)) in left.iter().rev().zip(&right).enumerate() {
        h = (h * x).tanh() + y * (i + 1);
    }
    for x in left.iter().skip(1).take(1) {
        h *= x;
    }
    for y in right.into_iter().step_by(2) {
        h = h.tanh() * y;
    }
    h
}

#[test]
fn rev_zip_enumerate_skip_take_and_step_by() {
    check!(|a, b, _| adapters(a, b));
}

#[graph]
fn stack_drained(a: &Tensor, b: &Tensor) -> Tensor {
    let mut skips = Vec::new();
    let mut h = a.clone();
    for _ in 0..3 {
        h = (h * b).tanh();
        skips.push(h.clone());
    }
    while let Some(skip) = skips.pop() {
        h = h.tanh() + skip * a;
    }
    h
}

#[test]
fn while_let() {
    check!(|a, b, _| stack_drained(a, b));
}

#[graph]
fn chains(a: &Tensor, first: Option<Tensor>, second: Option<Tensor>) -> Tensor {
    let Some(x) = first else {
        return a.tanh();
    };
    if x.numel() == 3
        && let Some(y) = &second
        && (y * a).sum(..).item::<f64>().is_finite()
    {
        x * y
    } else {
        x * a
    }
}

#[test]
fn let_else_and_let_chains() {
    check!(|a, b, c| chains(a, None, None)
        + chains(a, Some(b.tanh()), None)
        + chains(a, Some(b.tanh()), Some(c * a)));
}

#[graph]
fn short_circuit(a: &Tensor, skip: bool) -> Tensor {
    let mut h = a.tanh();
    let changed = skip || {
        h = &h * a;
        true
    };
    assert!(changed);
    h
}

#[test]
fn the_right_side_of_or_may_not_run() {
    check!(|a, b, _| short_circuit(a, true) + short_circuit(b, false));
}
