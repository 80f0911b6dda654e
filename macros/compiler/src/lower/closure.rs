//! Closures. One keeps its type, so any adaptor can call it, and each call in a pass records itself.

use proc_macro2::Span;
use quote::quote;
use syn::spanned::Spanned;
use syn::{Block, Expr, ExprClosure, Pat, ReturnType, Stmt};

use super::plain_body::Written;
use super::{Binding, Lowered, Lowerer, names};
use crate::emit::frame::recording;
use crate::ir::{Flow, Key, Place, Site, Step, Var, flatten};
use crate::{allow_lints, hidden, runtime, text};

/// A variable that a closure's body names, as the function and as the closure know it.
struct Shared {
    outer: Var,
    inner: Var,
}

impl Lowerer {
    /// With `is_typed`, Rust knows the types of its parameters before it reads the body.
    pub(super) fn closure(&mut self, expr: &mut Expr, is_typed: bool) -> Flow {
        let site = Site { text: text::of(expr), span: expr.span() };
        let (reads_variables, written) = (self.mentions_active(expr), Written::of(expr));
        let Expr::Closure(closure) = expr else { return Flow::None };
        let Some((lowered, shared)) = self.closure_body(closure, is_typed) else {
            // It may hold any Rust. If it computes with tensors, their tags tell.
            self.plain_closures += usize::from(reads_variables);
            self.escape_all_in(expr);
            return if reads_variables { self.by_name(Flow::None, "closure") } else { Flow::None };
        };
        let (program, steps) = (&lowered.program, flatten(&lowered.program.steps));
        let mut reads = Vec::new();
        for Shared { outer, inner } in shared {
            let writes = |step: &&Step| {
                step.target().is_some_and(|to| to.var == inner)
                    || matches!(step, Step::Call { changes, .. } if *changes == Some(inner))
            };
            if program.escaped.contains(&inner) || steps.iter().any(writes) {
                self.program.escaped.insert(outer);
            }
            let places = steps.iter().flat_map(|step| step.sources()).flat_map(Flow::places);
            reads.extend(places.filter(|place| place.var == inner).map(|place| {
                let field = place
                    .path
                    .first()
                    .filter(|key| matches!(key, Key::Field(_) | Key::Position(_)));
                Flow::Place(Place { var: outer, path: field.cloned().into_iter().collect() })
            }));
        }
        self.program.calls_self |= program.calls_self;
        for field in &program.fields {
            if self.program.fields.iter().all(|(known, _)| *known != field.0) {
                self.program.fields.push(field.clone());
            }
        }
        self.replacements.extend(&lowered.replacements);
        if steps.is_empty() {
            return Flow::None;
        }
        if program.computes() {
            record_each_call(closure, lowered, &site);
            self.replacements.add(written, expr);
        }
        let var = self.variable("closure", false);
        self.program.escaped.insert(var);
        self.step(Step::Closure { site, reads: Flow::sequence(reads), to: var.into() });
        var.into()
    }

    fn closure_body(
        &mut self,
        closure: &ExprClosure,
        is_typed: bool,
    ) -> Option<(Lowered, Vec<Shared>)> {
        if closure.asyncness.is_some() {
            return None;
        }
        let (mut inner, mut shared) = (Self::new(self.hints.clone()), Vec::new());
        let is_named = |binding: &&Binding| {
            text::mentions(&closure.body, &|word| word.trim_start_matches("r#") == binding.name)
        };
        for (bindings, is_local) in [(&self.captured, false), (&self.scope, true)] {
            for binding in bindings.iter().filter(is_named) {
                let var = binding.var.map(|outer| {
                    let var = inner.variable(&binding.name, false);
                    shared.push(Shared { outer, inner: var });
                    if self.program.escaped.contains(&outer) {
                        inner.program.escaped.insert(var);
                    }
                    if self.program.receiver == Some(outer) {
                        inner.program.receiver = Some(var);
                    }
                    var
                });
                let own = Binding { var, ..binding.clone() };
                if is_local { inner.scope.push(own) } else { inner.captured.push(own) }
            }
        }
        for pattern in &closure.inputs {
            if is_typed || matches!(pattern, Pat::Type(_)) {
                // The caller may lend it.
                let argument = inner.by_name(Flow::None, "argument");
                inner.bind(pattern, &argument, false);
            } else {
                inner.bind_numbers(pattern);
            }
        }
        let stmts = vec![Stmt::Expr((*closure.body).clone(), None)];
        Some((inner.body(Block { brace_token: Default::default(), stmts }).ok()?, shared))
    }
}

/// Whether the type of `expr` may name a closure in it, and so would differ for a second copy.
fn may_hold_closure(expr: &Expr) -> bool {
    match expr {
        Expr::Closure(_) => true,
        Expr::Paren(inner) => may_hold_closure(&inner.expr),
        Expr::Block(inner) => {
            matches!(inner.block.stmts.last(), Some(Stmt::Expr(last, None)) if may_hold_closure(last))
        }
        Expr::Tuple(tuple) => tuple.elems.iter().any(may_hold_closure),
        Expr::Call(call) => call.args.iter().any(may_hold_closure),
        Expr::MethodCall(call) if names::is_among(names::ITERATORS, &call.method.to_string()) => {
            may_hold_closure(&call.receiver) || call.args.iter().any(may_hold_closure)
        }
        _ => false,
    }
}

/// Gives the closure a body that runs as a twin inside a pass, and as it was written outside one.
fn record_each_call(closure: &mut ExprClosure, mut lowered: Lowered, site: &Site) {
    let (runtime, lints) = (runtime(Span::call_site()), allow_lints());
    let (tie, region, body) = (hidden("tie"), hidden("region"), &lowered.body);
    lowered.body = quote!(#tie.same(#body));
    let bodies = if may_hold_closure(&closure.body) {
        lowered.body = text::renamed(lowered.body, "is_plain", "is_plain_now");
        let (recorded, written) =
            (recording(&lowered, site, &quote!(), &quote!("")), &closure.body);
        // The text is for listings.
        quote!(let _ = ::core::stringify!(#written); #lints {
            let #region = #runtime::is_recording().then(#runtime::Region::open);
            match (#region, #recorded) {
                (Some(#region), recorded) => #region.close(0, recorded),
                (None, (output, _)) => output,
            }
        })
    } else {
        let recorded = recording(&lowered, site, &quote!(), &quote!(""));
        let plain = lowered.replacements.applied_to(&closure.body);
        quote!(#[allow(unused_braces, unused_parens, clippy::unit_arg)] if !#runtime::is_recording() {
            #tie.same(#plain)
        } else {
            #lints {
                let #region = #runtime::Region::open();
                #region.close(0, #recorded)
            }
        })
    };
    let output = match &closure.output {
        ReturnType::Type(_, output) => quote!(#output),
        ReturnType::Default => quote!(_),
    };
    *closure.body = Expr::Verbatim(quote!({ let #tie = #runtime::Tie::<#output>::NEW; #bodies }));
}
