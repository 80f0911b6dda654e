//! Random graph programs that compile, end, and keep their values small.

use rand::rngs::ChaCha8Rng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

/// So few names that shadowing is common.
const NAMES: [&str; 4] = ["a", "b", "h", "x"];

/// The source of `Model::program_<seed>` and of a helper that it may call.
pub fn program(seed: u64, depth: usize) -> String {
    let mut generator = Generator {
        random: ChaCha8Rng::seed_from_u64(seed),
        scope: Scope::default(),
        helper: None,
        labels: 0,
    };
    let helper = generator.body(depth / 2);
    generator.helper = Some(format!("helper_{seed}"));
    let body = generator.body(depth);
    let option = ["", "", "#[graph(recompute)]", "#[graph(boxed)]"][(seed % 4) as usize];
    format!(
        "#[graph] impl Model {{
            {option} fn helper_{seed}(&self, x: &Tensor, n: usize) -> Tensor {{ {helper} }}
            fn program_{seed}(&self, x: &Tensor, n: usize) -> Tensor {{ {body} }}
        }}"
    )
}

#[derive(Clone, Default)]
struct Scope {
    /// Each tensor's name, and whether it may be assigned.
    tensors: Vec<(&'static str, bool)>,
    counters: Vec<String>,
    loops: Vec<String>,
}

struct Generator {
    random: ChaCha8Rng,
    scope: Scope,
    helper: Option<String>,
    labels: usize,
}

impl Generator {
    fn below(&mut self, count: usize) -> usize {
        self.random.random_range(0..count)
    }

    fn body(&mut self, depth: usize) -> String {
        self.scope =
            Scope { tensors: vec![("x", false)], counters: vec!["n".into()], loops: vec![] };
        let (h, item, c) = (self.simple(), self.simple(), self.simple());
        self.scope.tensors.push(("h", true));
        let (statements, result) =
            (self.statements(depth, 2 + depth), self.expression(depth.clamp(1, 2)));
        format!(
            "let mut items = vec![{item}];
             let mut state = State {{ h: x.clone(), c: {c} }};
             let (mut named, mut queue) = (BTreeMap::<usize, Tensor>::new(), VecDeque::from([x.tanh()]));
             let mut h = {h};
             {statements}
             ({result}) + &h * 0.5 + items.last().unwrap() * &state.h"
        )
    }

    fn variable(&mut self) -> &'static str {
        self.scope.tensors.choose(&mut self.random).expect("`x` is always in scope").0
    }

    fn counter(&mut self) -> String {
        let counter =
            self.scope.counters.choose(&mut self.random).expect("`n` is in scope").clone();
        format!("({counter} + {})", self.below(3))
    }

    fn condition(&mut self) -> String {
        match self.below(6) {
            0 => format!("{}.sum(..).item::<f64>() > 0.1234", self.variable()),
            1 => format!(
                "{} % 3 == 0 || {}.mean(..).item::<f64>() < -0.0567",
                self.counter(),
                self.variable()
            ),
            2 => format!("{} > 3", self.counter()),
            _ => format!("{} % {} == 0", self.counter(), 2 + self.below(2)),
        }
    }

    /// An expression that reads only variables and parameters.
    fn simple(&mut self) -> String {
        let x = self.variable();
        match self.below(5) {
            0 => format!("{x}.clone()"),
            1 => format!("self.tied.forward(&{x})"),
            2 => format!("{x}.clone() * &self.w"),
            3 => format!("{x}.transpose(0, 1)"),
            _ => format!("{x}.tanh()"),
        }
    }

