//! A table of a model's parameters.

use std::fmt;

use gradwright::{Params, Tensor};

/// Lists a model's parameters and buffers with their shapes and sizes. Print the result.
pub fn summary(model: &(impl Params + ?Sized)) -> Summary {
    let params = model.named_params().into_iter().map(|(name, param)| {
        let role = if param.is_frozen() { Role::Frozen } else { Role::Trainable };
        Row::new(name, param.or_placeholder(), role)
    });
    let buffers = model.named_buffers().into_iter();
    let buffers = buffers.map(|(name, buffer)| Row::new(name, &buffer.get(), Role::Buffer));
    Summary { rows: params.chain(buffers).collect() }
}

/// What [`summary`] returns. It displays as a table.
#[derive(Clone, Debug)]
pub struct Summary {
    rows: Vec<Row>,
}

#[derive(Clone, Debug)]
struct Row {
    name: String,
    layout: String,
    values: usize,
    role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Role {
    Trainable,
    Frozen,
    Buffer,
}

impl Row {
    fn new(name: String, value: &Tensor, role: Role) -> Self {
        let layout = format!("{} {:?}", value.dtype(), value.shape());
        Self { name, layout, values: value.numel(), role }
    }
}

impl Summary {
    fn total(&self, role: Role) -> String {
        grouped(self.rows.iter().filter(|row| row.role == role).map(|row| row.values).sum())
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = vec![["name", "shape", "values", ""].map(str::to_owned)];
        lines.extend(self.rows.iter().map(|row| {
            let note = match row.role {
                Role::Trainable => "",
                Role::Frozen => "  frozen",
                Role::Buffer => "  buffer",
            };
            [row.name.clone(), row.layout.clone(), grouped(row.values), note.to_owned()]
        }));
        let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
        let [names, layouts, counts] = [0, 1, 2].map(|column| width(column).unwrap_or(0));
        for [name, layout, count, note] in &lines {
            writeln!(f, "{name:names$}  {layout:layouts$}  {count:>counts$}{note}")?;
        }
        let [trainable, frozen, buffers] =
            [Role::Trainable, Role::Frozen, Role::Buffer].map(|role| self.total(role));
        write!(f, "{trainable} trainable, {frozen} frozen, {buffers} in buffers")
    }
}

/// A number with commas between its thousands.
fn grouped(number: usize) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}
