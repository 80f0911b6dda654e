//! Which modules hold a parameter, from the dotted names.

use gradwright_autodiff::__private::{Field, Visitor};
use gradwright_autodiff::Params;

/// `a.b.c`, then `a.b`, then `a`.
pub(crate) fn ancestors(name: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(name), |name| Some(name.rsplit_once('.')?.0))
}

/// Whether `name` is `module` or lies below it. The empty name is the whole model.
pub(crate) fn is_within(name: &str, module: &str) -> bool {
    module.is_empty() || ancestors(name).any(|ancestor| ancestor == module)
}

/// Every field of every module in a model.
pub(crate) struct Layout(Vec<Field>);

/// A module, and its field that leads to some parameter.
pub(crate) struct Holder<'a> {
    /// The module's dotted name.
    pub module: &'a str,
    pub field: &'a Field,
}

impl Layout {
    pub fn new(model: &(impl Params + ?Sized)) -> Self {
        let mut visitor = Visitor::default();
        visitor.fields = Some(Vec::new());
        model.visit(&mut visitor);
        Self(visitor.fields.unwrap_or_default())
    }

    /// The modules that hold a parameter, outermost first.
    pub fn holders(&self, param: &str) -> Vec<Holder<'_>> {
        let mut outer = "";
        let fields = self.0.iter().filter(|field| is_within(param, &field.path));
        let holders = fields.map(|field| {
            // A flattened field adds nothing to the name.
            let flattened = std::mem::replace(&mut outer, &field.path) == field.path;
            let module = if flattened { outer } else { ancestors(outer).nth(1).unwrap_or("") };
            Holder { module, field }
        });
        holders.collect()
    }
}
