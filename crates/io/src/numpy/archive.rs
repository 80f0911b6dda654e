//! An `.npz` file: a zip archive of `.npy` files.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use flate2::read::DeflateDecoder;
use gradwright_autodiff::Tensor;
use rawzip::{CompressionMethod, FileReader, ZipArchive, ZipArchiveEntryWayfinder};

use super::header::Header;
use super::read_array;
use crate::error::{Fault, Quoted, invalid};
use crate::stream::allowed_count;

type Archive = ZipArchive<FileReader>;

struct Member {
    place: ZipArchiveEntryWayfinder,
    method: CompressionMethod,
}

pub(super) fn read(path: &Path) -> Result<Vec<(String, Tensor)>, Fault> {
    let mut buffer = vec![0; rawzip::RECOMMENDED_BUFFER_SIZE];
    let archive = ZipArchive::from_file(File::open(path)?, &mut buffer).map_err(damaged)?;
    let members = list(&archive, &mut buffer)?;

    // The headers come first, so that a file past the limit is refused before it is unpacked.
    let mut total = 0;
    for (name, member) in &members {
        let header = member.open(&archive).and_then(|mut input| Header::read(&mut *input));
        let count = header.and_then(|header| allowed_count(&header.shape, total));
        total += count.map_err(|fault| within(name, fault))?;
    }
    let arrays = members.into_iter().map(|(name, member)| {
        let array = member.open(&archive).and_then(|mut input| read_array(&mut *input));
        array.map_err(|fault| within(&name, fault)).map(|array| (name, array))
    });
    arrays.collect()
}

fn list(archive: &Archive, buffer: &mut [u8]) -> Result<BTreeMap<String, Member>, Fault> {
    let (mut members, mut packed_bytes) = (BTreeMap::new(), 0u64);
    let mut entries = archive.entries(buffer);
    while let Some(entry) = entries.next_entry().map_err(damaged)? {
        let name = String::from_utf8_lossy(entry.file_path().as_bytes());
        let name = name.strip_suffix(".npy").unwrap_or(&name);
        let member = Member { place: entry.wayfinder(), method: entry.compression_method() };
        if members.insert(name.to_owned(), member).is_some() {
            return Err(invalid!("two arrays are named {}", Quoted(name)));
        }
        packed_bytes = packed_bytes.saturating_add(entry.compressed_size_hint());
    }
    // Members that share their bytes are how a small archive takes unbounded time.
    if packed_bytes > archive.directory_offset() || (members.len() as u64) < archive.entries_hint()
    {
        return Err(invalid!("corrupt: the archive's directory does not match its contents"));
    }
    Ok(members)
}

impl Member {
    fn open<'a>(&self, archive: &'a Archive) -> Result<Box<dyn Read + 'a>, Fault> {
        let entry = archive.get_entry(self.place).map_err(damaged)?;
        let input: Box<dyn Read> = match self.method {
            CompressionMethod::STORE => Box::new(entry.reader()),
            CompressionMethod::DEFLATE => Box::new(DeflateDecoder::new(entry.reader())),
            other => return Err(invalid!("it is packed by method {other}, which is not NumPy's")),
        };
        Ok(Box::new(entry.verifying_reader(input)))
    }
}

fn damaged(error: rawzip::Error) -> Fault {
    invalid!("truncated, corrupt or not an .npz file: {error}")
}

fn within(name: &str, fault: Fault) -> Fault {
    match fault {
        Fault::Invalid(reason) => invalid!("array {}: {reason}", Quoted(name)),
        other => other,
    }
}
