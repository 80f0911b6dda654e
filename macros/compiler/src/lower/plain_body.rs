//! What changes in a function's plain body, so that a `grad!` at inference can see into its closures.

use proc_macro2::{LineColumn, TokenStream};
use quote::ToTokens;
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{Block, Expr};

use super::names;

/// Expressions, each known by its start and its text, and what takes their place.
#[derive(Clone, Default)]
pub struct Replacements(Vec<(Written, Expr)>);

#[derive(Clone, PartialEq)]
pub(super) struct Written(LineColumn, String);

impl Written {
    pub fn of(expr: &Expr) -> Self {
        Self(expr.span().start(), expr.to_token_stream().to_string())
    }
}

impl Replacements {
    pub(super) fn add(&mut self, old: Written, new: &Expr) {
        self.0.push((old, new.clone()));
    }

    pub(super) fn extend(&mut self, others: &Self) {
        self.0.extend_from_slice(&others.0);
    }

    pub fn apply(&self, block: &mut Block) {
        Replacing(self).visit_block_mut(block);
    }

    pub(super) fn applied_to(&self, expr: &Expr) -> TokenStream {
        let mut expr = expr.clone();
        Replacing(self).visit_expr_mut(&mut expr);
        expr.into_token_stream()
    }
}

struct Replacing<'a>(&'a Replacements);

impl VisitMut for Replacing<'_> {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        match expr {
            _ if self.0.0.is_empty() => {}
            // A standard adaptor takes no derivative.
            Expr::MethodCall(call) if names::only_moves(&call.method.to_string()) => {
                self.visit_expr_mut(&mut call.receiver);
                for argument in &mut call.args {
                    match argument {
                        Expr::Closure(closure) => self.visit_expr_mut(&mut closure.body),
                        _ => self.visit_expr_mut(argument),
                    }
                }
            }
            Expr::Closure(_) | Expr::Macro(_) => {
                let written = Written::of(expr);
                match self.0.0.iter().find(|(old, _)| *old == written) {
                    Some((_, new)) => *expr = new.clone(),
                    None => visit_mut::visit_expr_mut(self, expr),
                }
            }
            _ => visit_mut::visit_expr_mut(self, expr),
        }
    }

    fn visit_stmt_mut(&mut self, statement: &mut syn::Stmt) {
        if let syn::Stmt::Macro(call) = statement {
            let mut expr =
                Expr::Macro(syn::ExprMacro { attrs: call.attrs.clone(), mac: call.mac.clone() });
            self.visit_expr_mut(&mut expr);
            if let Expr::Macro(new) = expr {
                call.mac = new.mac;
            }
        }
        visit_mut::visit_stmt_mut(self, statement);
    }

    fn visit_item_mut(&mut self, _: &mut syn::Item) {}
}
