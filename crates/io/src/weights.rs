//! A model's parameters and buffers, under PyTorch's names.

use std::collections::BTreeMap;
use std::path::Path;

use gradwright_autodiff::__private::tensor::update::laid_out_like;
use gradwright_autodiff::{Module, Params, Tensor};

use crate::checkpoint::MODEL;
use crate::format::Contents;
use crate::{Error, Mismatch, write_tensors};

/// Writes the parameters and buffers of `model` to a safetensors file, atomically.
#[track_caller]
pub fn save(model: &(impl Params + ?Sized), path: impl AsRef<Path>) -> Result<(), Error> {
    write_tensors(&state_dict(model), path)
}

/// Loads every parameter and buffer of `model` from a safetensors file or a training checkpoint.
///
/// Floats are converted to the model's dtype. The error names every tensor that is missing,
/// unexpected or of the wrong shape, and then the model is untouched.
pub fn load(model: &mut (impl Module + ?Sized), path: impl AsRef<Path>) -> Result<(), Error> {
    let path = path.as_ref();
    load_state_dict(model, &read_weights(path)?).map_err(|mismatch| mismatch.at(path))
}

/// Loads the tensors of a file that fit `model` in name and shape, and returns what did not.
///
/// It is an error if none fits.
pub fn load_partial(
    model: &mut (impl Module + ?Sized),
    path: impl AsRef<Path>,
) -> Result<Mismatch, Error> {
    let path = path.as_ref();
    let (values, mismatch) = fit(state_dict(model), &read_weights(path)?);
    if values.is_empty() {
        return Err(mismatch.at(path));
    }
    assign(model, values);
    Ok(mismatch)
}

/// The parameters and then the buffers of `model`, as constants. They are not copied.
pub fn state_dict(model: &(impl Params + ?Sized)) -> Vec<(String, Tensor)> {
    let params = model.named_params().into_iter().map(|(name, param)| (name, param.detach()));
    let buffers = model.named_buffers().into_iter().map(|(name, buffer)| (name, buffer.get()));
    params.chain(buffers).collect()
}

/// Like [`load`], from tensors in memory: use it to rename or drop some of a file's first.
pub fn load_state_dict(
    model: &mut (impl Module + ?Sized),
    tensors: &[(String, Tensor)],
) -> Result<(), Mismatch> {
    let (values, mismatch) = fit(state_dict(model), tensors);
    if !mismatch.is_empty() {
        return Err(mismatch);
    }
    assign(model, values);
    Ok(())
}

fn read_weights(path: &Path) -> Result<Vec<(String, Tensor)>, Error> {
    let contents = Contents::read(path)?;
    Ok(contents.under(if contents.is_checkpoint() { MODEL } else { "" }))
}

/// The given tensors that fit those `held`, converted to take their place, and the rest.
fn fit(
    held: Vec<(String, Tensor)>,
    given: &[(String, Tensor)],
) -> (BTreeMap<String, Tensor>, Mismatch) {
    let (mut values, mut mismatch) = (BTreeMap::new(), Mismatch::default());
    let mut unused = BTreeMap::new();
    for (name, tensor) in given {
        if unused.insert(name, tensor).is_some() {
            mismatch.unexpected.push(name.clone());
        }
    }
    for (name, old) in held {
        let Some(new) = unused.remove(&name) else {
            mismatch.missing.push(name);
            continue;
        };
        let (from, to) = (new.dtype(), old.dtype());
        if new.shape() != old.shape() {
            let how = format!("has shape {:?}, and the model needs {:?}", new.shape(), old.shape());
            mismatch.misshaped.push((name, how));
        } else if from != to && !(from.is_float() && to.is_float()) {
            mismatch.misshaped.push((name, format!("is {from}, and the model needs {to}")));
        } else {
            // Strides can decide the order of a sum, and a resumed run must repeat it bit for bit.
            values.insert(name, laid_out_like(&new.detach().to_dtype(to), &old));
        }
    }
    mismatch.unexpected.extend(unused.into_keys().cloned());
    (values, mismatch)
}

fn assign(model: &mut (impl Module + ?Sized), mut values: BTreeMap<String, Tensor>) {
    for (name, param) in model.named_params_mut() {
        values.remove(&name).into_iter().for_each(|value| param.set(value));
    }
    for (name, buffer) in model.named_buffers() {
        values.remove(&name).into_iter().for_each(|value| buffer.set(value));
    }
}
