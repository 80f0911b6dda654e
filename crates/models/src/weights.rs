//! From a model's files to its parameters.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use gradwright::io;
use gradwright::prelude::*;

#[cfg(feature = "pickle")]
use crate::pickle::read as read_pickle;
use crate::{Error, Pretrained};

/// The tensors of a model's files, on their way to the names and layouts of its parameters.
pub(crate) struct Weights<'a> {
    files: &'a Pretrained,
    pub tensors: BTreeMap<String, Tensor>,
}

impl<'a> Weights<'a> {
    /// Reads `<stem>.safetensors` or else `<pickle_stem>.bin`, whole or in shards.
    pub fn read_named(files: &'a Pretrained, stem: &str, pickle_stem: &str) -> Result<Self, Error> {
        let (safe, pickled) = (format!("{stem}.safetensors"), format!("{pickle_stem}.bin"));
        let mut tensors = BTreeMap::new();
        if let Some((path, _)) = locate(files, &safe)? {
            tensors.extend(io::read_tensors(path)?);
        } else if let Some((_, shards)) = locate(files, &pickled)? {
            for shard in shards {
                tensors.extend(read_pickle(&shard)?);
            }
        } else {
            return Err(files.lacks(&format!("{safe} or {pickled}")));
        }
        Ok(Self { files, tensors })
    }

    pub fn read(files: &'a Pretrained) -> Result<Self, Error> {
        Self::read_named(files, "model", "pytorch_model")
    }

    pub fn has(&self, prefix: &str) -> bool {
        self.tensors.keys().any(|name| name.starts_with(prefix))
    }

    /// The rows of a matrix, if there is one of this name.
    pub fn rows(&self, name: &str) -> Option<usize> {
        self.tensors.get(name).and_then(|tensor| tensor.shape().first().copied())
    }

    /// Renames each tensor, or drops it for `None`.
    pub fn rename(&mut self, new_name: impl Fn(&str) -> Option<String>) {
        let all = std::mem::take(&mut self.tensors).into_iter();
        self.tensors = all.filter_map(|(name, tensor)| Some((new_name(&name)?, tensor))).collect();
    }

    /// Keeps a tied matrix only under the name `kept`. A file may have it under either or both.
    pub fn tie(&mut self, kept: &str, other: &str) -> Result<(), Error> {
        let Some(copy) = self.tensors.remove(other) else { return Ok(()) };
        let tensor = self.tensors.entry(kept.to_owned()).or_insert_with(|| copy.clone());
        let is_alike = (tensor.shape(), tensor.dtype()) == (copy.shape(), copy.dtype());
        if is_alike && tensor.ne(&copy).sum(..).item::<i64>() == 0 {
            return Ok(());
        }
        let why = format!("`{other}` differs from `{kept}`, but config.json ties them");
        Err(Error::invalid(self.files, format!("{why}; set `tie_word_embeddings` to false")))
    }

    /// `model` with these values. Every one of them must fit.
    pub fn fill<M: Module>(mut self, mut model: M) -> Result<M, Error> {
        let dtype = self.files.dtype;
        // The model takes the tensors themselves. Only convolutions keep their order in memory.
        for (name, param) in model.named_params_mut() {
            if let Some(tensor) = self.tensors.get_mut(&name)
                && tensor.dtype().is_float()
                && tensor.shape() == param.shape()
                && tensor.rank() < 4
            {
                *tensor = tensor.to_dtype(dtype);
                *param = Param::new(tensor.clone());
            }
        }
        io::load_state_dict(&mut model, &Vec::from_iter(self.tensors)).map_err(|mismatch| {
            Error::invalid(self.files, format!("the weights do not fit config.json: {mismatch}"))
        })?;
        model.set_dtype(dtype);
        Ok(model)
    }
}

/// The file `name` or else its index, and the files that hold the tensors.
fn locate(files: &Pretrained, name: &str) -> Result<Option<(PathBuf, Vec<PathBuf>)>, Error> {
    if let Some(path) = files.find(name)? {
        return Ok(Some((path.clone(), vec![path])));
    }
    let name = format!("{name}.index.json");
    let Some(path) = files.find(&name)? else { return Ok(None) };
    let index = files.required(&name)?;
    let places = index.json["weight_map"].as_object();
    let shards: Option<BTreeSet<_>> =
        places.and_then(|places| places.values().map(|file| file.as_str()).collect());
    let shards = shards.ok_or_else(|| index.wrong("weight_map", "and must name files"))?;
    let shards = shards.into_iter().map(|shard| files.file(shard)).collect::<Result<_, _>>()?;
    Ok(Some((path, shards)))
}

#[cfg(not(feature = "pickle"))]
fn read_pickle(path: &std::path::Path) -> Result<Vec<(String, Tensor)>, Error> {
    Err(Error::invalid(path.display(), "reading it needs the feature `pickle`"))
}