    /// An owned tensor of shape `[2, 2]`.
    fn expression(&mut self, depth: usize) -> String {
        if depth == 0 {
            return match self.below(8) {
                0 => format!("items[{} % items.len()].clone()", self.counter()),
                1 => "state.c.clone()".to_owned(),
                _ => self.simple(),
            };
        }
        let (a, b) = (self.expression(depth - 1), self.expression(depth - 1));
        match self.below(20) {
            0 => format!("(({a}) + ({b})) * 0.6"),
            1 => format!("({a}).tanh() * ({b})"),
            2 => format!("0.3 - ({a}).tanh()"),
            3 => format!("({a}) / (2.0 + ({b}).tanh())"),
            4 => format!("self.layers[{} % 2].forward(&({a}))", self.counter()),
            5 => format!("(if {} {{ {a} }} else {{ {b} }})", self.condition()),
            6 => format!("cat(&[{a}, {b}], 0).narrow(0, 1, 2)"),
            7 => format!("({a}, {b}).{}", self.below(2)),
            8 if self.helper.is_some() => {
                format!(
                    "self.{}(&({a}), {}).tanh()",
                    self.helper.clone().unwrap_or_default(),
                    self.counter()
                )
            }
            9 => format!(
                "({a}) * (if {} {{ {} }} else {{ ({b}).tanh() }})",
                self.condition(),
                self.exit()
            ),
            10 => format!(
                "items.iter().fold({a}, |sum, item| (sum * item + {}).tanh())",
                self.simple()
            ),
            11 => format!(
                "Some({a}).filter(|_| {}).map_or_else(|| {}, |v| v.tanh())",
                self.condition(),
                self.simple()
            ),
            12 => format!("[{a}, {b}].iter().map(Tensor::tanh).reduce(|p, q| p * q).unwrap()"),
            13 => format!("twice(&({a}), |v| (v + {}).tanh())", self.simple()),
            14 => format!("second(&items, {}).unwrap_or({a})", self.counter()),
            15 => format!("{{ let at = {a}; {} }}", self.derivative("at", 2)),
            16 => format!("({a}) * !{}.gt(5.4321)", self.variable()),
            _ => a,
        }
    }

    /// A derivative at `point`, nested up to `depth` times.
    fn derivative(&mut self, point: &str, depth: usize) -> String {
        let inner = match depth > 1 && self.below(2) == 0 {
            true => self.derivative("v", depth - 1),
            false => self.simple(),
        };
        match self.below(3) {
            0 => format!("jvp!(|v| (v * {inner}).tanh(), &{point}, &({}))", self.simple()),
            1 => format!("vjp!(|v| (v * {inner}).tanh(), &{point}, &({}))", self.simple()),
            _ => format!("grad!(|v| (v * {inner}).tanh().sum(..), &{point})"),
        }
    }

    /// A statement that changes a variable by something other than an assignment.
    fn mutation(&mut self, value: &str) -> String {
        let (target, at, simple) = (self.target(), self.counter(), self.simple());
        let change = match self.below(10) {
            0 => format!("std::mem::swap(&mut {target}, &mut items[0]);"),
            1 => format!("let at = {at} % items.len(); items.swap(0, at);"),
            2 => "items.insert(0, new); items.truncate(4);".to_owned(),
            3 => "for item in items.iter_mut() { *item = (&*item * &new).tanh(); }".to_owned(),
            4 => format!("let moved = state.advance(&new); {target} = moved;"),
            5 => format!("mix(&mut {target}, &new);"),
            6 => format!(
                "let mut update = |by: &Tensor| {target} = (by * {simple}).tanh(); update(&new); update(&new);"
            ),
            7 => format!("named.insert({at} % 2, new); {target} = named[&({at} % 2)].clone();"),
            8 => format!("queue.push_front(new); {target} = queue.pop_back().unwrap();"),
            _ => "items.iter_mut().rev().for_each(|item| mix(item, &new));".to_owned(),
        };
        format!("{{ let new = {value}; {change} }}")
    }

    fn exit(&mut self) -> String {
        let label = self.scope.loops.choose(&mut self.random).cloned();
        match (label, self.below(6)) {
            (None, _) | (_, 0) => format!("return ({}) + &state.c", self.expression(0)),
            (Some(label), 1) => format!("break {label}"),
            (Some(label), 2) => format!("continue {label}"),
            (_, 3) => "break".to_owned(),
            _ => "continue".to_owned(),
        }
    }

