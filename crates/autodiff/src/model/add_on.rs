//! A place in a layer for a module that is added later.

use super::module::{Module, Params};
use super::visit::{Visitor, VisitorMut};

/// An optional module that can be found from the model that holds it, such as a layer's adapter.
///
/// It is a module as an `Option` is. [`all`](Self::all) finds it without knowing the model's type.
#[derive(Clone, Debug)]
pub struct AddOn<M>(pub Option<M>);

impl<M: Module + 'static> AddOn<M> {
    /// Every place for an `M` in `model`, filled or not, with its name and in declaration order.
    pub fn all(model: &(impl Params + ?Sized)) -> Vec<(String, &Option<M>)> {
        let mut visitor = Visitor::seeking::<M>();
        model.visit(&mut visitor);
        let found = visitor.add_ons.into_iter();
        found.filter_map(|(name, place)| Some((name, place.downcast_ref()?))).collect()
    }

    /// Like [`all`](Self::all), to fill or empty them.
    pub fn all_mut(model: &mut (impl Module + ?Sized)) -> Vec<(String, &mut Option<M>)> {
        let mut visitor = VisitorMut::seeking::<M>();
        model.visit_mut(&mut visitor);
        let found = visitor.add_ons.into_iter();
        found.filter_map(|(name, place)| Some((name, place.downcast_mut()?))).collect()
    }
}

impl<M: Module + 'static> Params for AddOn<M> {
    fn visit<'a>(&'a self, visitor: &mut Visitor<'a>) {
        if visitor.seeks::<M>() { visitor.add_on(&self.0) } else { self.0.visit(visitor) }
    }
}

impl<M: Module + 'static> Module for AddOn<M> {
    fn visit_mut<'a>(&'a mut self, visitor: &mut VisitorMut<'a>) {
        if visitor.seeks::<M>() { visitor.add_on(&mut self.0) } else { self.0.visit_mut(visitor) }
    }
}
