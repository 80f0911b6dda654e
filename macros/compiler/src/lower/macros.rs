//! Macro calls inside graph code.

use quote::{ToTokens, quote};
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{Expr, Macro, Token};

use super::{Lowerer, names};
use crate::ir::Flow;

impl Lowerer {
    pub(super) fn macro_call(&mut self, call: &mut Macro) -> Flow {
        let name = call.path.segments.last().map(|last| last.ident.to_string()).unwrap_or_default();
        let lowered = match &*name {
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
        };
        lowered.unwrap_or_else(|error| {
            self.errors.push(error);
            Flow::None
        })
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
