//! Finding every op of the workspace: its plain function and its twin.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::Path;

use quote::ToTokens;
use syn::{Attribute, ImplItem, ImplItemFn, Item, Signature, Type, Visibility};

use super::source::{self, CallGraph, Names};

/// A method of `Tensor`, or a free function with a twin.
pub struct Op {
    pub name: String,
    /// The module under `ops` that holds it, if any.
    pub family: Option<String>,
    pub signature: Signature,
    pub meaning: String,
    /// Whether the docs leave it out.
    pub hidden: bool,
    pub twin: Option<Twin>,
}

pub struct Twin {
    pub rule: String,
    /// Whether it only ever cuts the gradient, so that there is nothing to check.
    pub cuts: bool,
}

impl Op {
    /// What this op lacks, given the names that gradient checks call.
    pub fn fault(&self, checked: &Names) -> Option<String> {
        let name = &self.name;
        match &self.twin {
            None if self.hidden => None,
            None => Some(format!("`Tensor::{name}` has no twin: add `Twins::__graph_{name}`")),
            Some(twin) if twin.cuts || checked.contains(name) => None,
            Some(_) => Some(format!(
                "`{name}` has no gradient check: call it in a test under tests/ that uses `gradcheck`"
            )),
        }
    }
}

/// The ops, in the order of their source.
pub fn find(root: &Path) -> Result<Vec<Op>, Box<dyn Error>> {
    let mut twins = twins(root)?;
    let folder = root.join("crates/tensor/src");
    let mut ops = Vec::new();
    for path in source::files(&folder)? {
        let family = path.strip_prefix(folder.join("ops")).ok().and_then(|rest| rest.iter().next());
        let family = family.map(|name| name.to_string_lossy().trim_end_matches(".rs").to_owned());
        let mut add = |attributes: &[Attribute], signature: &Signature, is_method: bool| {
            let name = signature.ident.to_string();
            let twin = twins.remove(&(name.clone(), is_method));
            if twin.is_some() || is_method && returns_tensor(signature) {
                let (meaning, hidden) = (source::summary(attributes), is_hidden(attributes));
                let (family, signature) = (family.clone(), signature.clone());
                ops.push(Op { name, family, signature, meaning, hidden, twin });
            }
        };
        for item in source::items(&path)? {
            match &item {
                Item::Fn(function) if family.is_some() && is_public(&function.vis) => {
                    add(&function.attrs, &function.sig, false);
                }
                _ => {
                    for (owner, method) in methods(&item) {
                        if owner == "Tensor" && method.sig.receiver().is_some() {
                            add(&method.attrs, &method.sig, true);
                        }
                    }
                }
            }
        }
    }
    Ok(ops)
}

/// The twins, by the op's name and whether it is a method.
fn twins(root: &Path) -> Result<BTreeMap<(String, bool), Twin>, Box<dyn Error>> {
    let mut items = Vec::new();
    for path in source::files(&root.join("crates/autodiff/src/ops"))? {
        items.extend(source::items(&path)?);
    }
    let mut graph = CallGraph::default();
    items.iter().for_each(|item| graph.add(item));
    let mut twins = BTreeMap::new();
    for (owner, method) in items.iter().flat_map(methods) {
        let key = match method.sig.ident.to_string().strip_prefix("__graph") {
            Some("") => (owner, false),
            Some(name) if owner == "Twins" => (name[1..].to_owned(), true),
            _ => continue,
        };
        let reached = graph.reached_from(source::calls(method.block.to_token_stream()));
        let cuts = reached.contains("record_cut") && !reached.contains("record");
        twins.insert(key, Twin { rule: source::summary(&method.attrs), cuts });
    }
    Ok(twins)
}

/// The public functions of an `impl` block, each with the name of the type.
fn methods(item: &Item) -> Vec<(String, &ImplItemFn)> {
    let Item::Impl(block) = item else { return Vec::new() };
    let Type::Path(owner) = &*block.self_ty else { return Vec::new() };
    let Some(owner) = owner.path.segments.last() else { return Vec::new() };
    let public = block.items.iter().filter_map(|item| match item {
        ImplItem::Fn(method) if is_public(&method.vis) => Some((owner.ident.to_string(), method)),
        _ => None,
    });
    public.collect()
}

fn is_public(visibility: &Visibility) -> bool {
    matches!(visibility, Visibility::Public(_))
}

fn is_hidden(attributes: &[Attribute]) -> bool {
    let mut docs = attributes.iter().filter(|attribute| attribute.path().is_ident("doc"));
    docs.any(|doc| source::identifiers(doc.meta.to_token_stream()).contains("hidden"))
}

fn returns_tensor(signature: &Signature) -> bool {
    let names = source::identifiers(signature.output.to_token_stream());
    names.contains("Tensor") || names.contains("Self")
}
