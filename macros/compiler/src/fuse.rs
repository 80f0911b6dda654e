//! `#[graph(fuse)]`: the body a second time, over values that only list their ops.
//!
//! Those values have only the elementwise methods, so rustc itself checks what the mark claims.

use std::collections::HashSet;

use proc_macro2::{Ident, Span, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::visit::{self, Visit};
use syn::visit_mut::{self, VisitMut};
use syn::{Block, Expr, FnArg, Pat, Signature, Type};

use crate::lower::names;
use crate::{allow_lints, hidden, runtime, text};

/// Where the paths of plain functions start.
const PLAIN_ROOTS: &str = "std core f32 f64 drop";

fn is_tensor(word: &str) -> bool {
    matches!(word, "Tensor" | "Param")
}

/// A function whose body can be listed.
pub struct Fused {
    /// With listing values in place of tensors.
    signature: Signature,
    body: Block,
    /// What the function's own arguments become.
    arguments: Vec<TokenStream>,
    /// The positions of the tensors among them.
    positions: Vec<u8>,
}

impl Fused {
    pub fn new(original: &Signature, block: &Block) -> syn::Result<Self> {
        let (runtime, mut arguments, mut positions) =
            (runtime(Span::call_site()), Vec::new(), Vec::new());
        let mut rewriter = Rewriter::default();
        for (input, position) in original.inputs.iter().zip(0..) {
            let FnArg::Typed(typed) = input else { continue };
            let (Pat::Ident(syn::PatIdent { ident, .. }), false) =
                (&*typed.pat, names::is_lent(&typed.ty))
            else {
                let message =
                    "each argument of a fused function has a plain name, and is no `&mut`";
                return Err(syn::Error::new_spanned(input, message));
            };
            rewriter.variables.insert(ident.to_string());
            if !text::mentions(&typed.ty, &is_tensor) {
                arguments.push(quote!(::core::clone::Clone::clone(&#ident)));
                continue;
            }
            let (inner, owned) = match &*typed.ty {
                Type::Reference(reference) => (&*reference.elem, None),
                owned => (owned, Some(quote!(.clone()))),
            };
            if !matches!(inner, Type::Path(path) if names_tensor(&path.path)) {
                let message =
                    "a fused function takes each tensor as an argument of its own: `&Tensor`";
                return Err(syn::Error::new_spanned(&typed.ty, message));
            }
            arguments.push(quote!(#runtime::Elementwise::input(&#ident) #owned));
            positions.push(position);
            rewriter.tensors.insert(ident.to_string());
        }
        let (mut signature, mut body) = (original.clone(), block.clone());
        rewriter.visit_signature_mut(&mut signature);
        rewriter.visit_block_mut(&mut body);
        signature.ident = name(&original.ident);
        Ok(Self { signature, body, arguments, positions })
    }

    /// What other fused bodies call. A free function's hangs on its enum.
    pub fn sibling(&self, is_free: bool) -> TokenStream {
        let (mut signature, body) = (self.signature.clone(), self.body());
        if is_free {
            signature.ident = Ident::new("__fused", signature.ident.span());
        }
        quote!(#signature #body)
    }

    fn body(&self) -> TokenStream {
        let (runtime, statements) = (runtime(Span::call_site()), &self.body.stmts);
        quote!({ use #runtime::traits::*; #(#statements)* })
    }

    /// A closure that lists the body's ops, for the function's own arguments.
    fn listing(&self) -> TokenStream {
        let typed = self.signature.inputs.iter().filter(|input| matches!(input, FnArg::Typed(_)));
        let (output, body, arguments) = (&self.signature.output, self.body(), &self.arguments);
        quote!(|| (|#(#typed),*| #output #body)(#(#arguments),*))
    }

    /// Has the plain function try the one op first.
    pub fn start(&self, block: &mut Block) {
        let (runtime, lints, output) =
            (runtime(Span::call_site()), allow_lints(), hidden("output"));
        let listing = self.listing();
        let first = quote!(#lints { if let Some(#output) = #runtime::run_fused(#listing) {
            return #output;
        } });
        block.stmts.insert(0, syn::Stmt::Expr(Expr::Verbatim(first), None));
    }

    /// The same for the twin, whose `separate` ops give an output and a pullback.
    pub fn recording(&self, name: &Ident, separate: &TokenStream) -> TokenStream {
        let (runtime, output, pullback) =
            (runtime(Span::call_site()), hidden("output"), hidden("pullback"));
        let (listing, positions, text) = (self.listing(), &self.positions, name.to_string());
        let record = quote_spanned!(name.span()=> #runtime::record_fused(#text, &[#(#positions),*], #listing));
        quote!(match #record {
            Some(#output) => #output,
            None => {
                let (#output, #pullback) = #separate;
                (#output, #runtime::MaybeFused::Separate(#pullback))
            }
        })
    }
}

fn name(original: &Ident) -> Ident {
    format_ident!("__fused_{}", original, span = original.span())
}

fn names_tensor(path: &syn::Path) -> bool {
    path.segments.last().is_some_and(|last| is_tensor(&last.ident.to_string()))
}

fn is_self(expr: &Expr) -> bool {
    matches!(expr, Expr::Path(path) if path.path.is_ident("self"))
}

fn is_in_self(expr: &Expr) -> bool {
    match expr {
        Expr::Field(field) => is_self(&field.base) || is_in_self(&field.base),
        Expr::Index(index) => is_in_self(&index.expr),
        _ => false,
    }
}

/// The names that a pattern binds.
fn bound(pattern: &Pat) -> Vec<String> {
    struct Names(Vec<String>);
    impl Visit<'_> for Names {
        fn visit_pat_ident(&mut self, name: &syn::PatIdent) {
            self.0.push(name.ident.to_string());
            visit::visit_pat_ident(self, name);
        }
    }
    let mut names = Names(Vec::new());
    names.visit_pat(pattern);
    names.0
}

#[derive(Default)]
struct Rewriter {
    variables: HashSet<String>,
    /// The variables that may hold a tensor. A call that gets one must be of a fused function.
    tensors: HashSet<String>,
}

impl Rewriter {
    /// Whether an expression names such a variable, or borrows a field of `self`.
    fn may_hold_tensor(&self, tokens: &impl ToTokens) -> bool {
        fn borrows_field(tokens: TokenStream) -> bool {
            let tokens: Vec<TokenTree> = tokens.into_iter().collect();
            tokens.windows(2).any(|pair| pair[0].to_string() == "&" && pair[1].to_string() == "self")
                || tokens.iter().any(|token| matches!(token, TokenTree::Group(group) if borrows_field(group.stream())))
        }
        text::mentions(tokens, &|word| self.tensors.contains(word))
            || borrows_field(tokens.to_token_stream())
    }

    fn bind(&mut self, pattern: &Pat, holds_tensor: bool) {
        self.variables.extend(bound(pattern));
        self.tensors.extend(bound(pattern).into_iter().filter(|_| holds_tensor));
    }

    /// The listing form of a function that is called with a tensor.
    fn redirect(&self, path: &mut syn::Path) {
        let words: Vec<String> = path.segments.iter().map(|part| part.ident.to_string()).collect();
        let is_type = |word: &String| word.starts_with(char::is_uppercase);
        let span = path.span();
        match &words[..] {
            [only] if self.variables.contains(only) => {}
            [first, ..] if names::is_among(PLAIN_ROOTS, first) => {}
            [.., last] if is_type(last) => {}
            [.., owner, _] if is_tensor(owner) => {}
            [.., owner, _] if is_type(owner) => {
                path.segments
                    .iter_mut()
                    .last()
                    .into_iter()
                    .for_each(|last| last.ident = name(&last.ident));
            }
            _ => path.segments.push(Ident::new("__fused", span).into()),
        }
    }
}

impl VisitMut for Rewriter {
    fn visit_path_mut(&mut self, path: &mut syn::Path) {
        visit_mut::visit_path_mut(self, path);
        if let Some(at) = path.segments.iter().position(|part| is_tensor(&part.ident.to_string())) {
            let span = path.segments[at].ident.span();
            let (runtime, rest) = (runtime(span), path.segments.iter().skip(at + 1));
            *path = syn::parse_quote_spanned!(span=> #runtime::Elementwise #(:: #rest)*);
        }
    }

    fn visit_local_mut(&mut self, local: &mut syn::Local) {
        let holds_tensor = local.init.as_ref().is_none_or(|init| self.may_hold_tensor(&init.expr));
        visit_mut::visit_local_mut(self, local);
        self.bind(&local.pat, holds_tensor);
    }

    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        if is_in_self(expr) {
            let runtime = runtime(expr.span());
            let read = quote_spanned!(expr.span()=> (*#runtime::Field(&#expr).__fused_field()));
            return *expr = Expr::Verbatim(read);
        }
        match expr {
            Expr::Closure(closure) => {
                closure.inputs.iter().for_each(|input| self.bind(input, true))
            }
            Expr::ForLoop(each) => self.bind(&each.pat, self.may_hold_tensor(&each.expr)),
            Expr::Let(test) => self.bind(&test.pat, self.may_hold_tensor(&test.expr)),
            Expr::Match(choice) => {
                let holds_tensor = self.may_hold_tensor(&choice.expr);
                choice.arms.iter().for_each(|arm| self.bind(&arm.pat, holds_tensor));
            }
            Expr::Call(call) if self.may_hold_tensor(&call.args) => {
                if let Expr::Path(function) = &mut *call.func {
                    self.redirect(&mut function.path);
                }
            }
            Expr::MethodCall(call)
                if is_self(&call.receiver) && self.may_hold_tensor(&call.args) =>
            {
                call.method = name(&call.method);
            }
            _ => {}
        }
        visit_mut::visit_expr_mut(self, expr);
    }

    /// A nested item has variables of its own, and is no part of the op.
    fn visit_item_mut(&mut self, _: &mut syn::Item) {}
}
