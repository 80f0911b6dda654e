//! Finding a table in a text: its separator, and the line with the names of its columns.

use std::collections::BTreeMap;
use std::iter::repeat_n;

use super::CsvOptions;
use super::number::any_reading;
use super::rows::{Row, Rows};
use crate::error::{Fault, invalid};

/// A tie goes to the earliest, as commas are also found within names and numbers.
const SEPARATORS: [char; 4] = ['\t', ';', '|', ','];
/// The layout is judged from this many rows.
const SAMPLE_ROWS: usize = 200;

pub(super) struct Layout<'a> {
    pub separator: char,
    /// Its line is 0 if the names are made up.
    pub header: Row<'a>,
    pub body: Rows<'a>,
}

impl<'a> Layout<'a> {
    pub fn find(text: &'a str, options: &CsvOptions) -> Result<Self, Fault> {
        let declared = declared_separator(text);
        let top = if declared.is_some() { 2 } else { 1 };
        let start = options.header.map_or(top, |line| line.max(top));
        let separator = options.separator.or(declared);
        let separator = separator.unwrap_or_else(|| likeliest_separator(text, start));

        let mut body = Rows::new(text, start, separator);
        let sample: Vec<_> = body.clone().take(SAMPLE_ROWS).collect::<Result<_, _>>()?;
        let first =
            sample.first().ok_or_else(|| invalid!("it has no rows from line {start} on"))?;
        let header = match options.header {
            Some(0) => {
                let named = first.cells.iter().rposition(|cell| !cell.is_empty()).unwrap_or(0) + 1;
                Row { line: 0, cells: (1..=named).map(|n| n.to_string().into()).collect() }
            }
            Some(_) => body.next().expect("the sample has it")?,
            None => body.nth(header_position(&sample)?).expect("the sample has it")?,
        };
        Ok(Self { separator, header, body })
    }
}

/// Excel's first line `sep=;`, which may have been saved again with quotes or empty cells.
fn declared_separator(text: &str) -> Option<char> {
    let line = text.lines().next()?.trim_start_matches('"');
    let (key, value) = line.split_at_checked(4)?;
    value.chars().next().filter(|c| key.eq_ignore_ascii_case("sep=") && !c.is_alphanumeric())
}

/// The separator that splits the most lines into equally many cells. A row without it ends the
/// count, so that commas in a title and in numbers do not add up across the header.
fn likeliest_separator(text: &str, start: usize) -> char {
    let agreement = |&separator: &char| {
        let rows = Rows::new(text, start, separator).take(SAMPLE_ROWS).flatten();
        let mut widths = Vec::new();
        for Row { cells, .. } in rows {
            // A tab after a comma or a semicolon is only padding.
            let width = if cells[0].ends_with([',', ';']) { 1 } else { cells.len() };
            // Lines count, not rows, as a wrong separator breaks up a cell of several lines.
            let breaks: usize = cells.iter().map(|cell| cell.matches('\n').count()).sum();
            widths.extend(repeat_n(width, 1 + breaks.min(SAMPLE_ROWS)));
        }
        let stretches = widths.split(|&cells| cells == 1);
        stretches.filter_map(|widths| Some(commonest(widths.iter().copied())?.1)).max()
    };
    let best = SEPARATORS.into_iter().rev().max_by_key(agreement);
    best.filter(|best| agreement(best).is_some()).unwrap_or(',')
}

/// The first row that is as full as most, and is not a title.
fn header_position(sample: &[Row<'_>]) -> Result<usize, Fault> {
    // The first cell is not counted, because pandas and R leave it empty above row names.
    let filled = |row: &Row<'_>| row.cells[1..].iter().filter(|cell| !cell.is_empty()).count();
    let usual = commonest(sample.iter().map(filled)).map_or(0, |(cells, _)| cells);
    let has_number = |row: &Row<'_>| row.cells.iter().any(|cell| any_reading(cell).is_some());
    // A title can be that full too, but then a gap and a row of names follow it.
    let is_title = |rows: &[Row<'_>]| {
        matches!(rows, [title, names, data, ..] if names.line > title.line + 1
            && filled(names) >= usual && !has_number(names) && has_number(data))
    };
    let position = (0..sample.len())
        .find(|&at| filled(&sample[at]) >= usual && !is_title(&sample[at..]))
        .unwrap_or(0);
    match &sample[position..] {
        [header, next, ..] if looks_like_data(header, next) => Err(invalid!(
            "line {} looks like data, not the names of the columns; give their line with the \
             option `header`, or 0 if there are none",
            header.line
        )),
        _ => Ok(position),
    }
}

/// Whether `row` has numbers just where the next has them. Numbers can be names too, such as years,
/// but those ascend and have a word beside them.
fn looks_like_data(row: &Row<'_>, next: &Row<'_>) -> bool {
    let is_number = |cell: &str| any_reading(cell).is_some();
    let numbers: Vec<f64> = row.cells.iter().filter_map(|cell| any_reading(cell)).collect();
    let has_word = row.cells.iter().any(|cell| !cell.is_empty() && !is_number(cell));
    let alike = row.cells.iter().zip(&next.cells).all(|(a, b)| is_number(a) == is_number(b));
    let could_be_names = numbers.len() > 1
        && numbers.is_sorted_by(|a, b| a < b)
        && numbers.iter().all(|number| number.fract() == 0.0);
    !has_word || (alike && !numbers.is_empty() && !could_be_names)
}

/// The most frequent value, or the largest of them, and how often it occurs.
fn commonest(values: impl Iterator<Item = usize>) -> Option<(usize, usize)> {
    let mut counts = BTreeMap::new();
    values.for_each(|value| *counts.entry(value).or_insert(0) += 1);
    counts.into_iter().max_by_key(|&(_, count)| count)
}
