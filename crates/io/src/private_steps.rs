//! The private steps that a model was trained with, as an entry of a file's metadata.

use gradwright_autodiff::__internal::PrivateSteps;
use gradwright_autodiff::Params;

use crate::error::{Fault, invalid};
use crate::format::{Contents, VERSION_KEY};

/// Rows of sampling rate, noise multiplier and steps, with all numbers parted by spaces.
pub(crate) const KEY: &str = "gradwright_private_steps";

/// Notes, for each setting, the most steps that any parameter of `model` has taken with it.
pub(crate) fn write(model: &(impl Params + ?Sized), contents: &mut Contents) {
    let mut rows: Vec<[f64; 3]> = Vec::new();
    for (_, param) in model.named_params() {
        let PrivateSteps::Taken(taken) = param.life().private_steps().clone() else { continue };
        for new in taken.iter() {
            match rows.iter_mut().find(|row| row[..2] == new[..2]) {
                Some(row) => row[2] = row[2].max(new[2]),
                None => rows.push(*new),
            }
        }
    }
    if !rows.is_empty() {
        let numbers: Vec<String> = rows.as_flattened().iter().map(f64::to_string).collect();
        contents.metadata.insert(KEY.into(), numbers.join(" "));
    }
}

/// What a file says of its model's private steps.
pub(crate) fn read(contents: &Contents) -> Result<PrivateSteps, Fault> {
    let Some(text) = contents.metadata.get(KEY) else {
        let is_version_1 = contents.metadata.get(VERSION_KEY).is_some_and(|version| version == "1");
        return Ok(if is_version_1 { PrivateSteps::Unknown } else { PrivateSteps::None });
    };
    let number = |word: &str| word.parse().ok().filter(|x| (0.0..f64::INFINITY).contains(x));
    let numbers: Vec<f64> = text.split(' ').map(number).collect::<Option<_>>().unwrap_or_default();
    match numbers.as_chunks::<3>() {
        (rows @ [_, ..], []) if rows.iter().all(|[rate, ..]| *rate > 0.0 && *rate <= 1.0) => {
            Ok(PrivateSteps::Taken(rows.into()))
        }
        _ => Err(invalid!("corrupt: `{KEY}` is no list of rates, noise multipliers and steps")),
    }
}
