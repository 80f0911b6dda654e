//! `&mut`, containers, and other ways in which tensors move unseen.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::mem;

use gradwright::prelude::*;

use crate::check;

#[derive(Default)]
struct Cache {
    keys: Vec<Tensor>,
    total: Option<Tensor>,
}

#[graph]
impl Cache {
    fn append(&mut self, key: &Tensor) -> Tensor {
        self.keys.insert(0, key.tanh());
        self.total = Some(self.total.take().map_or(key.sin(), |total| total * key));
        cat(&self.keys, 0)
    }

    fn push(&mut self, key: Tensor) {
        self.keys.push(key * 2.0);
    }

    fn len(&self) -> usize {
        self.keys.len()
    }

    fn iter(&self) -> impl Iterator<Item = &Tensor> {
        self.keys.iter().rev()
    }

    fn turn(&mut self) {
        self.keys.reverse();
    }

    fn newest(&mut self) -> &mut Tensor {
        &mut self.keys[0]
    }

    fn into_sum(self) -> Tensor {
        self.keys.into_iter().sum::<Tensor>() * self.total.unwrap()
    }
}

#[graph]
fn attend(x: &Tensor, cache: Option<&mut Cache>) -> Tensor {
    match cache {
        Some(cache) => cache.append(x).sum(0) * x,
        None => x.clone(),
    }
}

#[graph]
fn advance(state: &mut Tensor, by: &Tensor) {
    *state = state.tanh() * by;
    *state += by;
}

#[test]
fn a_cache_with_mutable_methods() {
    check!(|a, b, c| {
        let mut cache = Cache::default();
        let first = cache.append(&a.sin());
        cache.push(b.exp());
        cache.append(c);
        cache.turn();
        *cache.newest() *= a.cos();
        let weighted = cache.iter().enumerate().map(|(i, key)| key * i).sum::<Tensor>();
        first * &cache.keys[1] * cache.len() + weighted + cache.into_sum()
    });
    check!(|a, b, c| {
        let mut cache = Cache { keys: vec![a.exp(), b.exp()], total: None };
        let mut h = c.sin();
        for _ in 0..2 {
            h = attend(&h, Some(&mut cache)).tanh() + attend(&cache.keys[1], None);
        }
        h
    });
}

#[test]
fn mutable_references() {
    check!(|a, b, _| {
        let mut h = a.sin();
        let before = h.exp();
        advance(&mut h, b);
        let lent = &mut h;
        advance(lent, &before);
        let between = lent.cos();
        advance(lent, a);
        h * between
    });
    check!(|a, b, _| {
        let (mut x, mut y) = (a.sin(), b.exp());
        mem::swap(&mut x, &mut y);
        let old = mem::replace(&mut x, a.cos());
        let mut all = vec![old, x];
        let taken = mem::take(&mut all);
        &taken[0] / taken[1].exp() + y
    });
    check!(|a, b, _| {
        let mut state = Some(a.sin());
        if let Some(ref mut h) = state {
            *h = &*h * b;
        }
        if let Some(h) = state.as_mut() {
            *h += a.exp();
        }
        *state.get_or_insert_with(|| b.exp()) *= a;
        state.take().unwrap()
    });
}

#[test]
fn methods_of_vectors_slices_and_arrays() {
    check!(|a, b, c| {
        let mut all = vec![a.sin(), b.exp(), c.tanh(), a.cos()];
        all.swap(0, 2);
        all.rotate_left(1);
        all[1..].reverse();
        let gone = all.remove(1);
        all.insert(0, gone.exp());
        let tail = all.split_off(2);
        all.extend(tail.into_iter().rev());
        all.truncate(3);
        &all[0] + &all[1] * 2.0 + all.swap_remove(2) * 3.0 + gone
    });
    check!(|a, b, c| {
        let mut all = [a.sin(), b.exp(), c.tanh()];
        for (x, by) in all.iter_mut().zip([c, a, b]) {
            *x = &*x * by;
        }
        for x in &mut all {
            *x += a;
        }
        all.iter_mut().skip(1).for_each(|x| *x = x.tanh());
        *all.last_mut().unwrap() *= b;
        let (range, (last, rest)) = (1..2, all.split_last().unwrap());
        last * &rest[0] + &all[range][0]
    });
    check!(|a, b, c| {
        let all = [vec![a.sin(), b.exp()], vec![c.tanh()]].concat();
        let [.., last] = &all[..] else { unreachable!() };
        let ((Some(either), _) | (None, either)) = (all.get(7), &all[1]);
        last * either + all.chunks(2).map(|chunk| chunk[0].exp()).sum::<Tensor>()
    });
}

