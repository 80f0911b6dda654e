//! Random files for the parsers: none may panic, and a well-formed table must come back as written.

use std::fs;

use gradwright::io::{CsvOptions, Error, read_csv, read_idx, read_npy, read_npz};
use gradwright::prelude::*;
use proptest::collection::vec;
use proptest::prelude::{Strategy, any, prop_assert_eq, proptest};
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};

use crate::numpy_files::{fixture, npy};
use crate::{assert_mentions, file_of};

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Config::default() }
}

/// The value, after checking that an error is one line.
#[track_caller]
fn accepted<T>(result: Result<T, Error>) -> Option<T> {
    result.inspect_err(|error| assert_mentions(error, &[])).ok()
}

/// A fixture with a few bytes changed.
fn mutated(name: &str) -> impl Strategy<Value = Vec<u8>> + use<> {
    let good = fs::read(fixture(name)).unwrap();
    vec(any::<(Index, u8)>(), 1..4).prop_map(move |changes| {
        let mut bytes = good.clone();
        changes.into_iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte);
        bytes
    })
}

fn joined(pieces: &'static [&'static str], most: usize) -> impl Strategy<Value = String> {
    vec(select(pieces), 0..most).prop_map(|pieces| pieces.concat())
}

const CSV_PIECES: &[&str] = &[
    ",", ",", ";", "\t", "\n", "\n", "\r", "\"", " ", "a", "B", "é", "1", "234", ".", "-", "−",
    "e", "\0", "\u{feff}", "sep=", "total", "NA",
];
const SIZES: &[&str] = &["0,", "1,", "2,", "3", "-", "L", ",", "4294967296,", "9", ")", "'"];

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_text_is_a_table_or_one_line(
        texts in vec(joined(CSV_PIECES, 40), 8),
        header in proptest::option::weighted(0.3, 0..4usize),
    ) {
        let mut options = CsvOptions::default();
        options.header = header;
        for table in texts.iter().filter_map(|text| accepted(read_csv(file_of(text), &options))) {
            for name in table.columns() {
                if let Some(numbers) = accepted(table.numbers(&[name], DType::F64)) {
                    prop_assert_eq!(numbers.shape(), [table.rows(), 1]);
                }
                if let Some(classes) = accepted(table.classes(name)) {
                    let largest = classes.labels.to_vec::<i64>().into_iter().max();
                    prop_assert_eq!(largest, Some(classes.names.len() as i64 - 1));
                }
            }
        }
    }

    #[test]
    fn a_written_table_is_read_back_or_called_ambiguous(
        rows in vec((-99_999..99_999i32, 0..5usize, "x[a-c,;|\t\n\" ]{0,6}x"), 1..8),
        separator in select(&[",", ";", "\t", "|"][..]),
        mark in select(&[".", ","][..]),
        title in select(&["", "Report\n", "Sales, 2024\n\n"][..]),
    ) {
        let quoted = |cell: &str| match cell.contains(separator) || cell.contains(['"', '\n']) {
            true => format!("\"{}\"", cell.replace('"', "\"\"")),
            false => cell.to_owned(),
        };
        let (mut text, mut values) = (format!("{title}n{separator}kind\n"), Vec::new());
        for (digits, places, label) in &rows {
            let value = f64::from(*digits) / 10f64.powi(*places as i32);
            let number = format!("{value:.places$}").replace('.', mark);
            text += &format!("{}{separator}{}\n", quoted(&number), quoted(label));
            values.push(value);
        }
        let mut options = CsvOptions::default();
        options.verbatim = true;
        let table = read_csv(file_of(&text), &options).expect(&text);
        match table.numbers(&["n"], DType::F64) {
            Ok(numbers) => prop_assert_eq!(numbers.to_vec::<f64>(), values),
            Err(error) => assert_mentions(error, &["ambiguous"]),
        }
        let classes = table.classes("kind").unwrap();
        for (class, (_, _, label)) in classes.labels.to_vec::<i64>().into_iter().zip(&rows) {
            prop_assert_eq!(&classes.names[class as usize], label);
        }
    }

    #[test]
    fn any_shape_is_an_array_of_all_its_bytes_or_one_line(
        sizes in joined(SIZES, 4),
        order in select(&["True", "False"][..]),
        data in vec(any::<u8>(), 0..4),
    ) {
        let header = format!("{{'descr': '|u1', 'fortran_order': {order}, 'shape': ({sizes})}}");
        if let Some(array) = accepted(read_npy(file_of(npy(&header, &data)))) {
            prop_assert_eq!(array.to_vec::<i64>().len(), data.len());
        }
    }

    #[test]
    fn damaged_arrays_are_read_or_one_line(
        array in mutated("version-2.npy"),
        archive in mutated("deflated.npz"),
        idx in vec(select(&[0u8, 0, 0, 1, 2, 255][..]), 0..14),
    ) {
        accepted(read_npy(file_of(array)));
        accepted(read_npz(file_of(archive)));
        accepted(read_idx(file_of([&[0, 0, 8], &idx[..]].concat()), DType::F32));
    }
}
