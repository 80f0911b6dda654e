//! NumPy's element types, such as `<f4`.

use gradwright_autodiff::Tensor;
use half::f16;

use crate::error::{Fault, Quoted, invalid};
use crate::format::decode;

pub(super) struct ElementType {
    kind: u8,
    pub width: usize,
    big_endian: bool,
}

impl ElementType {
    pub fn parse(name: &str) -> Result<Self, Fault> {
        let held = match *name.as_bytes() {
            [order @ (b'<' | b'>' | b'|'), kind @ (b'b' | b'i' | b'u'), width @ b'1']
            | [order @ (b'<' | b'>'), kind @ (b'i' | b'u' | b'f'), width @ (b'2' | b'4' | b'8')] => {
                let width = usize::from(width - b'0');
                return Ok(Self { kind, width, big_endian: order == b'>' });
            }
            [_, b'O', ..] => "pickled Python objects",
            [_, b'U' | b'S', ..] => "text",
            [_, b'M' | b'm', ..] => "dates or durations",
            [_, b'c', ..] => "complex numbers",
            [b'<' | b'>', b'f', ..] => "long doubles",
            _ => "an unknown type",
        };
        Err(invalid!("it holds {held} ({}); convert it with `astype`", Quoted(name)))
    }

    pub fn decode(&self, mut bytes: Vec<u8>, shape: &[usize]) -> Result<Tensor, Fault> {
        if self.big_endian {
            bytes.chunks_exact_mut(self.width).for_each(<[u8]>::reverse);
        }
        Ok(match (self.kind, self.width) {
            (b'b', _) => decode(&bytes, shape, |[b]| b != 0),
            (b'f', 2) => decode(&bytes, shape, |b| f16::from_le_bytes(b).to_f32()),
            (b'f', 4) => decode(&bytes, shape, f32::from_le_bytes),
            (b'f', _) => decode(&bytes, shape, f64::from_le_bytes),
            (b'i', 1) => decode(&bytes, shape, |b| i64::from(i8::from_le_bytes(b))),
            (b'i', 2) => decode(&bytes, shape, |b| i64::from(i16::from_le_bytes(b))),
            (b'i', 4) => decode(&bytes, shape, |b| i64::from(i32::from_le_bytes(b))),
            (b'u', 1) => decode(&bytes, shape, |[b]| i64::from(b)),
            (b'u', 2) => decode(&bytes, shape, |b| i64::from(u16::from_le_bytes(b))),
            (b'u', 4) => decode(&bytes, shape, |b| i64::from(u32::from_le_bytes(b))),
            (b'u', _) if bytes.as_chunks().0.iter().any(|&b| i64::from_le_bytes(b) < 0) => {
                return Err(invalid!("it holds a uint64 that is too large for i64"));
            }
            _ => decode(&bytes, shape, i64::from_le_bytes),
        })
    }
}
