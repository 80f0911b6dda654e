//! The compiler as a function: what it writes, what it refuses, and that it never panics.

use std::path::Path;

use proc_macro2::{Group, TokenStream, TokenTree};
use proptest::prelude::*;

fn source(path: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)).unwrap()
}

#[test]
fn snapshots_of_the_backward() {
    for (name, path) in [
        ("first_program", "tests/language/first_program.rs"),
        ("control_flow", "tests/language/control_flow.rs"),
        ("data_flow", "tests/language/data_flow.rs"),
        ("calls", "tests/language/calls.rs"),
        ("linear", "crates/nn/src/linear.rs"),
        ("conv", "crates/nn/src/conv.rs"),
        ("norm", "crates/nn/src/norm.rs"),
        ("attention", "crates/nn/src/attention.rs"),
        ("recurrent", "crates/nn/src/recurrent.rs"),
        ("resnet", "crates/models/src/resnet.rs"),
        ("bert", "crates/models/src/bert.rs"),
    ] {
        let listing = gradwright_compiler::listing(path, &source(path), None).unwrap();
        insta::assert_snapshot!(name, listing, path);
    }
}

#[test]
fn each_refusal_is_one_error() {
    trybuild::TestCases::new().compile_fail("language/refusals/*.rs");
    for entry in
        std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("language/refusals")).unwrap()
    {
        let path = entry.unwrap().path();
        if path.extension().is_some_and(|extension| extension == "stderr") {
            let text = std::fs::read_to_string(&path).unwrap();
            assert_eq!(
                text.lines().filter(|line| line.starts_with("error")).count(),
                1,
                "{path:?}"
            );
        }
    }
}

/// Replaces the token numbered `at`, counting into groups.
fn mutated(tokens: TokenStream, at: &mut isize, with: &TokenStream) -> TokenStream {
    let each = tokens.into_iter().map(|token| {
        *at -= 1;
        match token {
            _ if *at == -1 => with.clone(),
            TokenTree::Group(group) => {
                TokenTree::from(Group::new(group.delimiter(), mutated(group.stream(), at, with)))
                    .into()
            }
            token => token.into(),
        }
    });
    each.collect()
}

const SAMPLE: &str = "impl<T: Layer> Net<T> {
    #[graph(recompute)]
    fn forward(&self, (x, r#in): (&Tensor, Option<&Tensor>), v: &mut Vec<Tensor>) -> Tensor {
        let [mut h, rest @ ..] = [self.a.forward(x), self.0[1].f::<3>(x) * -2.0] else { return x };
        'l: for (i, b) in self.blocks.iter().skip(1).rev().enumerate() {
            if let Some(m) = r#in && i > 0 { h += m; continue 'l } else { v[i] = Self::g(&h) }
            while let Some(t) = v.pop() { (h, _) = (match t { S { a, .. } => a, _ => break }, 1); }
        }
        v.push(cat(&vec![h; 2], 0));
        v.iter().map(|t| self.helper(t)).collect()
    }
}";

const REPLACEMENTS: &[&str] = &[
    "",
    "self",
    "Self",
    "_",
    "r#fn",
    "é",
    "()",
    "[]",
    "{}",
    "..",
    "0",
    "99999999999999999999999",
    "'a",
    "x.0.1",
    "&mut h",
    "return",
    "break",
    "g0",
    "sweep",
    "a::b",
    "<A>::b",
    "|| x",
    "m!()",
    "crate",
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_input_makes_a_macro_panic(edits in prop::collection::vec((0..260isize, prop::sample::select(REPLACEMENTS)), 1..3)) {
        let mut tokens: TokenStream = SAMPLE.parse().unwrap();
        for (mut at, with) in edits {
            tokens = mutated(tokens, &mut at, &with.parse().unwrap());
        }
        prop_assert!(!gradwright_compiler::graph("check".parse().unwrap(), tokens.clone()).is_empty());
        prop_assert!(!gradwright_compiler::derive_module(tokens.clone()).is_empty());
        let listing = gradwright_compiler::listing("sample.rs", &tokens.to_string(), None);
        prop_assert!(listing.map_or_else(|error| error.starts_with("sample.rs"), |text| text.contains("_twin")));
        let last_group = |tokens: TokenStream| match tokens.into_iter().last() {
            Some(TokenTree::Group(group)) => group.stream(),
            _ => TokenStream::new(),
        };
        let body = last_group(last_group(tokens));
        for expand in [gradwright_compiler::forward, gradwright_compiler::no_grad, gradwright_compiler::explain] {
            prop_assert!(!expand(body.clone()).is_empty());
        }
    }
}
