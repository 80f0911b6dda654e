//! The frozen parameters that a checkpoint leaves out, as an entry of its metadata.

use std::collections::BTreeMap;

use gradwright_autodiff::{Params, Tensor};
use serde_json::json;

use crate::Mismatch;
use crate::error::{Fault, invalid};
use crate::format::{Contents, MODEL, fingerprint};
use crate::mismatch::some_of;

/// Gives each one's fingerprint by its name.
const KEY: &str = "left_out";

/// Replaces the frozen parameters of `model` in `contents` by their fingerprints.
pub(crate) fn write(model: &(impl Params + ?Sized), contents: &mut Contents) {
    let mut prints = BTreeMap::new();
    for (name, param) in model.named_params().into_iter().filter(|(_, param)| param.is_frozen()) {
        contents.tensors.remove(&format!("{MODEL}{name}"));
        let print = fingerprint(&name, param);
        prints.insert(name, print);
    }
    if !prints.is_empty() {
        contents.metadata.insert(KEY.into(), json!(prints).to_string());
    }
}

/// Checks that `model` already holds what `contents` leaves out, which then is not `missing`.
pub(crate) fn check(
    model: &(impl Params + ?Sized),
    contents: &Contents,
    mismatch: &mut Mismatch,
) -> Result<(), Fault> {
    let Some(text) = contents.metadata.get(KEY) else { return Ok(()) };
    let prints: BTreeMap<String, String> = serde_json::from_str(text)
        .map_err(|_| invalid!("corrupt: `{KEY}` is no table of fingerprints"))?;
    mismatch.missing.retain(|name| !prints.contains_key(name));
    let params = model.named_params().into_iter();
    let params: BTreeMap<_, &Tensor> = params.map(|(name, param)| (name, &**param)).collect();
    let mut differing = Vec::new();
    for (name, print) in prints {
        match params.get(&name) {
            None => mismatch.unexpected.push(name),
            Some(param) if fingerprint(&name, param) != print => differing.push(name),
            Some(_) => {}
        }
    }
    if differing.is_empty() {
        return Ok(());
    }
    Err(invalid!(
        "it holds only what trains, and was saved beside other frozen values of {}; load the same \
         base model first",
        some_of(&differing)
    ))
}
