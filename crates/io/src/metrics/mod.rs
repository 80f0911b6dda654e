//! Scalars over a run's steps, for TensorBoard and for scripts.

mod events;
mod json_lines;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::error::invalid;
use crate::{Error, atomic};

const JSON_LINES: &str = "metrics.jsonl";
const EVENTS_PREFIX: &str = "events.out.tfevents.";
const EVENTS_SUFFIX: &str = ".gradwright";

/// Writes scalars to a folder, as a TensorBoard event file and as `metrics.jsonl`.
///
/// Nothing is buffered, so a kill loses at most the call in progress. A folder takes one writer at
/// a time: among several ranks, let the root log.
///
/// ```
/// use gradwright_io::Metrics;
/// # let folder = tempfile::tempdir()?;
///
/// let mut metrics = Metrics::create(&folder)?;
/// metrics.log(1, [("loss", 0.9), ("accuracy", 0.5)])?;
/// metrics.log(2, [("loss", 0.7)])?;
///
/// // The run was killed, and its checkpoint is from step 1.
/// let mut metrics = Metrics::resume(&folder, 1)?;
/// metrics.log(2, [("loss", 0.7)])?;
/// assert_eq!(std::fs::read_to_string(folder.path().join("metrics.jsonl"))?.lines().count(), 3);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Metrics {
    json_lines: Log,
    events: Log,
}

struct Scalar {
    step: usize,
    /// In seconds since 1970.
    time: f64,
    name: String,
    value: f64,
}

impl Metrics {
    /// Starts afresh in `folder`, making it if need be. Metrics that an earlier `Metrics` wrote
    /// there are deleted.
    pub fn create(folder: impl AsRef<Path>) -> Result<Self, Error> {
        Self::start(folder.as_ref(), &[], &[])
    }

    /// Continues after `step`, which is that of the checkpoint. What was logged for later steps is
    /// dropped, as the run will log it again. A folder without metrics starts afresh.
    pub fn resume(folder: impl AsRef<Path>, step: usize) -> Result<Self, Error> {
        let path = folder.as_ref().join(JSON_LINES);
        let saved = match fs::read(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Vec::new(),
            Err(cause) => return Err(Error::Read { path, cause }),
            Ok(saved) => saved,
        };
        let (mut lines, mut scalars) = (Vec::new(), Vec::new());
        for (line, number) in saved.split_inclusive(|&byte| byte == b'\n').zip(1..) {
            // A line without its end was cut short by a kill.
            if !line.ends_with(b"\n") || line.trim_ascii().is_empty() {
                continue;
            }
            let corrupt = || invalid!("line {number} is not a scalar; delete that line").at(&path);
            let scalar = json_lines::parse(line).ok_or_else(corrupt)?;
            if scalar.step <= step {
                lines.extend(line);
                scalars.push(scalar);
            }
        }
        Self::start(folder.as_ref(), &lines, &scalars)
    }

    /// Records named values at `step`. They need not be finite. TensorBoard keeps them as `f32`,
    /// and groups names by what comes before a `/`.
    pub fn log(
        &mut self,
        step: usize,
        scalars: impl IntoIterator<Item = (impl AsRef<str>, f64)>,
    ) -> Result<(), Error> {
        let time = now().as_secs_f64();
        let (mut lines, mut records) = (String::new(), Vec::new());
        for (name, value) in scalars {
            let scalar = Scalar { step, time, name: name.as_ref().to_owned(), value };
            lines += &json_lines::line(&scalar);
            records.extend(events::scalar(&scalar));
        }
        self.json_lines.append(lines.as_bytes())?;
        self.events.append(&records)
    }

    /// Waits until all that was logged is on the disk. Called before a checkpoint is saved, it
    /// ensures that not even a power cut loses a step that the checkpoint has.
    pub fn sync(&self) -> Result<(), Error> {
        [&self.json_lines, &self.events]
            .into_iter()
            .try_for_each(|log| log.file.sync_data().map_err(unwritable(&log.path)))
    }

    /// The event file is always rebuilt from the JSON lines, so the two cannot drift apart. It gets
    /// a new name, because a running TensorBoard never reads a part of a file twice.
    fn start(folder: &Path, lines: &[u8], scalars: &[Scalar]) -> Result<Self, Error> {
        fs::create_dir_all(folder).map_err(unwritable(folder))?;
        let json_lines = Log::start(folder.join(JSON_LINES), lines)?;
        remove_event_files(folder).map_err(unwritable(folder))?;

        let now = now();
        let mut records = events::opening(scalars.first().map_or(now.as_secs_f64(), |s| s.time));
        records.extend(scalars.iter().flat_map(events::scalar));
        let (seconds, micros) = (now.as_secs(), now.subsec_micros());
        let name = format!("{EVENTS_PREFIX}{seconds}.{micros:06}{EVENTS_SUFFIX}");
        Ok(Self { json_lines, events: Log::start(folder.join(name), &records)? })
    }
}

/// A file that grows by whole records.
#[derive(Debug)]
struct Log {
    path: PathBuf,
    file: File,
    length: u64,
}

impl Log {
    fn start(path: PathBuf, contents: &[u8]) -> Result<Self, Error> {
        let file = atomic::replace(&path, |mut file| file.write_all(contents))
            .and_then(|()| File::options().append(true).open(&path))
            .map_err(unwritable(&path))?;
        Ok(Self { path, file, length: contents.len() as u64 })
    }

    fn append(&mut self, records: &[u8]) -> Result<(), Error> {
        if let Err(cause) = self.file.write_all(records) {
            // Half a record, left by a full disk, would spoil those that follow.
            let _ = self.file.set_len(self.length);
            return Err(unwritable(&self.path)(cause));
        }
        self.length += records.len() as u64;
        Ok(())
    }
}

/// Removes our event files, and drafts of them that a kill left, which TensorBoard would also read.
fn remove_event_files(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.trim_start_matches('.').starts_with(EVENTS_PREFIX) && name.contains(EVENTS_SUFFIX) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

fn unwritable(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Write { path: path.to_owned(), cause }
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
