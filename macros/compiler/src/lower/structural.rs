//! Standard methods that move values without computing, known by name.

use quote::quote;
use syn::{Expr, ExprMethodCall};

use super::assign::root_variable;
use super::dispatch::Hoisted;
use super::expr::noted;
use super::{Lowerer, names};
use crate::ir::{Flow, Key, Shuffle, Site, Step};
use crate::{hidden, runtime};

impl Lowerer {
    /// Lowers the call if its name has a fixed meaning.
    pub(super) fn structural_method(&mut self, expr: &mut Expr) -> Option<Flow> {
        let Expr::MethodCall(call) = expr else { return None };
        if let Some(as_loop) = self.collected_map(call).or_else(|| self.collected_sum(call)) {
            *expr = as_loop;
            return Some(self.expr(expr));
        }
        let name = call.method.to_string();
        let on_variable = root_variable(&call.receiver).is_some();
        let on_self = matches!(&*call.receiver, Expr::Path(path) if path.path.is_ident("self"));
        let on_iterator = self.is_iterator(&call.receiver);
        Some(match (&*name, call.args.len()) {
            (name, _) if names::QUERIES.contains(&name) => {
                self.discard(std::iter::once(&mut *call.receiver).chain(&mut call.args))
            }
            ("collect", 0) if self.hints.has_unordered => {
                let items = self.receiver_flow(call);
                if items.is_some() { self.by_name(items, "collected") } else { items }
            }
            (name, _) if names::TRANSPARENT.contains(&name) => self.receiver_flow(call),
            ("to_vec", 0) if call.turbofish.is_none() => self.receiver_flow(call),
            ("take", 1) if on_iterator => self.receiver_flow(call),
            ("skip" | "step_by", 1) if on_iterator => self.skipping(call, name == "skip"),
            ("unwrap_or", 1) => self.with_default(call),
            ("rev", 0) => self.reversal(call),
            ("enumerate", 0) => {
                let items = self.expr(&mut call.receiver);
                self.zipped([Flow::None, items])
            }
            ("zip", 1) => {
                let sides = self.operands([&mut *call.receiver, &mut call.args[0]]);
                self.zipped(sides.try_into().ok()?)
            }
            ("next", 0) if on_iterator && !on_variable => {
                self.expr(&mut call.receiver).part(Key::Position(0))
            }
            ("pop", 0) | ("push" | "extend", 1) if on_variable && !on_self => {
                self.mutation(expr, &name)?
            }
            ("set", 1) if self.is_mutable_local(&call.receiver) => self.replacement(call),
            _ => return None,
        })
    }

    fn is_mutable_local(&self, place: &Expr) -> bool {
        root_variable(place).and_then(|name| self.lookup(&name)).is_some_and(|b| b.mutable)
    }

    /// `place.set(value)` as an assignment, because a clone of a `Param` keeps what it is given.
    fn replacement(&mut self, call: &mut ExprMethodCall) -> Flow {
        let place = self.written_place(&mut call.receiver);
        let value = self.expr(&mut call.args[0]);
        if let Some(to) = place.filter(|_| value.is_some()) {
            self.step(Step::Move { from: value, to, shuffle: Shuffle::None });
        }
        Flow::None
    }

    pub(super) fn is_iterator(&self, expr: &Expr) -> bool {
        match expr {
            Expr::MethodCall(call) => names::is_among(names::ITERATORS, &call.method.to_string()),
            Expr::Paren(inner) => {
                matches!(*inner.expr, Expr::Range(_)) || self.is_iterator(&inner.expr)
            }
            Expr::Path(_) => {
                root_variable(expr).and_then(|name| self.lookup(&name)).is_some_and(|b| b.iterates)
            }
            _ => false,
        }
    }

