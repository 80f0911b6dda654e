//! The arguments of `#[graph(…)]`.

use proc_macro2::{Span, TokenStream};
use syn::parse::Parser;
use syn::{Attribute, Meta};

#[derive(Clone, Copy, Default)]
pub struct Options {
    pub boxed: bool,
    pub recompute: bool,
    pub fuse: bool,
    pub check: Option<Span>,
}

impl Options {
    pub fn parse(&mut self, arguments: TokenStream) -> syn::Result<()> {
        let parser = syn::meta::parser(|option| {
            let Some(name) = option.path.get_ident() else { return Err(unknown(&option)) };
            match &*name.to_string() {
                "boxed" => self.boxed = true,
                "recompute" => self.recompute = true,
                "fuse" => self.fuse = true,
                "check" => self.check = Some(name.span()),
                _ => return Err(unknown(&option)),
            }
            Ok(())
        });
        parser.parse2(arguments)
    }

    /// Removes the `#[graph]` attributes of a method inside a graph block, and adds their options.
    pub fn take_from(&mut self, attributes: &mut Vec<Attribute>) -> syn::Result<()> {
        let ours: Vec<Attribute> =
            attributes.extract_if(.., |attribute| is_graph(attribute)).collect();
        ours.into_iter().try_for_each(|attribute| match attribute.meta {
            Meta::Path(_) => Ok(()),
            meta => self.parse(meta.require_list()?.tokens.clone()),
        })
    }
}

pub fn is_graph(attribute: &Attribute) -> bool {
    attribute.path().segments.last().is_some_and(|last| last.ident == "graph")
}

fn unknown(option: &syn::meta::ParseNestedMeta<'_>) -> syn::Error {
    option.error("unknown option: #[graph] takes `check`, `fuse`, `recompute` and `boxed`")
}