    fn statements(&mut self, depth: usize, most: usize) -> String {
        (0..=self.below(most)).map(|_| self.statement(depth)).collect()
    }

    /// A block in which `enter` has added names.
    fn block(&mut self, depth: usize, enter: impl FnOnce(&mut Self)) -> String {
        let outer = self.scope.clone();
        enter(self);
        let statements = self.statements(depth - 1, 3);
        self.scope = outer;
        format!("{{ {statements} }}")
    }

    fn declare(&mut self, name: &'static str, mutable: bool) {
        self.scope.tensors.retain(|(known, _)| *known != name);
        self.scope.tensors.push((name, mutable));
    }

    fn target(&mut self) -> String {
        let mutable: Vec<_> = self.scope.tensors.iter().filter(|(_, mutable)| *mutable).collect();
        match (mutable.choose(&mut self.random).map(|(name, _)| *name), self.below(6)) {
            (None, _) | (_, 0) => "state.h".to_owned(),
            (_, 1) => "state.c".to_owned(),
            (Some(name), _) => name.to_owned(),
        }
    }

    fn statement(&mut self, depth: usize) -> String {
        let (name, value) = (NAMES[self.below(NAMES.len())], self.expression(1));
        if self.below(6) == 0 {
            return self.mutation(&value);
        }
        match self.below(if depth == 0 { 10 } else { 20 }) {
            0 | 1 => {
                self.declare(name, true);
                format!("let mut {name} = {value};")
            }
            2 | 3 => format!("{} = {value};", self.target()),
            4 => format!(
                "{{ let step = ({value}).tanh(); {} {}= step; }}",
                self.target(),
                ["+", "-", "*"][self.below(3)]
            ),
            5 => format!("let _unused = {value};"),
            6 => format!("{{ let item = {value}; if items.len() < 4 {{ items.push(item); }} }}"),
            7 => format!("{{ let at = {} % items.len(); items[at] = {value}; }}", self.counter()),
            8 => format!("({}, items[0]) = (items[0].clone(), {value});", self.target()),
            9 | 10 => format!("if {} {{ {}; }}", self.condition(), self.exit()),
            11 => format!(
                "if {} {} else {}",
                self.condition(),
                self.block(depth, |_| {}),
                self.block(depth, |_| {})
            ),
            12 => {
                let (on, first, second) =
                    (self.counter(), self.block(depth, |_| {}), self.block(depth, |_| {}));
                format!("match {on} % 3 {{ 0 => {first} 1 => {second} _ => {{}} }}")
            }
            13 => {
                let block = self.block(depth, |inner| inner.declare(name, false));
                format!("if items.len() > 1 && let Some({name}) = items.pop() {block}")
            }
            14 => {
                self.declare(name, false);
                format!("let State {{ c: {name}, .. }} = State {{ h: {value}, ..state.clone() }};")
            }
            _ => self.any_loop(depth, name),
        }
    }

    fn any_loop(&mut self, depth: usize, name: &'static str) -> String {
        self.labels += 1;
        let (label, i, kind) =
            (format!("'l{}", self.labels), format!("i{}", self.labels), self.below(5));
        let (trips, target) = (self.counter(), self.target());
        let body = self.block(depth, |inner| {
            inner.scope.loops.push(label.clone());
            inner.scope.counters.push(i.clone());
            if kind >= 3 {
                inner.declare(name, false);
            }
        });
        match kind {
            0 => format!("{label}: for {i} in 0..{trips} % 4 {body}"),
            1 => format!("let mut {i} = 0; {label}: while {i} < 2 {{ {i} += 1; {body} }}"),
            2 => format!(
                "{label}: for ({i}, layer) in self.layers.iter().enumerate() {{
                    {target} = layer.forward(&{target}).tanh(); {body}
                }}"
            ),
            3 => format!(
                "{label}: for ({i}, {name}) in items.clone().into_iter().rev().enumerate() {body}"
            ),
            _ => format!(
                "{label}: for ({name}, {i}) in items.clone().into_iter().skip(n % 2).zip(0..2usize) {body}"
            ),
        }
    }
}
