//! The compiler behind gradwright's macros, as plain functions over token streams.
//!
//! The stages are: `item` parses, `lower` rewrites a body so that it records and lists the steps of
//! its flat `ir`, `check` analyses those, and `emit` writes them out in reverse.
//!
//! # Invariants
//! - This crate knows nothing of tensors and sees no types. Where types matter, it emits code that
//!   lets method resolution decide.
//! - No input makes it panic. A refusal is one error at the user's tokens that says what to write.
//! - The forward keeps the user's nesting, so temporaries live and evaluate as they do in plain Rust.

mod check;
mod derivative;
mod derive;
mod emit;
mod expression;
mod fuse;
mod ir;
mod item;
mod library;
#[cfg(feature = "listing")]
mod listing;
mod lower;
mod options;
mod text;

pub use derivative::{grad, jvp, vjp};
pub use derive::derive_module;
pub use expression::{explain, forward, no_grad};
pub use item::graph;
pub use library::{rule, twins};
#[cfg(feature = "listing")]
pub use listing::listing;

use proc_macro2::{Ident, Span, TokenStream};

/// The path of the run-time support, reported at `span`.
fn runtime(span: Span) -> TokenStream {
    quote::quote_spanned!(span=> ::gradwright::__private)
}

/// A local variable that the user's code cannot see.
fn hidden(name: &str) -> Ident {
    Ident::new(&format!("__{name}"), Span::mixed_site())
}

/// Generated code carries the user's spans, so it would draw their lints.
fn allow_lints() -> TokenStream {
    quote::quote! {
        #[allow(
            warnings, unused, nonstandard_style, overflowing_literals, refining_impl_trait,
            unused_qualifications, clippy::all, clippy::pedantic, clippy::nursery, clippy::restriction
        )]
    }
}
