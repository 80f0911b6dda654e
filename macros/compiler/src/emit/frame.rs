//! The frame: a struct that holds one function's pullbacks, and the code that fills it.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};

use super::backward::backward;
use super::{slot_field, trail_field};
use crate::ir::{Flow, Key, Program, Site, SlotId, Step, TrailId, flatten};
use crate::lower::Lowered;
use crate::{hidden, runtime};

/// A block that runs the body and evaluates to `(output, pullback)`.
///
/// `annotation` is `: Type` for the output or nothing, and `owner` gives the name of `Self`.
pub fn recording(
    lowered: &Lowered,
    name: &Site,
    annotation: &TokenStream,
    owner: &TokenStream,
) -> TokenStream {
    let Lowered { program, body, witnesses, refusals, .. } = lowered;
    let runtime = runtime(Span::call_site());
    let (frame, output) = (hidden("frame"), hidden("output"));
    let definition = definition(program, name);
    let slots = program.slots.iter().enumerate().map(|(number, slot)| {
        let (field, site) = (slot_field(SlotId(number)), site(&slot.site));
        let kind = if slot.plain { quote!(#runtime::Plain) } else { quote!(_) };
        quote!(#field: #runtime::Slot::<#kind>::new(&#site))
    });
    let trails = (0..program.trails.len()).map(|number| trail_field(TrailId(number)));
    quote!({
        use #runtime::traits::*;
        #definition
        let mut #frame = ::std::boxed::Box::new(__Frame {
            #(#slots,)*
            #(#trails: #runtime::Trail::default(),)*
        });
        #(let #witnesses;)*
        let #output #annotation = #body;
        if false {
            #runtime::never();
            #(#refusals)*
        }
        (#output, #runtime::Called::new(#frame, #owner))
    })
}

fn definition(program: &Program, name: &Site) -> TokenStream {
    let runtime = runtime(Span::call_site());
    let types: Vec<Ident> =
        (0..program.slots.len()).map(|number| slot_type(SlotId(number))).collect();
    let slots = (0..program.slots.len()).map(|number| slot_field(SlotId(number)));
    let trails = (0..program.trails.len()).map(|number| trail_field(TrailId(number)));
    let backward = backward(program, false);
    let slot_names = backward.slots.iter().map(|(slot, name)| (slot_field(*slot), name));
    let trail_names = backward.trails.iter().map(|(trail, name)| (trail_field(*trail), name));
    let (fields, names): (Vec<_>, Vec<_>) = slot_names.chain(trail_names).unzip();
    let (body, outline, name) = (&backward.body, outline(program, &program.steps), site(name));
    let conditional = program.fields.iter().filter(|_| is_conditional(program));
    let conditional = conditional.map(|(field, line)| {
        let line = *line as u32;
        quote!((#field, #line))
    });
    quote! {
        #[derive(Clone)]
        struct __Frame<#(#types),*> {
            #(#slots: #runtime::Slot<#types>,)*
            #(#trails: #runtime::Trail,)*
        }

        impl<#(#types: #runtime::Step),*> #runtime::Backward for __Frame<#(#types),*> {
            const FUNCTION: &'static #runtime::Function =
                &#runtime::Function { site: #name, conditional_fields: &[#(#conditional),*] };

            fn backward(
                &mut self,
                mut d_out: #runtime::Cotangent,
                sweep: &mut #runtime::Sweep<'_>,
                d_inputs: &mut [#runtime::Cotangent],
            ) {
                use #runtime::Cotangent;
                let Self { #(#fields: #names,)* .. } = self;
                #body
            }

            fn outline(outline: &mut ::gradwright::Outline) {
                #outline
            }
        }
    }
}

/// Whether data decides which parts of the function run.
fn is_conditional(program: &Program) -> bool {
    flatten(&program.steps).iter().any(|step| {
        let mut places = step.sources().iter().flat_map(Flow::places);
        !step.regions().is_empty()
            || places.any(|place| place.path.iter().any(|key| matches!(key, Key::Popped(_))))
    })
}

fn slot_type(slot: SlotId) -> Ident {
    format_ident!("__P{}", slot.0)
}

fn site(site: &Site) -> TokenStream {
    let (runtime, text, line) = (runtime(Span::call_site()), &site.text, site.line() as u32);
    let file = quote_spanned!(site.span=> ::core::file!());
    quote!(#runtime::Site { text: #text, file: #file, line: #line })
}

/// Statements that list the steps in backward order, for `explain!`.
fn outline(program: &Program, steps: &[Step]) -> TokenStream {
    let region = |label: &Site, inside: TokenStream| {
        let label = site(label);
        quote!(outline.open(&#label); #inside outline.close_region();)
    };
    let each = steps.iter().rev().map(|step| match step {
        Step::Call { slot, .. } => {
            let (kind, site) = (slot_type(*slot), site(&program.slots[slot.0].site));
            quote!(outline.call::<#kind>(&#site);)
        }
        Step::Loop { site, body: steps, .. } | Step::Guarded { site, rest: steps, .. } => {
            region(site, outline(program, steps))
        }
        Step::Branch { site, arms, .. } => {
            let each = arms.iter().map(|(label, steps)| region(label, outline(program, steps)));
            let is_if = arms.first().is_some_and(|(label, _)| label.text == site.text);
            if is_if { each.collect() } else { region(site, each.collect()) }
        }
        Step::Closure { site: made, .. } => {
            let made = site(made);
            quote!(outline.closure(&#made);)
        }
        Step::Move { .. } | Step::Zip { .. } => TokenStream::new(),
    });
    each.collect()
}
