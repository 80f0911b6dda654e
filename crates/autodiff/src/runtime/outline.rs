//! What the compiler knows about a backward pass before any data exists.

use std::fmt;

/// A call, loop or branch in the user's source.
#[derive(Debug)]
pub struct Site {
    /// The source text.
    pub text: &'static str,
    /// The file.
    pub file: &'static str,
    /// The line.
    pub line: u32,
}

/// A graph function.
#[derive(Debug)]
pub struct Function {
    /// Its name and position.
    pub site: Site,
    /// The fields of `self` that it reads only under some condition, each with its line.
    pub conditional_fields: &'static [(&'static str, u32)],
}

/// The order of a backward pass with its source lines, from [`explain!`](crate::explain).
///
/// Print it with `{}`. The steps of a called function, loop or branch are indented under it.
#[derive(Clone, Debug, Default)]
pub struct Outline {
    lines: Vec<(usize, &'static str, Option<&'static Site>)>,
    depth: usize,
}

#[doc(hidden)]
impl Outline {
    /// Lists a call, loop or branch, under which the next lines go.
    pub fn open(&mut self, site: &'static Site) {
        self.lines.push((self.depth, site.text, Some(site)));
        self.depth += 1;
    }

    /// Ends what [`open`](Self::open) began.
    pub fn close(&mut self) {
        self.depth -= 1;
    }

    /// Ends a loop or branch, and leaves it out if it holds nothing.
    pub fn close_region(&mut self) {
        self.close();
        self.lines.pop_if(|(depth, ..)| *depth == self.depth);
    }

    pub(crate) fn forget_call(&mut self) {
        self.lines.pop();
    }

    pub(crate) fn remark(&mut self, text: &'static str) {
        self.lines.push((self.depth, text, None));
    }
}

impl fmt::Display for Outline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widths = self.lines.iter().map(|(depth, text, _)| 2 * depth + text.chars().count());
        let width = widths.max().unwrap_or(0);
        for (depth, text, site) in &self.lines {
            let text = format!("{}{text}", "  ".repeat(*depth));
            match site {
                Some(site) => writeln!(f, "{text:width$}  {}:{}", site.file, site.line)?,
                None => writeln!(f, "{text}")?,
            }
        }
        Ok(())
    }
}
