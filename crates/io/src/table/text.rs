//! From a file to its text.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

use crate::error::{Fault, Quoted, invalid};

/// Even at three bytes of text for each, an offset fits in a `u32`.
const MAX_BYTES: u64 = 1 << 30;

/// The text, with `\n` for every kind of line end.
pub(super) fn read(path: &Path, encoding: Option<&str>) -> Result<String, Fault> {
    let bytes = read_bytes(path)?;
    let encoding = match (encoding, &bytes[..]) {
        (_, [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..]) => {
            return Err(invalid!("it is a workbook or an archive; save the table as CSV"));
        }
        (_, [0x1f, 0x8b, ..]) => return Err(invalid!("it is gzipped; unpack it first")),
        (_, [0x93, b'N', b'U', b'M', b'P', b'Y', ..] | [0, 0, ..]) => {
            return Err(invalid!("it is binary data, not CSV"));
        }
        (Some(name), _) => Encoding::for_label(name.as_bytes())
            .ok_or_else(|| invalid!("{} is not the name of an encoding", Quoted(name)))?,
        (None, [_, 0, ..]) => UTF_16LE,
        (None, [0, ..]) => UTF_16BE,
        (None, _) if str::from_utf8(&bytes).is_ok() => UTF_8,
        (None, _) => WINDOWS_1252,
    };
    // This obeys a byte-order mark, and removes it.
    let (text, encoding, malformed) = encoding.decode(&bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    if malformed {
        let line = text.chars().take_while(|&c| c != '\u{fffd}').filter(|&c| c == '\n').count() + 1;
        return Err(invalid!("line {line} is not valid {}", encoding.name()));
    }
    Ok(text)
}

fn read_bytes(path: &Path) -> Result<Vec<u8>, Fault> {
    let (file, mut bytes) = (File::open(path)?, Vec::new());
    // A pipe has no length, so the read is bounded too.
    if file.metadata()?.len() > MAX_BYTES
        || file.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_BYTES
    {
        return Err(invalid!("it is larger than 1 GiB, the limit for a table"));
    }
    Ok(bytes)
}
