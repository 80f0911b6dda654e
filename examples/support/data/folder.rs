//! A folder of the four IDX files of MNIST, Fashion-MNIST and the like.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use gradwright::io::read_idx;
use gradwright::prelude::*;

use super::{Dataset, Failure, Split};

/// A larger label is surely a fault, and would size the model's last layer.
const MAX_LABEL: i64 = 65_535;

/// Reads `train-images-idx3-ubyte`, `train-labels-idx1-ubyte` and their `t10k-` counterparts.
///
/// Names may end in `.gz`, have a prefix, say `test` for `t10k`, or have dots for dashes. Pixels
/// are divided by 255.
pub fn idx_folder(folder: impl AsRef<Path>) -> Result<Split, Failure> {
    let folder = Folder::list(folder.as_ref())?;
    let train = folder.find_pair(&["train"])?;
    let test = folder.find_pair(&["t10k", "test"])?;
    let split = Split { train: read_pair(train)?, test: read_pair(test)? };
    let (ours, theirs) = (split.test.image_size(), split.train.image_size());
    if ours != theirs {
        let (test, train) = (test[0].display(), train[0].display());
        return Err(format!("{test} has images of {ours:?}, but {train} has {theirs:?}").into());
    }
    Ok(split)
}

struct Folder<'a> {
    path: &'a Path,
    /// By name in its usual spelling, so a file and its gzipped copy count as one.
    files: BTreeMap<String, PathBuf>,
}

impl<'a> Folder<'a> {
    fn list(path: &'a Path) -> Result<Self, Failure> {
        let unreadable = |error| format!("cannot read the folder {}: {error}", path.display());
        let mut paths: Vec<_> =
            fs::read_dir(path).map_err(unreadable)?.flatten().map(|entry| entry.path()).collect();
        paths.sort();
        let mut files = BTreeMap::new();
        for path in paths.into_iter().filter(|path| path.is_file()) {
            let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
            if !name.starts_with('.') {
                files.entry(name.trim_end_matches(".gz").replace('.', "-")).or_insert(path);
            }
        }
        Ok(Self { path, files })
    }

    fn find_pair(&self, parts: &[&str]) -> Result<[&Path; 2], Failure> {
        Ok([self.find(parts, "images-idx3-ubyte")?, self.find(parts, "labels-idx1-ubyte")?])
    }

    fn find(&self, parts: &[&str], kind: &str) -> Result<&Path, Failure> {
        let fits = |name: &str| parts.iter().any(|part| name.ends_with(&format!("{part}-{kind}")));
        let mut found = self.files.iter().filter(|(name, _)| fits(name)).map(|(_, path)| path);
        Err(match (found.next(), found.next()) {
            (Some(path), None) => return Ok(path),
            (Some(a), Some(b)) => {
                format!(
                    "both {} and {} fit; keep one data set in a folder",
                    a.display(),
                    b.display()
                )
            }
            _ => format!("{} has no {}-{kind}, gzipped or not", self.path.display(), parts[0]),
        }
        .into())
    }
}

fn read_pair([image_file, label_file]: [&Path; 2]) -> Result<Dataset, Failure> {
    let labels = read_idx(label_file, DType::I64)?;
    let images = read_idx(image_file, DType::F32)?;
    let (image_file, label_file) = (image_file.display(), label_file.display());
    let &[count @ (1..), height @ (1..), width @ (1..)] = images.shape() else {
        let shape = images.shape();
        return Err(format!("{image_file} has shape {shape:?}, not [images, height, width]").into());
    };
    if labels.shape() != [count] {
        let shape = labels.shape();
        return Err(format!(
            "{label_file} has shape {shape:?}, but {image_file} has {count} images"
        )
        .into());
    }
    if let Some(label) = labels.to_vec::<i64>().iter().find(|l| !(0..=MAX_LABEL).contains(*l)) {
        return Err(format!("{label_file} has the label {label}, outside 0 to {MAX_LABEL}").into());
    }
    Ok(Dataset { images: images.reshape([count, 1, height, width]) / 255.0, labels: vec![labels] })
}
