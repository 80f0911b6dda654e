//! IDX files, data sets and batches.

use std::fs;
use std::path::Path;

use gradwright::io::read_idx;
use gradwright::prelude::*;
use gradwright_examples::data::{Dataset, digits, idx_folder};
use tempfile::{TempDir, tempdir};

use crate::{assert_mentions, file_of, panic_of};

/// Python's `gzip.compress` of an IDX file that holds the bytes 3, 1 and 4.
const GZIPPED: &[u8] = include_bytes!("fixtures/three-labels.gz");

fn idx(code: u8, shape: &[u32], data: &[u8]) -> Vec<u8> {
    let sizes = shape.iter().flat_map(|size| size.to_be_bytes());
    [0, 0, code, shape.len() as u8].into_iter().chain(sizes).chain(data.iter().copied()).collect()
}

fn read(bytes: &[u8], dtype: DType) -> Result<Tensor, gradwright::io::Error> {
    read_idx(file_of(bytes), dtype)
}

/// Three images of `side` by `side` to train on, and three to test on.
pub fn small_folder(side: u32) -> TempDir {
    let folder = tempdir().unwrap();
    let pixels: Vec<u8> = (0..3 * side * side).map(|at| (at * 51) as u8).collect();
    for (name, bytes) in [
        ("train-images-idx3-ubyte", &idx(8, &[3, side, side], &pixels)[..]),
        ("train-labels-idx1-ubyte.gz", GZIPPED),
        ("t10k-images.idx3-ubyte", &idx(8, &[3, side, side], &pixels)),
        ("T10K-labels-idx1-ubyte", &idx(8, &[3], &[0, 5, 2])),
    ] {
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    folder
}

#[test]
fn every_element_type_is_read() {
    let values = |bytes: &[u8]| read(bytes, DType::F64).unwrap().to_vec::<f64>();
    assert_eq!(values(GZIPPED), [3.0, 1.0, 4.0]);
    assert_eq!(values(&idx(0x08, &[1], &[0xfe])), [254.0]);
    assert_eq!(values(&idx(0x09, &[1], &[0xfe])), [-2.0]);
    assert_eq!(values(&idx(0x0b, &[1], &(-300i16).to_be_bytes())), [-300.0]);
    assert_eq!(values(&idx(0x0c, &[1], &16_777_217i32.to_be_bytes())), [16_777_217.0]);
    assert_eq!(values(&idx(0x0d, &[1], &0.5f32.to_be_bytes())), [0.5]);
    assert_eq!(values(&idx(0x0e, &[1], &0.1f64.to_be_bytes())), [0.1]);
}

#[test]
fn bad_files_give_one_line() {
    let refusal = |bytes: &[u8]| read(bytes, DType::I64).unwrap_err();
    for good in [GZIPPED, &idx(8, &[2, 2], &[1, 2, 3, 4])] {
        (0..good.len())
            .for_each(|length| assert_mentions(refusal(&good[..length]), &["truncated"]));
    }
    let mut corrupt = GZIPPED.to_vec();
    corrupt[GZIPPED.len() - 6] ^= 1;
    assert_mentions(refusal(&corrupt), &["corrupt"]);
    assert_mentions(refusal(&idx(8, &[1], &[1, 2])), &["more data than its shape [1]"]);
    assert_mentions(refusal(&idx(8, &[1_000_000, 28, 28], &[0])), &["truncated", "784000000"]);
    assert_mentions(refusal(&idx(8, &[u32::MAX; 3], &[0])), &["limit of 1000000000"]);
    assert_mentions(refusal(&idx(0x0d, &[1], &[0; 4])), &["holds floats"]);
    assert_mentions(refusal(b"<html>Not found</html>"), &["not an IDX file"]);
}

#[test]
fn a_folder_is_read_under_any_usual_names() {
    let split = idx_folder(small_folder(2)).unwrap();
    assert_eq!((split.train.images.shape(), split.classes()), (&[3, 1, 2, 2][..], 6));
    assert_eq!(split.train.images.to_vec::<f32>()[..6], [0.0, 0.2, 0.4, 0.6, 0.8, 1.0]);
    assert_eq!(split.train.labels[0].to_vec::<i64>(), [3, 1, 4]);
}

#[test]
fn a_folder_whose_files_disagree_is_refused() {
    let refusal = |name: &str, bytes: Option<Vec<u8>>| {
        let folder = small_folder(2);
        let path = folder.path().join(name);
        bytes.map_or_else(|| fs::remove_file(&path), |bytes| fs::write(&path, bytes)).unwrap();
        idx_folder(folder).unwrap_err()
    };
    let (images, labels) = ("train-images-idx3-ubyte", "T10K-labels-idx1-ubyte");
    assert_mentions(refusal(labels, None), &["has no t10k-labels-idx1-ubyte"]);
    assert_mentions(refusal(labels, Some(idx(8, &[2], &[0, 1]))), &[labels, "[2]", "3 images"]);
    assert_mentions(refusal(labels, Some(idx(9, &[3], &[0, 255, 1]))), &[labels, "label -1"]);
    assert_mentions(refusal(images, Some(GZIPPED.to_vec())), &[images, "shape [3]"]);
    assert_mentions(refusal(images, Some(idx(8, &[0, 2, 2], &[]))), &[images, "[0, 2, 2]"]);
    assert_mentions(refusal(images, Some(idx(8, &[3, 1, 1], &[0; 3]))), &["[2, 2]", "[1, 1]"]);
    assert_mentions(refusal("other-train-images-idx3-ubyte", Some(vec![])), &["both"]);
    assert_mentions(idx_folder(Path::new("no/such/folder")).unwrap_err(), &["no/such/folder"]);
}

#[test]
fn a_fifth_of_the_digits_is_held_out() {
    let split = digits();
    assert_eq!((split.train.len(), split.test.len(), split.classes()), (1438, 359, 10));
    assert_eq!(split.train.images.amax(..).item::<f32>(), 1.0);
}

#[test]
fn pairs_lie_at_offsets_0_and_8_and_merge_by_maximum() {
    let one = |ink, label: i64| Dataset {
        images: Tensor::full([1, 1, 28, 28], ink, DType::F32),
        labels: vec![Tensor::from_vec(vec![label], [1])],
    };
    let pair = one(0.25, 3).overlaid(&one(0.5, 7));
    assert_eq!(pair.image_size(), [36, 36]);
    let pixels = pair.images.to_vec::<f32>();
    let seen = [(7, 27), (7, 28), (8, 8), (28, 7), (35, 35)].map(|(y, x)| pixels[36 * y + x]);
    assert_eq!(seen, [0.25, 0.0, 0.5, 0.0, 0.5]);
    assert_eq!(pair.labels.iter().map(Tensor::item).collect::<Vec<i64>>(), [3, 7]);
}

#[test]
fn each_epoch_holds_every_sample_once_in_a_new_order() {
    let drawn = |batches: Batches, count| -> Vec<Vec<i64>> {
        batches.take(count).map(|batch| batch.to_vec()).collect()
    };
    let all = drawn(Batches::new(10, 4, 1), 6);
    assert_eq!(all.iter().map(Vec::len).collect::<Vec<_>>(), [4, 4, 2, 4, 4, 2]);
    assert_ne!(all[..3], all[3..]);
    assert_ne!(all, drawn(Batches::new(10, 4, 2), 6));
    for epoch in all.chunks(3) {
        let mut samples = epoch.concat();
        samples.sort();
        assert_eq!(samples, (0..10).collect::<Vec<_>>());
    }

    let (mut stopped, mut resumed) = (Batches::new(10, 4, 1), Batches::new(10, 4, 1));
    stopped.nth(3);
    resumed.seek(stopped.position());
    assert_eq!((resumed.position(), resumed.epoch(), resumed.per_epoch()), (14, 1, 3));
    assert_eq!(drawn(resumed, 2), all[4..]);
    assert_mentions(panic_of(|| Batches::new(10, 0, 1)), &["batch size"]);
}
