//! Bindings, operators and containers.

use gradwright::prelude::*;

use crate::check;

#[graph]
fn shadowing(a: &Tensor, b: &Tensor) -> Tensor {
    let h = a * b;
    let h = h.tanh() + &h;
    let _unused = &h * 3.0;
    let outer = {
        let h = &h * a;
        h.tanh()
    };
    outer * h
}

#[test]
fn shadowed_reused_and_unused_values() {
    check!(|a, b, _| shadowing(a, b));
}

#[graph]
fn assignment(a: &Tensor, b: &Tensor) -> Tensor {
    let mut h = a.clone();
    h = h.tanh();
    h += b;
    h *= &h.tanh();
    h -= 0.5;
    h /= b * b + 1.0;
    let later;
    {
        later = -&h;
    }
    later
}

#[test]
fn assignment_and_compound_assignment() {
    check!(|a, b, _| assignment(a, b));
}

#[test]
fn operators_with_numbers_and_parameters() {
    let (scale, count) = (0.5f32, 3usize);
    check!(|a, b, c| (1.0 - a) * scale + 2.0 / (b * b + 1.0) - c / count + -a * (count * 2 + 1));
}

#[graph]
fn swap(a: &Tensor, b: &Tensor) -> Tensor {
    let (mut x, mut y) = (a.tanh(), a * b);
    (x, y) = (y, x);
    let [first, _, (third, ..)] = [(x.clone(), 1), (y.clone(), 2), (&x * &y, 3)];
    first.0 * 2.0 + y * third
}

#[test]
fn destructuring() {
    check!(|a, b, _| swap(a, b));
}

#[graph]
fn overwritten_operand(a: &Tensor) -> Tensor {
    let mut h = a.tanh();
    let pair = (h.clone(), {
        h = &h * &h;
        h.clone()
    });
    pair.0 * 3.0 + pair.1
}

#[test]
fn an_operand_keeps_its_value_when_a_later_one_assigns() {
    check!(|a, _, _| overwritten_operand(a));
}

#[derive(Clone)]
struct State {
    h: Tensor,
    c: Tensor,
    steps: usize,
}

struct Pair(Tensor, Box<Tensor>);

#[graph]
impl State {
    fn advance(&self, x: &Tensor) -> State {
        State { h: (&self.c * x).tanh(), steps: self.steps + 1, ..self.clone() }
    }
}

#[graph]
fn structs(a: &Tensor, b: &Tensor) -> Tensor {
    let mut state = State { h: a.tanh(), c: a * b, steps: 0 }.advance(b);
    state.c = &state.c + &state.h;
    let State { h, c, steps } = state.advance(a);
    let Pair(left, right) = Pair(h, Box::new(c));
    left * &*right * steps
}

#[test]
fn user_structs_need_no_derive() {
    check!(|a, b, _| structs(a, b));
}

#[graph]
fn vectors(a: &Tensor, b: &Tensor, at: usize) -> Tensor {
    let mut parts = vec![a * b, a.tanh()];
    parts.push(parts.last().unwrap() * b);
    parts.extend(vec![b.tanh(); 2]);
    parts[at] = &parts[at + 1] * &parts[0];
    parts[at + 1] *= a;
    let popped = parts.pop().unwrap();
    parts.push(a * 2.0);
    cat(&parts[1..], 0).sum(..) * popped * parts.first().unwrap()
}

#[test]
fn vec_push_pop_and_indexing() {
    check!(|a, b, _| vectors(a, b, 1));
}

#[graph]
fn slice_patterns(a: &Tensor, b: &Tensor) -> Tensor {
    let pieces = (a * b).split(1, 0);
    let [first, rest @ ..] = &pieces[..] else { unreachable!() };
    let mut items = rest.iter();
    let second = items.next().unwrap();
    first * 2.0 + second.tanh() * items.next().unwrap()
}

#[test]
fn slice_patterns_and_next() {
    check!(|a, b, _| slice_patterns(a, b));
}

#[graph]
fn options(a: &Tensor, extra: Option<&Tensor>) -> Tensor {
    let mut kept = None;
    if let Some(extra) = extra {
        kept = Some(extra * a);
    }
    match kept.take() {
        Some(h) => h.tanh(),
        None => a.tanh(),
    }
}

#[test]
fn options_are_transparent() {
    check!(|a, b, _| options(a, Some(&b.tanh())) + options(b, None));
}

#[graph]
fn mapped(a: &Tensor, b: &Tensor) -> Tensor {
    let squares: Vec<Tensor> = a.tanh().split(1, 0).iter().map(|piece| piece * b).collect();
    cat(&squares, 0)
}

#[test]
fn a_collected_map_is_a_loop() {
    check!(|a, b, _| mapped(a, b));
}

#[test]
fn standard_macros_pass_through() {
    check!(|a, b, _| {
        assert_eq!(a.shape(), b.shape(), "sizes {:?}", a.shape());
        println!("{}", a.sum(..).item::<f64>());
        a * b * no_grad!(Tensor::ones([3]).to_dtype(DType::F64))
    });
}

#[graph]
fn powers(a: &Tensor) -> Vec<Tensor> {
    (1..4).map(|power| a.pow(power)).collect()
}

#[graph]
fn sums(a: &Tensor, b: &Tensor) -> Tensor {
    let terms = [a * b, a.tanh(), b.mean(..)];
    let weighted: Tensor = terms.iter().zip([0.5, 2.0, -1.0]).map(|(term, w)| term * w).sum();
    let of_temporary = powers(b).iter().rev().skip(1).sum::<Tensor>();
    let none: Tensor = terms.iter().skip(3).sum();
    let sizes: usize = terms.iter().map(|term| term.numel()).sum();
    let count = a.gt(-100).to_vec::<f64>().iter().sum::<f64>();
    let rest = terms.into_iter().skip(1);
    weighted * of_temporary / sizes + rest.sum::<Tensor>() * count + none.item::<f64>()
}

#[test]
fn an_iterators_sum_of_tensors_or_of_numbers() {
    check!(|a, b, _| sums(a, b));
    check!(|a, b, c| [a, b, c].into_iter().sum::<Tensor>().tanh());
}

#[test]
fn a_mapped_closure_keeps_its_types_and_its_names() {
    check!(|a, _, _| a * [1, 2].into_iter().map(|i: u8| !i as f64).sum::<f64>());
    check!(|a, _, _| a * (0..2).map(|_| -> u8 { !1 }).collect::<Vec<_>>()[0] as f64);
    check!(|a, b, _| [a, b].iter().map(|item: &&Param| -> Tensor { item.tanh() }).sum::<Tensor>());
    check!(|a, b, _| [a, b].into_iter().map(|mapped| mapped * 2.0).sum::<Tensor>());
    check!(|a, _, _| {
        let mut factor = 1.0;
        let total: f64 = (0..2)
            .map(move |_| {
                factor *= 0.5;
                factor
            })
            .sum();
        a * total * factor
    });
}
