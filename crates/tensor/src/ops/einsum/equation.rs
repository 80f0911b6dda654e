//! Reading the equation of an `einsum`.

use std::collections::BTreeMap;
use std::fmt;

/// The name of an axis. They sort as the axes of an implicit output do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Label {
    /// One of the axes that `...` stands for, counted back from -1.
    Dots(isize),
    Letter(char),
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dots(at) => write!(f, "axis {at} of `...`"),
            Self::Letter(letter) => write!(f, "`{letter}`"),
        }
    }
}

/// An equation that fits the shapes of its operands.
pub(super) struct Equation {
    pub inputs: Vec<Vec<Label>>,
    pub output: Vec<Label>,
    /// The size of each label, after broadcasting.
    pub sizes: BTreeMap<Label, usize>,
}

/// One side's letters, and the place of `...` among them.
struct Term(Vec<Label>, Option<usize>);

impl Term {
    fn parse(text: &str) -> Result<Self, String> {
        let dots = text.find("...");
        let letters = text.replacen("...", "", 1);
        match letters.chars().find(|letter| !letter.is_ascii_alphabetic()) {
            Some(other) => {
                Err(format!("`{other}` is neither a letter nor part of a term's one `...`"))
            }
            None => Ok(Self(letters.chars().map(Label::Letter).collect(), dots)),
        }
    }

    /// The labels, with `count` of them for the dots.
    fn spelled_out(self, count: usize) -> Vec<Label> {
        let Self(mut labels, dots) = self;
        if let Some(at) = dots {
            labels.splice(at..at, (-(count as isize)..0).map(Label::Dots));
        }
        labels
    }
}

impl Equation {
    /// The error says what is wrong.
    pub fn parse(text: &str, shapes: &[&[usize]]) -> Result<Self, String> {
        let text: String = text.split_whitespace().collect();
        let (left, right) = text.split_once("->").map_or((&*text, None), |(l, r)| (l, Some(r)));
        let (terms, operands) = (left.split(',').count(), shapes.len());
        if terms != operands {
            return Err(format!("it names {terms} operands, but was given {operands}"));
        }
        let (mut inputs, mut sizes) = (Vec::new(), BTreeMap::new());
        for (text, &shape) in left.split(',').zip(shapes) {
            let term = Term::parse(text)?;
            let unnamed = shape.len().saturating_sub(term.0.len());
            let labels = term.spelled_out(unnamed);
            if labels.len() != shape.len() {
                return Err(format!("`{text}` does not name the axes of shape {shape:?}"));
            }
            for (at, (&label, &own)) in labels.iter().zip(shape).enumerate() {
                let size = sizes.entry(label).or_insert(own);
                let repeated = labels[..at].iter().position(|&earlier| earlier == label);
                let other = repeated.map_or(*size, |earlier| shape[earlier]);
                if own != other && (repeated.is_some() || (own != 1 && other != 1)) {
                    return Err(format!("{label} has the sizes {other} and {own}"));
                }
                *size = if own == 1 { *size } else { own };
            }
            inputs.push(labels);
        }
        let is_dots = |label: &Label| matches!(label, Label::Dots(_));
        let uses = |label: &Label| inputs.iter().flatten().filter(|&own| own == label).count();
        let output: Vec<Label> = match right {
            Some(text) => {
                Term::parse(text)?.spelled_out(sizes.keys().copied().filter(is_dots).count())
            }
            None => {
                sizes.keys().copied().filter(|label| is_dots(label) || uses(label) == 1).collect()
            }
        };
        for (at, label) in output.iter().enumerate() {
            if !sizes.contains_key(label) {
                return Err(format!("{label} is in the output, but in no operand"));
            }
            if output[..at].contains(label) {
                return Err(format!("{label} is in the output twice"));
            }
        }
        Ok(Self { inputs, output, sizes })
    }
}
