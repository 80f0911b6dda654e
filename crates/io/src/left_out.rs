//! The frozen parameters that a checkpoint leaves out, as an entry of its metadata.

use std::collections::BTreeMap;

use gradwright_autodiff::Params;
use serde_json::json;

use crate::error::{Fault, invalid};
use crate::format::{Contents, MODEL, fingerprint};
use crate::mismatch::some_of;
use crate::{Checkpoint, Mismatch};

/// Gives each one's fingerprint by its name.
const KEY: &str = "left_out";

/// Replaces the frozen parameters of `model` in `contents` by their fingerprints.
pub(crate) fn write(model: &(impl Params + ?Sized), contents: &mut Contents) {
    let mut prints = BTreeMap::new();
    let params = model.named_params().into_iter();
    for (name, param) in params.filter(|(_, param)| param.is_frozen() && param.is_here()) {
        contents.tensors.remove(&format!("{MODEL}{name}"));
        let print = fingerprint(&name, param);
        prints.insert(name, print);
    }
    if !prints.is_empty() {
        contents.metadata.insert(KEY.into(), json!(prints).to_string());
    }
}

/// What the ranks need to write one such checkpoint together.
#[doc(hidden)]
impl Checkpoint {
    /// The fingerprints, as text.
    pub fn left_out(&self) -> &str {
        self.contents.metadata.get(KEY).map_or("{}", String::as_str)
    }

    /// Adds those of another rank, in place of its tensors.
    pub fn add_left_out(&mut self, other: &str) {
        let read =
            |text| serde_json::from_str::<BTreeMap<String, String>>(text).unwrap_or_default();
        let mut prints = read(self.left_out());
        for (name, print) in read(other) {
            if self.contents.on_other_ranks.remove(&format!("{MODEL}{name}")) {
                prints.insert(name, print);
            }
        }
        if !prints.is_empty() {
            self.contents.metadata.insert(KEY.into(), json!(prints).to_string());
        }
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
    let params = BTreeMap::from_iter(model.named_params());
    let mut differing = Vec::new();
    for (name, print) in prints {
        match params.get(&name) {
            None => mismatch.unexpected.push(name),
            // One that is on another rank is checked there.
            Some(param) if param.is_here() && fingerprint(&name, param) != print => {
                differing.push(name)
            }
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
