//! Writing `docs/ops.md`.

use quote::ToTokens;
use syn::FnArg;

use super::ops::Op;

const OPENING: &str = "\
<!-- Written by `cargo xtask codegen` from the doc comments of each op and its twin. Do not edit. -->

# Op reference

Every op works in plain code and in `#[graph]` code, on every float type. Below, `x` is the tensor
that a method is called on and `y` is the result. [Tensors](tensors.md) covers dtypes, broadcasting
and constructors.

## Operators

| Op | Result | Gradient |
|---|---|---|
| `a + b`, `a - b`, `a * b`, `a / b` | Both sides broadcast, and either may be a number. `+=` and its relatives work too. | Summed over the axes along which a side was broadcast. |
| `-x` | The negation. | Negated. |
";

/// The sections in order: the modules under `ops` and `definitions` that each lists, and its title.
const TITLES: &[(&[&str], &str)] = &[
    (&["elementwise", "arithmetic", "integers"], "Elementwise"),
    (&["reduce", "statistics", "folds"], "Reductions"),
    (&["norm", "norms", "softmax", "losses", "loss_head"], "Normalisation and losses"),
    (&["view", "slice"], "Views"),
    (&["arrange"], "Order along an axis"),
    (&["join", "repeats"], "Joining, splitting and repeating"),
    (&["index", "scatter", "picks", "writes"], "Indexing"),
    (&["matmul", "einsum", "sparse"], "Matrix products"),
    (&["conv", "windows"], "Convolution and pooling"),
    (&["interpolate"], "Resizing"),
    (&["attention"], "Attention"),
];

pub fn page(ops: &[Op]) -> String {
    let title_of = |op: &Op| {
        let family = op.family.as_deref()?;
        TITLES.iter().position(|(families, _)| families.contains(&family))
    };
    let mut page = OPENING.to_owned();
    for section in (0..TITLES.len()).map(Some).chain([None]) {
        let listed = ops.iter().filter(|op| !op.hidden && title_of(op) == section);
        let rows: String = listed.map(row).collect();
        if !rows.is_empty() {
            let title = section.map_or("Steering gradients, and the rest", |at| TITLES[at].1);
            page += &format!("\n## {title}\n\n| Op | Result | Gradient |\n|---|---|---|\n{rows}");
        }
    }
    page.push('\n');
    // In comments, which a reader does not see and the gradient checks do.
    for op in ops.iter().filter(|op| op.hidden && op.gradient.is_some()) {
        page += &format!("<!-- Hidden: {} -->\n", row(op).trim_end());
    }
    page
}

fn row(op: &Op) -> String {
    let named = op.signature.inputs.iter().filter_map(|input| match input {
        FnArg::Typed(input) => Some(input.pat.to_token_stream().to_string()),
        FnArg::Receiver(_) => None,
    });
    let receiver = if op.signature.receiver().is_some() { "x." } else { "" };
    let call = format!("`{receiver}{}({})`", op.name, named.collect::<Vec<_>>().join(", "));
    let gradient = op.gradient.as_deref().unwrap_or_default();
    format!("| {call} | {} | {} |\n", cell(&op.meaning), cell(gradient))
}

/// A doc comment as a table cell: bars escaped, and rustdoc's links reduced to their text.
fn cell(doc: &str) -> String {
    let mut text = String::new();
    let mut rest = doc;
    while let Some((before, link)) = rest.split_once("[`") {
        let Some((name, after)) = link.split_once("`]") else { break };
        text += &format!("{before}`{}`", name.trim_start_matches("Self::"));
        let target = after.strip_prefix('(').and_then(|target| target.split_once(')'));
        rest = target.map_or(after, |(_, after)| after);
    }
    (text + rest).replace('|', "\\|")
}
