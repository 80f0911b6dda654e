//! What `#[derive(Module)]` tells `#[graph(check)]`, through constants.

use std::collections::BTreeMap;
use std::marker::PhantomData;

use super::add_on::AddOn;
use super::param::Param;

/// The fields of a module.
#[diagnostic::on_unimplemented(message = "#[graph(check)] needs `#[derive(Module)]` on `{Self}`")]
pub trait Fields {
    /// Each field's name, whether it holds parameters, and the message for when it is unused.
    const FIELDS: &'static [(&'static str, bool, &'static str)];
}

const SOME_PARAMS: &[(&str, bool, &str)] = &[("", true, "")];

impl Fields for Param {
    const FIELDS: &'static [(&'static str, bool, &'static str)] = SOME_PARAMS;
}

macro_rules! containers {
    ($([$($generics:tt)*] $container:ty),*) => {$(
        impl<M: Fields, $($generics)*> Fields for $container {
            const FIELDS: &'static [(&'static str, bool, &'static str)] = M::FIELDS;
        }
    )*};
}
containers!(
    [] Box<M>, [] Option<M>, [] AddOn<M>, [] Vec<M>, [const N: usize] [M; N], [K] BTreeMap<K, M>,
    [B] (M, B), [B, C] (M, B, C)
);

/// Asks whether a `T` holds parameters. The inherent constant wins over that of [`HoldsNothing`].
pub struct Holds<T: ?Sized>(PhantomData<T>);

impl<T: Fields> Holds<T> {
    /// Whether any field does.
    pub const PARAMS: bool = first_unreached(T::FIELDS, &[], &[]).is_some();
}

/// The answer for a type that is no module.
pub trait HoldsNothing {
    /// No.
    const PARAMS: bool = false;
}

impl<T: ?Sized> HoldsNothing for Holds<T> {}

/// The message for the first field that holds parameters and is not `reached`.
pub const fn first_unreached(
    mut fields: &[(&str, bool, &'static str)],
    reached: &[&str],
    mut reasons: &[(&str, &'static str)],
) -> Option<&'static str> {
    while let [(field, holds_params, unused), rest @ ..] = fields {
        fields = rest;
        if !*holds_params || contains(reached, field) {
            continue;
        }
        while let [(name, reason), rest @ ..] = reasons {
            if contains(&[name], field) {
                return Some(reason);
            }
            reasons = rest;
        }
        return Some(unused);
    }
    None
}

const fn contains(mut names: &[&str], wanted: &str) -> bool {
    while let [name, rest @ ..] = names {
        let (name, wanted, mut same) = (name.as_bytes(), wanted.as_bytes(), 0);
        while same < name.len() && same < wanted.len() && name[same] == wanted[same] {
            same += 1;
        }
        if same == name.len() && same == wanted.len() {
            return true;
        }
        names = rest;
    }
    false
}
