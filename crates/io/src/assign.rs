//! Matching named values to a model, and writing them over its own.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use gradwright_autodiff::__internal::tensor::{can_overwrite, try_blank_like};
use gradwright_autodiff::{Buffer, Device, Module, Params, Tensor, with_device};

use crate::error::{Fault, shape_text};
use crate::format::{Contents, TensorSource};
use crate::weights::state_or_placeholders;
use crate::{Error, Mismatch, private_steps};

/// The buffer that many published files lack. PyTorch does not ask for it either.
const OPTIONAL: &str = "num_batches_tracked";

/// Values that fit a model, under its names.
pub(crate) struct Fitting<'a>(BTreeMap<String, &'a TensorSource>);

/// Those of `given` that fit `model`, and the rest. A name that is not given may be a key of
/// `aliases`, whose value is one that is.
pub(crate) fn fit<'a>(
    model: &(impl Params + ?Sized),
    given: Vec<(&'a str, &'a TensorSource)>,
    aliases: &BTreeMap<String, String>,
) -> (Fitting<'a>, Mismatch) {
    let (mut fitting, mut mismatch) = (BTreeMap::new(), Mismatch::default());
    let mut sources = BTreeMap::new();
    for (name, source) in given {
        if sources.insert(name, source).is_some() {
            mismatch.unexpected.push(name.to_owned());
        }
    }
    let mut unused: BTreeSet<&str> = sources.keys().copied().collect();
    for (name, old) in state_or_placeholders(model) {
        let find = |name: &String| sources.get_key_value(name.as_str());
        let Some((given_as, &new)) = find(&name).or_else(|| find(aliases.get(&name)?)) else {
            if name.rsplit('.').next() != Some(OPTIONAL) {
                mismatch.missing.push(name);
            }
            continue;
        };
        unused.remove(given_as);
        match difference(new, &old) {
            Some(how) => mismatch.misshaped.push((name, how)),
            None => drop(fitting.insert(name, new)),
        }
    }
    mismatch.unexpected.extend(unused.into_iter().map(str::to_owned));
    (Fitting(fitting), mismatch)
}

fn difference(new: &TensorSource, old: &Tensor) -> Option<String> {
    let to = old.dtype();
    match new.dtype() {
        Err(stored) => Some(format!("has type {stored}, which gradwright cannot hold")),
        _ if new.shape() != old.shape() => {
            let [new, old] = [new.shape(), old.shape()].map(shape_text);
            Some(format!("has shape {new}, and the model needs {old}"))
        }
        Ok(from) if from == to || (from.is_float() && to.is_float()) => None,
        Ok(from) => Some(format!("is {from}, and the model needs {to}")),
    }
}

impl Fitting<'_> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Writes the values, which are among `contents`, in place. Errors name `path`.
    ///
    /// All that can fail is done first: the memory is claimed, and the files are read through.
    pub fn assign(
        self,
        model: &mut (impl Module + ?Sized),
        contents: &Contents,
        path: &Path,
    ) -> Result<(), Error> {
        let room_like = |old: &Tensor| {
            let short = || Fault::out_of_memory(old.dtype(), old.shape()).at(path);
            try_blank_like(old).ok_or_else(short)
        };
        let needs_room = |name: &String, old: &Tensor| {
            matches!(self.0.get(name), Some(TensorSource::File(_))) && !can_overwrite(old)
        };
        // A tensor that shares its elements needs new ones.
        let mut rooms = BTreeMap::new();
        let mut claim = |name: String, old: &Tensor| {
            if needs_room(&name, old) {
                rooms.insert(name, room_like(old)?);
            }
            Ok::<_, Error>(())
        };
        for (name, param) in model.named_params() {
            if param.is_here() {
                claim(name, param)?;
            }
        }
        for (name, buffer) in model.named_buffers() {
            edit(buffer, |old| claim(name, old))?;
        }
        self.0.values().try_for_each(|source| source.check())?;
        contents.verify()?;
        let private_steps = private_steps::read(contents).map_err(|fault| fault.at(path))?;

        let mut write = |name: &String, target: &mut Tensor| {
            let room = rooms.remove(name);
            if needs_room(name, target) {
                *target = room.map_or_else(|| room_like(target), Ok)?;
            }
            self.0[name].write_to(target).map_err(|error| Error::PartlyLoaded(Box::new(error)))
        };
        for (name, param) in model.named_params_mut() {
            if self.0.contains_key(&name) {
                let mut written = Ok(());
                if param.is_here() {
                    param.update(|target| written = write(&name, target));
                }
                param.life().inherit(private_steps.clone());
                written?;
            }
        }
        for (name, buffer) in model.named_buffers() {
            if self.0.contains_key(&name) {
                edit(buffer, |target| write(&name, target))?;
            }
        }
        Ok(())
    }
}

/// Takes the value out of `buffer` meanwhile, so that the buffer does not count as sharing it.
fn edit<T>(buffer: &Buffer, edit: impl FnOnce(&mut Tensor) -> T) -> T {
    let mut value = buffer.get();
    buffer.set(
        with_device(Device::Cpu, || Tensor::full([], 0.0, value.dtype())).expand(value.shape()),
    );
    let result = edit(&mut value);
    buffer.set(value);
    result
}