#[test]
fn maps_queues_and_cells() {
    check!(|a, b, c| {
        let mut seen = HashMap::new();
        seen.insert("x", a.sin());
        seen.insert("y", b.exp());
        *seen.entry("x").or_insert_with(|| c.cos()) += c.tanh();
        *seen.get_mut("y").unwrap() *= a;
        &seen["x"] * seen.get("y").unwrap() + seen.remove("x").unwrap()
    });
    check!(|a, b, c| {
        let ordered: BTreeMap<usize, Tensor> =
            [(2, a), (0, b), (1, c)].into_iter().map(|(key, x)| (key, x.sin())).collect();
        let mut total = ordered[&2].exp();
        for (key, value) in &ordered {
            total = total * value + *key;
        }
        total + ordered.values().sum::<Tensor>()
    });
    check!(|a, b, c| {
        let mut window = VecDeque::from([a.sin()]);
        for x in [b, c, a] {
            window.push_back((&window[0] * x).tanh());
            if window.len() > 2 {
                window.pop_front();
            }
        }
        window.push_front(b.exp());
        &window[0] * &window[2] + window.back().unwrap()
    });
    check!(|a, b, _| {
        let log = RefCell::new(Vec::new());
        log.borrow_mut().push(a.sin());
        let first = log.borrow()[0].exp();
        log.borrow_mut().insert(0, first * b);
        let all = log.into_inner();
        &all[0] * &all[1]
    });
    check!(|a, b, _| {
        let mut grid = vec![Vec::new(); 2];
        for i in 0..4 {
            grid[i % 2].push(a.sin() * i + b);
        }
        grid.swap(0, 1);
        grid[0].reverse();
        &grid[0][0] * &grid[1][1] + grid.iter().flatten().sum::<Tensor>()
    });
}

fn larger<'a>(a: &'a Tensor, b: &'a Tensor) -> &'a Tensor {
    if a.numel() > b.numel() { a } else { b }
}

struct Two {
    first: Tensor,
    second: Tensor,
}

impl Two {
    fn exchange(&mut self) {
        mem::swap(&mut self.first, &mut self.second);
    }
}

#[test]
fn plain_code_that_only_moves_tensors() {
    check!(|a, b, _| larger(&a.tanh(), &b.tanh()).exp());
    check!(|a, b, _| {
        let mut two = Two { first: a.tanh(), second: b.tanh() };
        two.exchange();
        two.first * 2.0 + two.second
    });
    check!(|a, _, _| {
        let mut by_name = HashMap::new();
        by_name.extend([("h", a.tanh())]);
        by_name["h"].exp()
    });
    check!(|a, b, _| {
        let parts = [a.sin(), b.exp()];
        let mut all = [parts.iter()];
        all[0].next();
        all[0].next().unwrap().tanh()
    });
    let cell = RefCell::new(Tensor::zeros([3]));
    check!(|a, _, _| {
        *cell.borrow_mut() = a.tanh();
        let h = cell.borrow().clone();
        h.exp()
    });
}

#[derive(Default)]
struct Context {
    losses: std::cell::RefCell<Vec<Tensor>>,
}

#[graph]
fn noting(x: &Tensor, context: &Context) -> Tensor {
    context.losses.borrow_mut().push(x.pow(2));
    x.tanh()
}

#[test]
fn a_cell_in_a_struct_that_starts_empty() {
    check!(|a, b, _| {
        let context = Context::default();
        let y = noting(&(noting(a, &context) * b), &context);
        y + context.losses.into_inner().into_iter().sum::<Tensor>()
    });
}
