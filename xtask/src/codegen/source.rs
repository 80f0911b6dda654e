//! Reading Rust source: files, doc comments, and which names an item uses.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Attribute, Expr, ImplItem, Item, Lit, Meta};

pub type Names = BTreeSet<String>;

/// Every Rust file under `folder`, in order of path.
pub fn files(folder: &Path) -> Result<Vec<PathBuf>, Box<dyn Error>> {
    let entries = fs::read_dir(folder).map_err(|error| format!("{}: {error}", folder.display()))?;
    let mut found = Vec::new();
    for entry in entries {
        let path = entry?.path();
        if path.is_dir() {
            found.extend(files(&path)?);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            found.push(path);
        }
    }
    found.sort();
    Ok(found)
}

/// The items of a file, with those of its inline modules.
pub fn items(path: &Path) -> Result<Vec<Item>, Box<dyn Error>> {
    fn flattened(item: Item) -> Vec<Item> {
        match item {
            Item::Mod(module) => module
                .content
                .into_iter()
                .flat_map(|(_, items)| items)
                .flat_map(flattened)
                .collect(),
            other => vec![other],
        }
    }
    let located = |error: &dyn Error| format!("{}: {error}", path.display());
    let text = fs::read_to_string(path).map_err(|error| located(&error))?;
    let file = syn::parse_file(&text).map_err(|error| located(&error))?;
    Ok(file.items.into_iter().flat_map(flattened).collect())
}

/// The first paragraph of a doc comment, on one line.
pub fn summary(attributes: &[Attribute]) -> String {
    let lines = attributes.iter().filter_map(|attribute| match &attribute.meta {
        Meta::NameValue(doc) if doc.path.is_ident("doc") => match &doc.value {
            Expr::Lit(syn::ExprLit { lit: Lit::Str(line), .. }) => Some(line.value()),
            _ => None,
        },
        _ => None,
    });
    let lines = lines.map(|line| line.trim().to_owned()).take_while(|line| !line.is_empty());
    lines.collect::<Vec<_>>().join(" ")
}

/// Every identifier in `tokens`, also inside macros.
pub fn identifiers(tokens: TokenStream) -> Names {
    let of = |token| match token {
        TokenTree::Ident(name) => Names::from([name.to_string()]),
        TokenTree::Group(group) => identifiers(group.stream()),
        _ => Names::new(),
    };
    tokens.into_iter().flat_map(of).collect()
}

/// The names that `tokens` calls: `name(…)`, `name::<…>(…)` and `name!(…)`, also inside macros.
pub fn calls(tokens: TokenStream) -> Names {
    let tokens: Vec<TokenTree> = tokens.into_iter().collect();
    let is = |at: usize, mark| matches!(tokens.get(at), Some(TokenTree::Punct(p)) if p.as_char() == mark);
    let opens = |at: usize| match tokens.get(at) {
        Some(TokenTree::Group(group)) => Some(group.delimiter()),
        _ => None,
    };
    let mut names = Names::new();
    for (at, token) in tokens.iter().enumerate() {
        let called = opens(at + 1) == Some(Delimiter::Parenthesis)
            || is(at + 1, '!') && opens(at + 2).is_some()
            || is(at + 1, ':') && is(at + 3, '<');
        match token {
            TokenTree::Group(group) => names.extend(calls(group.stream())),
            TokenTree::Ident(name) if called => names.extend([name.to_string()]),
            _ => {}
        }
    }
    names
}

/// What each function and macro calls. Items of one name are taken as one.
#[derive(Default)]
pub struct CallGraph(BTreeMap<String, Names>);

impl CallGraph {
    pub fn add(&mut self, item: &Item) {
        let mut note = |name: &syn::Ident, body| {
            self.0.entry(name.to_string()).or_default().extend(calls(body));
        };
        match item {
            Item::Fn(function) => note(&function.sig.ident, function.block.to_token_stream()),
            Item::Macro(syn::ItemMacro { ident: Some(name), mac, .. }) => {
                note(name, mac.tokens.clone());
            }
            Item::Impl(block) => {
                for item in &block.items {
                    if let ImplItem::Fn(method) = item {
                        note(&method.sig.ident, method.block.to_token_stream());
                    }
                }
            }
            _ => {}
        }
    }

    /// `names`, and all that they call in turn.
    pub fn reached_from(&self, mut names: Names) -> Names {
        let mut pending: Vec<String> = names.iter().cloned().collect();
        while let Some(name) = pending.pop() {
            let callees = self.0.get(&name).into_iter().flatten();
            pending.extend(callees.filter(|&callee| names.insert(callee.clone())).cloned());
        }
        names
    }
}
