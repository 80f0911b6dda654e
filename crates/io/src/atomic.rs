//! Replacing a file so that no moment shows half of it.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

const DRAFT_SUFFIX: &str = ".partial";

/// Has `write` fill a draft beside `path`, syncs it, and renames it to `path`.
pub(crate) fn replace(path: &Path, write: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
    static DRAFTS: AtomicU64 = AtomicU64::new(0);

    let old = fs::metadata(path).ok();
    // A rename would put a plain file in the place of a device or a pipe.
    let Some(name) = path.file_name().filter(|_| old.as_ref().is_none_or(fs::Metadata::is_file))
    else {
        return Err(io::Error::other("it is not a regular file"));
    };
    let folder = path.parent().filter(|p| !p.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let prefix = format!(".{}.", name.display());
    remove_abandoned_drafts(folder, &prefix);

    let (draft, file) = loop {
        let (process, number) = (std::process::id(), DRAFTS.fetch_add(1, Ordering::Relaxed));
        let draft = folder.join(format!("{prefix}{process}-{number}{DRAFT_SUFFIX}"));
        match File::create_new(&draft) {
            // In a container, a killed process may have had the same id.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            file => break (draft, file?),
        }
    };
    // The lock marks the draft as live. Where locks do not exist, no draft is ever removed.
    let _ = file.try_lock();
    if let Some(old) = old {
        // Some file systems have no permissions to carry over.
        let _ = file.set_permissions(old.permissions());
    }
    let placed =
        write(&file).and_then(|()| file.sync_all()).and_then(|()| fs::rename(&draft, path));
    if placed.is_err() {
        let _ = fs::remove_file(&draft);
    }
    placed.and_then(|()| sync_folder(folder))
}

/// Frees the space of saves that were killed. Failing to is no reason to fail this save.
fn remove_abandoned_drafts(folder: &Path, prefix: &str) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let id = name.to_str().and_then(|n| n.strip_prefix(prefix)?.strip_suffix(DRAFT_SUFFIX));
        if id.is_some_and(|id| id.chars().all(|c| c.is_ascii_digit() || c == '-'))
            && File::open(entry.path()).is_ok_and(|draft| draft.try_lock().is_ok())
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}

/// Makes the rename itself survive a power cut, where folders can be synced.
fn sync_folder(folder: &Path) -> io::Result<()> {
    use io::ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
    match File::open(folder).and_then(|folder| folder.sync_all()) {
        Err(error) if matches!(error.kind(), InvalidInput | PermissionDenied | Unsupported) => {
            Ok(())
        }
        other => other,
    }
}
