//! A model's files, in a folder or on the hub.

use std::fmt;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use gradwright::DType;
use serde_json::Value;

#[cfg(feature = "hub")]
use crate::hub::{Hub, Repository};
use crate::{Config, Error};

/// Where a model is, and how to load it. A file is downloaded when it is first needed.
#[derive(Debug)]
pub struct Pretrained {
    name: String,
    place: Place,
    pub(crate) dtype: DType,
    dropout: Option<f64>,
}

#[derive(Debug)]
enum Place {
    Folder(PathBuf),
    #[cfg(feature = "hub")]
    Hub(Box<Repository>),
}

impl Pretrained {
    /// A folder, or else a name on the Hugging Face hub, such as `distilbert/distilgpt2`.
    pub fn open(model: impl AsRef<Path>) -> Result<Self, Error> {
        let path = model.as_ref();
        let name = path.to_string_lossy();
        if path.is_dir() {
            return Ok(Self::at(&name, Place::Folder(path.to_owned())));
        }
        if path.exists() {
            return Err(Error::invalid(name, "it is a file; give the model's folder"));
        }
        #[cfg(feature = "hub")]
        return Self::on_hub(Hub::from_env(), &name);
        #[cfg(not(feature = "hub"))]
        Err(Error::invalid(name, "it is no folder, and a name needs the feature `hub`"))
    }

    /// A model on this hub, whatever the environment says.
    #[cfg(feature = "hub")]
    pub fn on_hub(hub: Hub, name: &str) -> Result<Self, Error> {
        Ok(Self::at(name, Place::Hub(Box::new(Repository::new(hub, name)?))))
    }

    fn at(name: &str, place: Place) -> Self {
        Self { name: name.to_owned(), place, dtype: DType::F32, dropout: None }
    }

    /// Loads the weights in this float type, and not in `f32`. Only frozen ones may be halves.
    #[must_use]
    #[track_caller]
    pub fn dtype(self, dtype: DType) -> Self {
        assert!(dtype.is_float(), "Pretrained::dtype: needs a float type, not {dtype}");
        Self { dtype, ..self }
    }

    /// Takes this for every probability of dropout in `config.json`.
    #[must_use]
    #[track_caller]
    pub fn dropout(self, p: f64) -> Self {
        assert!((0.0..=1.0).contains(&p), "Pretrained::dropout: {p} is outside 0..=1");
        Self { dropout: Some(p), ..self }
    }

    /// The path of one of the model's files, or `None` if it has no such file.
    pub fn find(&self, file: &str) -> Result<Option<PathBuf>, Error> {
        if !file.split('/').all(is_word) {
            return Err(Error::invalid(self, format!("{file:?} is no name of a file in it")));
        }
        match &self.place {
            Place::Folder(folder) => {
                let path = folder.join(file);
                let is_there = path.try_exists().map_err(Error::file(&path))?;
                Ok(is_there.then_some(path))
            }
            #[cfg(feature = "hub")]
            Place::Hub(repository) => repository.find(file),
        }
    }

    /// The path of a file that the model must have.
    pub fn file(&self, file: &str) -> Result<PathBuf, Error> {
        self.find(file)?.ok_or_else(|| self.lacks(file))
    }

    pub(crate) fn lacks(&self, what: &str) -> Error {
        match &self.place {
            Place::Folder(_) => Error::invalid(self, format!("the folder has no {what}")),
            #[cfg(feature = "hub")]
            Place::Hub(repository) => Error::invalid(self, repository.lacks(what)),
        }
    }

    /// The model's `config.json`.
    pub fn config(&self) -> Result<Config, Error> {
        self.required("config.json")
    }

    pub(crate) fn required(&self, file: &str) -> Result<Config, Error> {
        self.parse(file, Some(self.file(file)?))
    }

    /// A JSON file that the model may lack. Then every setting is unset.
    pub fn settings(&self, file: &str) -> Result<Config, Error> {
        self.parse(file, self.find(file)?)
    }

    fn parse(&self, file: &str, path: Option<PathBuf>) -> Result<Config, Error> {
        let place = format!("{file} of {self}");
        let json = match path {
            Some(path) => serde_json::from_str(&read_text(&path)?)
                .map_err(|error| Error::invalid(&place, error))?,
            None => Value::Null,
        };
        Ok(Config { place, json, dropout: self.dropout })
    }
}

/// The folder or the name, as it was given.
impl fmt::Display for Pretrained {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// Whether `word` is one part of a path that leads nowhere else, and is fit for an address.
pub(crate) fn is_word(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

/// Without a byte-order mark.
pub(crate) fn read_text(path: &Path) -> Result<String, Error> {
    let text = fs::read_to_string(path).map_err(Error::file(path))?;
    Ok(text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text))
}

/// Writes a small file, so that a kill leaves the old one or the new one.
pub(crate) fn write_whole(folder: &Path, name: &str, bytes: &[u8]) -> Result<(), Error> {
    let (draft, path) = (folder.join(format!(".{name}.partial")), folder.join(name));
    let write = || {
        let mut file = File::create(&draft)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::rename(&draft, &path)
    };
    write().map_err(Error::file(&path))
}
