//! The generated backward passes of a source file, for people to read.

use quote::{format_ident, quote};
use syn::parse::Parser;
use syn::spanned::Spanned;
use syn::visit::{self, Visit};
use syn::{Attribute, Block, ImplItem, Signature, TraitItem};

use crate::emit::backward::backward;
use crate::expression::parse_forward;
use crate::item::stays_plain;
use crate::lower::{self, Lowered};
use crate::options::is_graph;
use crate::text;

/// One function for each graph function and `forward!` in `source`: its backward, with comments.
///
/// The statements are those that the macros emit. The frame's fields appear as parameters.
///
/// # Errors
/// If `source` is not Rust, or holds graph code that the compiler refuses.
pub fn backward_listing(source: &str) -> syn::Result<syn::File> {
    let mut listing = Listing(Vec::new());
    listing.visit_file(&syn::parse_file(source)?);
    let functions = listing.0.into_iter().collect::<syn::Result<Vec<_>>>()?;
    syn::parse2(quote!(#(#functions)*))
}

struct Listing(Vec<syn::Result<proc_macro2::TokenStream>>);

impl Listing {
    fn add(&mut self, name: &str, title: String, lowered: syn::Result<Lowered>) {
        self.0.push(lowered.map(|lowered| {
            let backward = backward(&lowered.program, true);
            let (name, body) = (format_ident!("{name}_backward"), backward.body);
            let slots = backward.slots.iter().map(|(_, name)| name);
            let fields = slots.chain(backward.trails.iter().map(|(_, name)| name));
            quote! {
                #[doc = #title]
                fn #name(
                    Frame { #(#fields),* }: &mut Frame,
                    mut d_out: Cotangent,
                    sweep: &mut Sweep,
                    d_inputs: &mut [Cotangent],
                ) { #body }
            }
        }));
    }

    fn function(&mut self, owner: &str, signature: &Signature, block: &Block) {
        if owner.is_empty() || !stays_plain(signature) {
            let name = syn::ext::IdentExt::unraw(&signature.ident).to_string();
            let title = format!(" {owner}{name}, line {}", signature.ident.span().start().line);
            self.add(&name, title, lower::function(signature, block));
        }
    }
}

fn marked(attributes: &[Attribute]) -> bool {
    attributes.iter().any(is_graph)
}

impl Visit<'_> for Listing {
    fn visit_item_fn(&mut self, function: &syn::ItemFn) {
        if marked(&function.attrs) {
            self.function("", &function.sig, &function.block);
        }
        visit::visit_item_fn(self, function);
    }

    fn visit_item_impl(&mut self, block: &syn::ItemImpl) {
        for item in &block.items {
            if let ImplItem::Fn(method) = item
                && (marked(&block.attrs) || marked(&method.attrs))
            {
                self.function(
                    &format!("{}::", text::of(&block.self_ty)),
                    &method.sig,
                    &method.block,
                );
            }
        }
        visit::visit_item_impl(self, block);
    }

    fn visit_item_trait(&mut self, definition: &syn::ItemTrait) {
        for item in definition.items.iter().filter(|_| marked(&definition.attrs)) {
            if let TraitItem::Fn(syn::TraitItemFn { sig, default: Some(block), .. }) = item {
                self.function(&format!("{}::", definition.ident), sig, block);
            }
        }
        visit::visit_item_trait(self, definition);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        if call.path.segments.last().is_some_and(|last| last.ident == "forward") {
            let parsed = parse_forward.parse2(call.tokens.clone());
            let title = format!(" forward!, line {}", call.path.span().start().line);
            self.add("pass", title, parsed.and_then(|(expr, _)| lower::expression(&expr)));
        }
    }
}
