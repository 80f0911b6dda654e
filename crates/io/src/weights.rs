//! A model's parameters and buffers, under PyTorch's names.

use std::collections::BTreeMap;
use std::path::Path;

use gradwright_autodiff::__internal::tensor::derive_from;
use gradwright_autodiff::__internal::{expect_nothing_hidden, is_recording};
use gradwright_autodiff::{Module, Params, Tensor};

use crate::assign::fit;
use crate::format::{Contents, TensorSource};
use crate::{Error, Mismatch, finite, left_out, private_steps};

/// Writes the parameters and buffers of `model` to a safetensors file, atomically.
///
/// The numbers of a diverged run are refused with [`Error::NotFinite`]. To keep them for study,
/// call [`write_tensors`](crate::write_tensors) on the [`state_dict`].
#[track_caller]
pub fn save(model: &(impl Params + ?Sized), path: impl AsRef<Path>) -> Result<(), Error> {
    let mut contents = Contents::default();
    contents.add("", state_dict(model));
    private_steps::write(model, &mut contents);
    finite::check(&contents, &finite::param_names(model), path.as_ref())?;
    contents.write(path.as_ref())
}

/// Loads every parameter and buffer of `model`, in place.
///
/// `path` is a safetensors file, a training checkpoint, the `.index.json` of a model in shards, or
/// a folder with `model.safetensors` or its index. Floats are converted to the model's dtype. If
/// the file is damaged, or a tensor is missing, unexpected or of the wrong shape, the model is
/// untouched.
pub fn load(model: &mut (impl Module + ?Sized), path: impl AsRef<Path>) -> Result<(), Error> {
    load_file(model, path.as_ref(), true).map(drop)
}

/// Loads the tensors of a file that fit `model` in name and shape, and returns what did not.
///
/// It is an error if none fits.
pub fn load_partial(
    model: &mut (impl Module + ?Sized),
    path: impl AsRef<Path>,
) -> Result<Mismatch, Error> {
    load_file(model, path.as_ref(), false)
}

fn load_file(
    model: &mut (impl Module + ?Sized),
    path: &Path,
    strict: bool,
) -> Result<Mismatch, Error> {
    let contents = Contents::open_weights(path)?;
    // `safetensors.torch.save_model` stores tied weights once, and their other names as metadata.
    let (fitting, mut mismatch) =
        fit(model, contents.under(contents.model_prefix()), &contents.metadata);
    if strict {
        left_out::check(model, &contents, &mut mismatch).map_err(|fault| fault.at(path))?;
    }
    let enough = if strict { mismatch.is_empty() } else { !fitting.is_empty() };
    if !enough {
        return Err(mismatch.at(path));
    }
    fitting.assign(model, &contents, path)?;
    Ok(mismatch)
}

/// The parameters and then the saved buffers of `model`, as constants. They are not copied.
///
/// A pass refuses those that it took itself, because no gradient would reach the parameters.
#[track_caller]
pub fn state_dict(model: &(impl Params + ?Sized)) -> Vec<(String, Tensor)> {
    for (_, param) in model.named_params() {
        let _refused_if_it_is_on_another_rank: &Tensor = param;
    }
    state_or_placeholders(model)
}

/// The same, with a placeholder for each parameter that is on another rank.
#[track_caller]
pub(crate) fn state_or_placeholders(model: &(impl Params + ?Sized)) -> Vec<(String, Tensor)> {
    expect_nothing_hidden(model);
    let mut params = Vec::new();
    for (name, param) in model.named_params() {
        let param = param.or_placeholder();
        let mut value = param.detach();
        if is_recording() {
            derive_from(&mut value, param);
        }
        params.push((name, value));
    }
    let buffers = model.named_buffers().into_iter().filter(|(_, buffer)| buffer.is_saved());
    params.into_iter().chain(buffers.map(|(name, buffer)| (name, buffer.get()))).collect()
}

/// Like [`load`], from tensors in memory: use it to rename or drop some of a file's first.
pub fn load_state_dict(
    model: &mut (impl Module + ?Sized),
    tensors: &[(String, Tensor)],
) -> Result<(), Mismatch> {
    let sources: Vec<_> = tensors.iter().map(|(_, t)| TensorSource::Memory(t.detach())).collect();
    let given = tensors.iter().map(|(name, _)| name.as_str()).zip(&sources);
    let (fitting, mismatch) = fit(model, given.collect(), &BTreeMap::new());
    if !mismatch.is_empty() {
        return Err(mismatch);
    }
    fitting.assign(model, &Contents::default(), Path::new("")).expect("only a file can fail");
    Ok(())
}
