//! How ranks tell each other which named tensors they hold.

use gradwright_autodiff::{DType, Tensor};

use crate::transport::wire::{dtype_of, word_of};

/// All of a named tensor but its values.
pub(crate) struct Listed {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<usize>,
}

pub(crate) fn to_words(tensors: &[(String, Tensor)]) -> Vec<u64> {
    let mut words = Vec::new();
    for (name, tensor) in tensors {
        words.extend([word_of(tensor.dtype()), tensor.rank() as u64]);
        words.extend(tensor.shape().iter().map(|&size| size as u64));
        write_text(name, &mut words);
    }
    words
}

pub(crate) fn from_words(mut words: &[u64]) -> Vec<Listed> {
    let mut all = Vec::new();
    while let Some((&[dtype, rank], rest)) = words.split_first_chunk::<2>() {
        let shape;
        (shape, words) = rest.split_at(rank as usize);
        all.push(Listed {
            name: read_text(&mut words),
            dtype: dtype_of(dtype).expect("a rank wrote it"),
            shape: shape.iter().map(|&size| size as usize).collect(),
        });
    }
    all
}

pub(crate) fn write_text(text: &str, words: &mut Vec<u64>) {
    let word = |bytes: &[u8]| bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
    words.push(text.len() as u64);
    words.extend(text.as_bytes().chunks(8).map(word));
}

/// Takes what [`write_text`] appended off the front of `words`.
pub(crate) fn read_text(words: &mut &[u64]) -> String {
    let length = *words.split_off_first().expect("a rank wrote it") as usize;
    let text = words.split_off(..length.div_ceil(8)).expect("a rank wrote it");
    let bytes: Vec<u8> = text.iter().flat_map(|word| word.to_le_bytes()).take(length).collect();
    String::from_utf8_lossy(&bytes).into_owned()
}
