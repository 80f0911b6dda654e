//! Writing the methods and twins of the op table, already laid out as rustfmt would.

use super::table::{Kind, OPS, Row};

const HEADER: &str =
    "// Written by `cargo xtask codegen` from xtask/src/codegen/table.rs. Do not edit.";
const LINE_WIDTH: usize = 100;

/// The source of the plain `Tensor` methods.
pub fn methods() -> String {
    let imports = "\
use crate::cpu::elementwise::{Binary, Comparison, Unary};
use crate::ops::arithmetic::apply;
use crate::{Operand, Tensor};";
    file(imports, "Tensor", |row| {
        let (name, op) = (row.name, kernel(row));
        let body = match row.kind {
            Kind::Unary(_) => format!("self.unary({name:?}, {op})"),
            Kind::Binary => format!("apply({op}, self, other.value())"),
            Kind::Comparison => format!("self.compare({name:?}, {op}, other.value())"),
        };
        function(row.meaning, &format!("{name}(&self{}) -> Tensor", parameters(row)), &[body])
    })
}

/// The source of their twins.
pub fn twins() -> String {
    let imports = "\
use gradwright_tensor::internal::elementwise::{Binary, Unary};
use gradwright_tensor::{Operand, Tensor};

use super::{BinaryOp, UnaryOp, binary, comparison, unary};
use crate::ops::Twins;
use crate::runtime::op::Op;";
    file(imports, "Twins<'_>", |row| {
        let (name, op) = (row.name, kernel(row));
        let (arguments, pullback, record) = match row.kind {
            Kind::Unary(names) => {
                (names.join(", "), "UnaryOp", format!("unary({name:?}, {op}, self.0, y)"))
            }
            Kind::Binary => {
                ("&other".into(), "BinaryOp", format!("binary({op}, self.0, other.value(), y)"))
            }
            Kind::Comparison => {
                let record = format!("comparison({name:?}, self.0, other.value(), y)");
                ("&other".into(), "Op<()>", record)
            }
        };
        let signature = format!("__graph_{name}(self{}) -> (Tensor, {pullback})", parameters(row));
        function(row.rule, &signature, &[format!("let y = self.0.{name}({arguments});"), record])
    })
}

fn file(imports: &str, owner: &str, item: impl Fn(&Row) -> String) -> String {
    let items: Vec<String> = OPS.iter().map(item).collect();
    format!("{HEADER}\n\n{imports}\n\nimpl {owner} {{\n{}}}\n", items.join("\n"))
}

fn function(doc: &str, signature: &str, body: &[String]) -> String {
    let (doc, body) = (doc_comment(doc), body.join("\n        "));
    format!("{doc}\n    #[track_caller]\n    pub fn {signature} {{\n        {body}\n    }}\n")
}

fn doc_comment(text: &str) -> String {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match lines.last_mut() {
            Some(line) if line.chars().count() + word.chars().count() < LINE_WIDTH => {
                *line = format!("{line} {word}");
            }
            _ => lines.push(format!("    /// {word}")),
        }
    }
    lines.join("\n")
}

/// The parameters after the receiver, each with its leading comma.
fn parameters(row: &Row) -> String {
    match row.kind {
        Kind::Unary(names) => names.iter().map(|name| format!(", {name}: f64")).collect(),
        Kind::Binary | Kind::Comparison => ", other: impl Operand".into(),
    }
}

/// The expression that names the op to its kernel.
fn kernel(row: &Row) -> String {
    let capitalised = |word: &str| word[..1].to_uppercase() + &word[1..];
    let variant: String = row.name.split('_').map(capitalised).collect();
    match row.kind {
        Kind::Unary([]) => format!("Unary::{variant}"),
        Kind::Unary(names) => format!("Unary::{variant} {{ {} }}", names.join(", ")),
        Kind::Binary => format!("Binary::{variant}"),
        Kind::Comparison => format!("Comparison::{variant}"),
    }
}