    /// `unwrap_or`, as a branch on whether the receiver holds a value.
    fn with_default(&mut self, call: &mut ExprMethodCall) -> Flow {
        let site = Site { text: "unwrap_or".to_owned(), span: call.method.span() };
        let sides = self.operands([&mut *call.receiver, &mut call.args[0]]);
        if !sides.iter().any(Flow::is_some) {
            return Flow::None;
        }
        let (result, (taken, trail), value) =
            (self.variable("value", true), self.trail("was_empty"), hidden("value"));
        let receiver = &call.receiver;
        *call.receiver = Expr::Verbatim(quote!((match #receiver {
            #value => { #trail.push(1 - #value.iter().len()); #value }
        })));
        let arms = sides.into_iter().map(|from| {
            (site.clone(), self.in_region(|lowerer| lowerer.store(from, result.into())))
        });
        let arms = arms.collect();
        self.step(Step::Branch { site, taken, arms });
        result.into()
    }

    fn receiver_flow(&mut self, call: &mut ExprMethodCall) -> Flow {
        self.operands(std::iter::once(&mut *call.receiver).chain(&mut call.args)).remove(0)
    }

    fn skipping(&mut self, call: &mut ExprMethodCall, is_skip: bool) -> Flow {
        let items = self.receiver_flow(call);
        if !items.is_some() {
            return items;
        }
        let (id, trail) = self.trail(if is_skip { "skipped" } else { "step" });
        call.args[0] = noted(&trail, &call.args[0]);
        self.pin(items, "items", if is_skip { Shuffle::Skipped(id) } else { Shuffle::Stepped(id) })
    }

    fn reversal(&mut self, call: &mut ExprMethodCall) -> Flow {
        let items = self.expr(&mut call.receiver);
        if !items.is_some() {
            return items;
        }
        let ((id, trail), receiver, value) =
            (self.trail("length"), &call.receiver, hidden("items"));
        *call.receiver =
            Expr::Verbatim(quote!((match #receiver { #value => #trail.measure(#value) })));
        self.pin(items, "reversed", Shuffle::Reversed(id))
    }

    pub(super) fn zipped(&mut self, sides: [Flow; 2]) -> Flow {
        if !sides.iter().any(Flow::is_some) {
            return Flow::None;
        }
        let pairs = self.variable("pairs", true);
        self.step(Step::Zip { sides, to: pairs.into() });
        pairs.into()
    }

    /// `push`, `extend` or `pop` on a variable. For any type but a `Vec`, all gradients go by name.
    fn mutation(&mut self, expr: &mut Expr, method: &str) -> Option<Flow> {
        let Expr::MethodCall(call) = expr else { return None };
        let added = self.operands(&mut call.args).pop();
        if added == Some(Flow::None) {
            return Some(self.discard([&mut *call.receiver]));
        }
        let Some(place) = self.written_place(&mut call.receiver) else { return Some(Flow::None) };
        let mut hoisted = Hoisted::default();
        self.hoist_place(&mut call.receiver, &mut hoisted);
        for argument in
            call.args.iter_mut().filter(|argument| !matches!(argument, Expr::Closure(_)))
        {
            self.hoist(argument, &mut hoisted);
        }
        let (receiver, result) = (&call.receiver, hidden("result"));
        let (id, trail) = self.trail("length");
        let runtime = runtime(call.method.span());
        let note_length = quote!(#trail.push(#runtime::Sequence(&#receiver).__length()););
        let (body, flow) = match (method, added) {
            // A user's own `push` may give a result.
            ("push", Some(item)) => {
                self.store(item, place.part(Key::Popped(id)));
                (quote!(#note_length #call), self.by_name(Flow::None, "pushed"))
            }
            (_, Some(items)) => {
                self.step(Step::Move { from: items, to: place, shuffle: Shuffle::Appended(id) });
                (quote!(#note_length #call), self.by_name(Flow::None, "extended"))
            }
            (_, None) => {
                let last = Flow::Place(place.part(Key::Popped(id)));
                let flow = self.pin(last, "popped", Shuffle::None);
                (quote!(let #result = #call; #note_length #result), flow)
            }
        };
        *expr = hoisted.around(body);
        Some(flow)
    }
}
