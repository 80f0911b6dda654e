//! Macro calls inside graph code.

use proc_macro2::Span;
use quote::{ToTokens, quote};
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{Expr, ExprCall, Macro, Token};

use super::dispatch::{Extent, Hoisted, slot_expr};
use super::plain_body::Written;
use super::{Lowerer, names};
use crate::derivative::Derivative;
use crate::ir::{Flow, Site};
use crate::text;

impl Lowerer {
    pub(super) fn macro_expression(&mut self, expr: &mut Expr) -> Flow {
        self.call_variables_as_values(expr);
        let Expr::Macro(syn::ExprMacro { mac: call, .. }) = expr else { return Flow::None };
        let name = call.path.segments.last().map(|last| last.ident.to_string()).unwrap_or_default();
        let span = call.path.span();
        let lowered = match Derivative::parse(&name, call.tokens.clone(), span) {
            Some(parsed) => parsed.and_then(|parsed| self.derivative(&name, parsed, span, expr)),
            None => self.macro_call(&name, call),
        };
        lowered.unwrap_or_else(|error| {
            self.errors.push(error);
            Flow::None
        })
    }

    /// In a `grad!`, writes `f(x)` as `(f)(x)` where `f` is a variable, which that macro cannot know.
    fn call_variables_as_values(&mut self, expr: &mut Expr) {
        struct Calls<'a>(&'a Lowerer, bool);
        impl VisitMut for Calls<'_> {
            fn visit_expr_call_mut(&mut self, call: &mut ExprCall) {
                if matches!(&*call.func, Expr::Path(path) if self.0.is_variable(path)) {
                    let function = &call.func;
                    *call.func = Expr::Verbatim(quote!((#function)));
                    self.1 = true;
                }
                visit_mut::visit_expr_call_mut(self, call);
            }

            fn visit_macro_mut(&mut self, call: &mut Macro) {
                let name = call.path.segments.last().map(|last| last.ident.to_string());
                if name.is_some_and(|name| names::is_among("grad jvp vjp", &name))
                    && let Ok(mut all) =
                        call.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated)
                {
                    all.iter_mut().for_each(|part| self.visit_expr_mut(part));
                    call.tokens = all.into_token_stream();
                }
            }
        }
        let (mut calls, mut new) = (Calls(self, false), expr.clone());
        calls.visit_expr_mut(&mut new);
        if calls.1 {
            self.replacements.add(Written::of(expr), &new);
            *expr = new;
        }
    }

    /// Its gradients go by name. What it reads is still listed, for `#[graph(check)]`.
    fn derivative(
        &mut self,
        name: &str,
        mut parsed: Derivative,
        span: Span,
        expr: &mut Expr,
    ) -> syn::Result<Flow> {
        let mut flows = self.operands(&mut parsed.operands);
        let read = self
            .scope
            .iter()
            .filter(|binding| text::mentions(&parsed.function.body, &|word| word == binding.name));
        flows.extend(read.filter_map(|binding| binding.var).map(Flow::from));
        let slot = self.slot(name, name, Site { text: text::of(expr), span }, false);
        let mut hoisted = Hoisted::default();
        self.hoist_arguments(parsed.operands.iter_mut().collect(), &mut hoisted);
        let (call, frame) = (parsed.call(&quote!(recorded_derivative), span)?, slot_expr(slot));
        *expr = Extent::of(expr).cover(&hoisted.around(quote!(#frame.save(#call))));
        Ok(self.called(slot, flows))
    }

    fn macro_call(&mut self, name: &str, call: &mut Macro) -> syn::Result<Flow> {
        match name {
            name if names::INERT_MACROS.contains(&name) => Ok(Flow::None),
            "vec" => self.vec(call),
            "dbg" => call.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated).map(
                |mut all| {
                    let mut flows = self.operands(&mut all);
                    call.tokens = all.into_token_stream();
                    if flows.len() == 1 { flows.remove(0) } else { Flow::sequence(flows) }
                },
            ),
            "forward" | "explain" => Err(syn::Error::new(
                call.path.span(),
                format!("`{name}!` cannot be used inside graph code: write the expression alone"),
            )),
            _ => Err(syn::Error::new(
                call.path.span(),
                format!(
                    "the backward cannot see inside `{name}!`: write out what it expands to, move \
                     it to a plain helper, or wrap it in `no_grad!(…)`"
                ),
            )),
        }
    }

    fn vec(&mut self, call: &mut Macro) -> syn::Result<Flow> {
        let contents = &call.tokens;
        let mut array: Expr = syn::parse2(quote!([#contents]))?;
        let flow = match &mut array {
            Expr::Repeat(repeat) => {
                let flow = self.repeat(&mut repeat.expr);
                self.expr(&mut repeat.len);
                let (item, length) = (&repeat.expr, &repeat.len);
                call.tokens = quote!(#item; #length);
                flow
            }
            Expr::Array(items) => {
                let flows = self.operands(&mut items.elems);
                call.tokens = items.elems.to_token_stream();
                Flow::sequence(flows)
            }
            _ => Flow::None,
        };
        Ok(flow)
    }
}
