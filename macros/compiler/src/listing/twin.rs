//! The twin as it would read if types were known: each call once, and its operands in place.
//!
//! This rewrites what `lower` emitted, so the two cannot disagree on what is saved or noted.

use std::collections::BTreeMap;
use std::mem;

use proc_macro2::Ident;
use quote::{format_ident, quote};
use syn::visit_mut::{self, VisitMut};
use syn::{
    Block, Expr, ExprIf, ExprMatch, ExprMethodCall, Label, Pat, ReturnType, Stmt, parse_quote,
};

use super::find::Found;
use crate::emit::backward::Backward;
use crate::emit::{slot_field, trail_field};
use crate::lower::Lowered;
use crate::text;

/// A function with the twin's body, whose frame has the names that `backward` uses.
pub fn text(found: &Found, lowered: &Lowered, backward: &Backward) -> syn::Result<String> {
    let slots = backward.slots.iter().map(|(slot, name)| (slot_field(*slot), name.clone()));
    let trails = backward.trails.iter().map(|(trail, name)| (trail_field(*trail), name.clone()));
    let mut body: Expr = syn::parse2(lowered.body.clone())?;
    Tidier { fields: slots.chain(trails).collect(), operands: BTreeMap::new() }
        .visit_expr_mut(&mut body);

    let name = format_ident!("{}_twin", found.name());
    let mut signature = found.signature().cloned().unwrap_or(parse_quote!(fn pass() -> Loss));
    signature.ident = name;
    signature.output = match &signature.output {
        ReturnType::Default => parse_quote!(-> ((), Frame)),
        ReturnType::Type(_, output) => parse_quote!(-> (#output, Frame)),
    };
    let text = super::printed(quote!(#signature {
        let mut frame = Frame::new();
        let out = #body;
        (out, frame)
    }))?;
    // Each `frame.slot.save` was one word, so that the printer would not break it over lines.
    Ok(text.replace("frame·", "frame.").replace("·save", ".save"))
}

struct Tidier {
    /// The name of each field of the frame that the backward reads.
    fields: BTreeMap<Ident, Ident>,
    /// What each hidden variable stands for.
    operands: BTreeMap<Ident, Expr>,
}

impl Tidier {
    /// `if slot.is_plain() { call } else { slot.save(twin) }` as one call.
    fn one_call(&self, choice: &ExprIf) -> Option<Expr> {
        let Expr::MethodCall(test) = &*choice.cond else { return None };
        let (field, [Stmt::Expr(call, None)]) =
            (frame_field(&test.receiver)?, &choice.then_branch.stmts[..])
        else {
            return None;
        };
        let Some(slot) = self.fields.get(field) else { return Some(call.clone()) };
        let save = format_ident!("frame·{slot}·save");
        Some(parse_quote!(#save(#call)))
    }

    /// A `match` that only gives names to values, without the names where that reads as well.
    fn unbound(&mut self, binding: &ExprMatch) -> Option<Expr> {
        let [arm] = &binding.arms[..] else { return None };
        let (value, body) = (&*binding.expr, &*arm.body);
        if let (Pat::Tuple(names), Expr::Tuple(values)) = (&arm.pat, value) {
            let names: Vec<_> = names.elems.iter().map(hidden_binding).collect::<Option<_>>()?;
            let body = statements(body)?;
            let mut kept = Vec::new();
            for (name, value) in names.into_iter().zip(&values.elems) {
                let reads =
                    |code: &&Stmt| !never_runs(code) && text::mentions(code, &|w| name == w);
                match body.iter().filter(reads).count() {
                    0 | 1 => drop(self.operands.insert(name.clone(), value.clone())),
                    _ => kept.push(quote!(let #name = #value;)),
                }
            }
            return Some(parse_quote!({ #(#kept)* #(#body)* }));
        }
        let name = hidden_binding(&arm.pat)?;
        let noted = |note: &ExprMethodCall| {
            Some(Expr::MethodCall(ExprMethodCall { args: parse_quote!(#value), ..note.clone() }))
        };
        if let Expr::MethodCall(note) = body {
            return noted(note);
        }
        match statements(body)? {
            [Stmt::Expr(Expr::MethodCall(note), _), _] if name == "__index" => noted(note),
            [note, _] if name == "__items" => Some(parse_quote!({ #note #value })),
            [note, _] => Some(parse_quote!({ let #name = #value; #note #name })),
            _ => None,
        }
    }

    /// The expression without its outermost layer, if that layer is only there for the compiler.
    fn peeled(&mut self, expr: &Expr) -> Option<Expr> {
        match expr {
            // The printer puts back the parentheses that are needed.
            Expr::Paren(inner) => Some((*inner.expr).clone()),
            Expr::Field(field) => match (&*field.base, frame_field(expr)) {
                (Expr::Tuple(one), _) if one.elems.len() == 1 => Some(one.elems[0].clone()),
                (_, field) => self.fields.get(field?).map(|name| parse_quote!(frame.#name)),
            },
            Expr::Path(path) => self.operands.get(path.path.get_ident()?).cloned(),
            Expr::Block(block) => as_written(&block.block),
            Expr::MethodCall(call) if call.method == "__length" => match &*call.receiver {
                Expr::Call(sequence)
                    if let Some(Expr::Reference(items)) = sequence.args.first() =>
                {
                    let items = &items.expr;
                    Some(parse_quote!((#items).len()))
                }
                _ => None,
            },
            Expr::Call(call) if text::mentions(&call.func, &|word| word == "__private") => {
                let Expr::Path(syn::ExprPath { path, .. }) = &*call.func else { return None };
                let (name, arguments) = (&path.segments.last()?.ident, &call.args);
                name.to_string().starts_with("__").then(|| parse_quote!(#name(#arguments)))
            }
            Expr::If(choice) => self.one_call(choice),
            Expr::Match(binding) => self.unbound(binding),
            _ => None,
        }
    }

    /// Whether the statement can go. One that only names a value leaves it in `operands`.
    fn absorbs(&mut self, statement: &Stmt) -> bool {
        let is_receiver = |name: &Ident| name.to_string().starts_with("__receiver");
        match statement {
            Stmt::Local(local) => hidden_binding(&local.pat).is_some_and(is_receiver),
            Stmt::Expr(Expr::Assign(assignment), _)
                if let Expr::Path(path) = &*assignment.left
                    && let Some(name) = path.path.get_ident().filter(|name| is_receiver(name)) =>
            {
                self.operands.insert(name.clone(), (*assignment.right).clone());
                true
            }
            Stmt::Expr(Expr::MethodCall(note), Some(_)) => {
                frame_field(&note.receiver).is_some_and(|field| !self.fields.contains_key(field))
            }
            _ => never_runs(statement),
        }
    }
}

impl VisitMut for Tidier {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        while let Some(inner) = self.peeled(expr) {
            *expr = inner;
        }
        visit_mut::visit_expr_mut(self, expr);
        match expr {
            Expr::Block(block) => drop_unused(&mut block.label, &block.block),
            Expr::ForLoop(repeat) => drop_unused(&mut repeat.label, &repeat.body),
            Expr::While(repeat) => drop_unused(&mut repeat.label, &repeat.body),
            Expr::Loop(repeat) => drop_unused(&mut repeat.label, &repeat.body),
            _ => {}
        }
        match expr {
            Expr::If(branch) => tidy_else(branch),
            Expr::ForLoop(repeat) => {
                // The count is started in front of the loop.
                if let Some([note, Stmt::Expr(items, None)]) = statements(&repeat.expr)
                    && text::mentions(note, &|word| word == "frame")
                {
                    let (note, items) = (note.clone(), items.clone());
                    *repeat.expr = items;
                    let stmts = vec![note, Stmt::Expr(expr.clone(), None)];
                    let block = Block { brace_token: Default::default(), stmts };
                    *expr = Expr::Block(syn::ExprBlock { attrs: Vec::new(), label: None, block });
                }
            }
            _ => {
                if let Some([Stmt::Expr(only, None)]) = statements(expr) {
                    *expr = only.clone();
                }
            }
        }
    }

    fn visit_block_mut(&mut self, block: &mut Block) {
        block.stmts.retain(|statement| !self.absorbs(statement));
        if let [.., Stmt::Local(local), Stmt::Expr(last, None)] = &block.stmts[..]
            && let (Some(name), Some(init)) = (hidden_binding(&local.pat), &local.init)
            && *name == text::of(last)
        {
            let value = Stmt::Expr((*init.expr).clone(), None);
            block.stmts.splice(block.stmts.len() - 2.., [value]);
        }
        let count = block.stmts.len();
        for (position, mut statement) in mem::take(&mut block.stmts).into_iter().enumerate() {
            self.visit_stmt_mut(&mut statement);
            append(&mut block.stmts, statement, position + 1 == count);
        }
    }

    /// The items of a `vec!` or `dbg!` are lowered too.
    fn visit_macro_mut(&mut self, call: &mut syn::Macro) {
        let items = &call.tokens;
        if text::mentions(items, &|word| word == "__frame")
            && let Ok(mut array) = syn::parse2(quote!([#items]))
        {
            self.visit_expr_mut(&mut array);
            call.tokens = match array {
                Expr::Repeat(syn::ExprRepeat { expr, len, .. }) => quote!(#expr; #len),
                Expr::Array(syn::ExprArray { elems, .. }) => quote!(#elems),
                _ => return,
            };
        }
    }

    fn visit_ident_mut(&mut self, name: &mut Ident) {
        if let Some(shown) = name.to_string().strip_prefix("__") {
            *name = syn::parse_str(shown).unwrap_or_else(|_| name.clone());
        }
    }
}

/// The plain arm, if this is the body of a closure that records itself.
fn as_written(body: &Block) -> Option<Expr> {
    let [Stmt::Local(tie), second, ..] = &body.stmts[..] else { return None };
    hidden_binding(&tie.pat).filter(|name| *name == "__tie")?;
    match second {
        Stmt::Expr(Expr::If(choice), None) => match &choice.then_branch.stmts[..] {
            [Stmt::Expr(Expr::MethodCall(plain), None)] => plain.args.first().cloned(),
            _ => None,
        },
        Stmt::Local(text) => match &*text.init.as_ref()?.expr {
            Expr::Macro(quoted) => quoted.mac.parse_body().ok(),
            _ => None,
        },
        _ => None,
    }
}

/// Adds a statement, or the statements inside it if it is a block that declares nothing.
fn append(block: &mut Vec<Stmt>, statement: Stmt, is_last: bool) {
    if let Stmt::Local(syn::Local { pat, init: Some(init), .. }) = &statement
        && quote!(#pat).to_string() == "_ : ()"
    {
        return append(block, Stmt::Expr((*init.expr).clone(), Some(Default::default())), false);
    }
    let Stmt::Expr(expr, semicolon) = &statement else { return block.push(statement) };
    let Some(inner) = statements(expr) else { return block.push(statement) };
    let is_discarded = semicolon.is_some() || !is_last;
    let inner = match inner {
        [Stmt::Local(syn::Local { pat, init: Some(init), .. }), note, Stmt::Expr(last, None)]
            if is_discarded && text::of(pat) == "value" && text::of(last) == "value" =>
        {
            vec![Stmt::Expr((*init.expr).clone(), None), note.clone()]
        }
        _ if inner.iter().any(|s| matches!(s, Stmt::Local(_))) => return block.push(statement),
        _ => inner.to_vec(),
    };
    let count = inner.len();
    for (position, mut statement) in inner.into_iter().enumerate() {
        let is_value = !is_discarded && position + 1 == count;
        if let Stmt::Expr(expr, semicolon @ None) = &mut statement
            && !is_value
            && !ends_itself(expr)
        {
            *semicolon = Some(Default::default());
        }
        append(block, statement, is_value);
    }
}

fn ends_itself(statement: &Expr) -> bool {
    use Expr::{Block, ForLoop, If, Loop, Match, While};
    matches!(statement, Block(_) | ForLoop(_) | If(_) | Loop(_) | Match(_) | While(_))
}

/// Gives an `else` back its braces, and removes one that is empty.
fn tidy_else(branch: &mut ExprIf) {
    branch.else_branch.take_if(|(_, otherwise)| statements(otherwise).is_some_and(<[_]>::is_empty));
    if let Some((_, otherwise)) = &mut branch.else_branch
        && !matches!(**otherwise, Expr::If(_))
        && statements(otherwise).is_none()
    {
        **otherwise = parse_quote!({ #otherwise });
    }
}

fn statements(expr: &Expr) -> Option<&[Stmt]> {
    match expr {
        Expr::Block(block) if block.label.is_none() => Some(&block.block.stmts),
        _ => None,
    }
}

fn drop_unused(label: &mut Option<Label>, body: &Block) {
    label.take_if(|label| {
        let name = label.name.to_string();
        !quote!(#body).to_string().split([' ', ';', ',', ')', '}']).any(|word| word == name)
    });
}

/// Whether this is `never()`, or `if false { never(); … }`, which are there for their types.
fn never_runs(statement: &Stmt) -> bool {
    match statement {
        Stmt::Expr(Expr::If(test), _) => test.then_branch.stmts.first().is_some_and(never_runs),
        Stmt::Expr(Expr::Call(call), _) => {
            ["__private", "never"].iter().all(|part| text::mentions(&call.func, &|w| w == *part))
        }
        _ => false,
    }
}

/// `call0` in `__frame.call0`.
fn frame_field(expr: &Expr) -> Option<&Ident> {
    match expr {
        Expr::Field(syn::ExprField { base, member: syn::Member::Named(name), .. }) if matches!(&**base, Expr::Path(path) if path.path.is_ident("__frame")) => {
            Some(name)
        }
        _ => None,
    }
}

fn hidden_binding(pattern: &Pat) -> Option<&Ident> {
    match pattern {
        Pat::Ident(binding) if binding.ident.to_string().starts_with("__") => Some(&binding.ident),
        _ => None,
    }
}
