//! Columns as classes.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use gradwright_autodiff::{DType, Tensor};
use unicode_normalization::UnicodeNormalization;

use super::{Table, folded};
use crate::Error;
use crate::error::Quoted;

/// What R, pandas, databases and spreadsheets write for a missing value.
const MISSING: [&str; 7] = ["na", "n/a", "#n/a", "nan", "null", "\\n", "?"];

/// A column of labels, from [`Table::classes`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Classes {
    /// Each row's index into `names`, as `i64`.
    pub labels: Tensor,
    /// The classes in their commonest spellings. They are sorted, by value if all are numbers, so
    /// their order does not depend on that of the rows.
    pub names: Vec<String>,
    /// Each other spelling that was met, such as `YES` beside `yes`, and its index into `names`.
    pub aliases: Vec<(String, usize)>,
}

/// One way in which a label is written.
struct Spelling<'a> {
    text: &'a str,
    rows: Vec<usize>,
    /// Its value, if the whole column is numbers.
    value: Option<f64>,
    folded: String,
}

impl Table {
    /// Numbers the distinct labels in a column.
    ///
    /// Labels that differ only in letter case, spacing or a final full stop are one class, as are
    /// `1` and `1.0`. It is an error if a label is empty, or marks a missing value, as `NA` does.
    /// [`verbatim`](crate::CsvOptions::verbatim) takes every label that is not empty as it is.
    pub fn classes(&self, column: &str) -> Result<Classes, Error> {
        let mut spellings = self.spellings(self.position(column)?)?;
        spellings.sort_by(Spelling::order);
        let same =
            |a: &Spelling<'_>, b: &Spelling<'_>| !self.options.verbatim && a.order(b).is_eq();

        let (mut labels, mut names, mut aliases) = (vec![0; self.rows()], Vec::new(), Vec::new());
        for (class, group) in spellings.chunk_by(same).enumerate() {
            let commonest = group.iter().max_by_key(|spelling| spelling.rows.len());
            let name: String = commonest.expect("no group is empty").text.nfc().collect();
            for Spelling { text, rows, .. } in group {
                rows.iter().for_each(|&row| labels[row] = class as i64);
                if !text.nfc().eq(name.chars()) {
                    aliases.push(((*text).to_owned(), class));
                }
            }
            names.push(name);
        }
        Ok(Classes { labels: Tensor::from_vec(labels, [self.rows()]), names, aliases })
    }

    fn spellings(&self, column: usize) -> Result<Vec<Spelling<'_>>, Error> {
        let values = self.column_values(column, DType::F64).ok();
        let mut spellings = BTreeMap::new();
        for (row, text) in self.cells(column).enumerate() {
            let spelling = spellings.entry(text).or_insert_with(|| {
                let mut folded = folded(text);
                if folded.strip_suffix('.').is_some_and(|word| word.ends_with(char::is_alphabetic))
                {
                    folded.pop();
                }
                let value = values.as_ref().map(|values| values[row]);
                Spelling { text, rows: Vec::new(), value, folded }
            });
            if text.is_empty() {
                return Err(self.bad_cell(row, column, "the label is empty; fill it in".into()));
            }
            if !self.options.verbatim && MISSING.contains(&&*spelling.folded) {
                let reason = format!(
                    "{} may mark a missing label; fill it in, or make it a class with the option \
                     `verbatim`",
                    Quoted(text)
                );
                return Err(self.bad_cell(row, column, reason));
            }
            spelling.rows.push(row);
        }
        Ok(spellings.into_values().collect())
    }
}

impl Spelling<'_> {
    fn order(&self, other: &Self) -> Ordering {
        let by_value = self.value.zip(other.value).and_then(|(a, b)| a.partial_cmp(&b));
        by_value.unwrap_or_else(|| self.folded.cmp(&other.folded))
    }
}
