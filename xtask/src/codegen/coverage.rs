//! Finding which ops the tests check against finite differences.

use std::error::Error;
use std::path::Path;

use quote::ToTokens;
use syn::Item;

use super::source::{self, CallGraph, Names};

/// Every name that is called by a test which also reaches `gradcheck`.
///
/// Calls are followed by name through the helpers of one test binary, and not into the library: an
/// op that only a layer calls does not count as checked.
pub fn names_in_gradient_checks(root: &Path) -> Result<Names, Box<dyn Error>> {
    let mut checked = Names::new();
    let mut binaries = source::files(&root.join("tests"))?;
    binaries.retain(|path| path.ends_with("main.rs"));
    for folder in binaries.iter().filter_map(|main| main.parent()) {
        // Cases that must fail to compile need not parse, and check no gradient.
        let files = source::files(folder)?;
        let items: Vec<Item> =
            files.iter().flat_map(|path| source::items(path)).flatten().collect();
        let mut helpers = CallGraph::default();
        let mut tests = Vec::new();
        for item in &items {
            match used_by_test(item) {
                Some(names) => tests.push(names),
                None => helpers.add(item),
            }
        }
        let reached = tests.into_iter().map(|names| helpers.reached_from(names));
        checked.extend(reached.filter(|names| names.contains("gradcheck")).flatten());
    }
    Ok(checked)
}

/// The names that `item` uses, if it is a test or a macro call that may expand to tests.
fn used_by_test(item: &Item) -> Option<Names> {
    match item {
        Item::Fn(function) if function.attrs.iter().any(|a| a.path().is_ident("test")) => {
            Some(source::calls(function.block.to_token_stream()))
        }
        Item::Macro(call) if call.ident.is_none() => {
            Some(source::identifiers(call.mac.to_token_stream()))
        }
        _ => None,
    }
}
