//! One clone of a module for all the recomputed calls that one of its methods makes on it.
//!
//! While a `&self` method runs, `self` cannot change, so a clone of it stays true.

use std::any::{Any, type_name};
use std::cell::RefCell;
use std::sync::Arc;

/// A struct and its first field share an address, so the type tells them apart.
type Identity = (usize, &'static str);
type Shared = Arc<dyn Any + Send + Sync>;

thread_local! {
    static BORROWED: RefCell<Vec<(Identity, Option<Shared>)>> = const { RefCell::new(Vec::new()) };
}

fn identity<T: ?Sized>(module: &T) -> Identity {
    (std::ptr::from_ref(module).addr(), type_name::<T>())
}

/// Says that a module is borrowed, until it is dropped.
pub struct Steady(());

impl Steady {
    /// `module` must stay borrowed for as long as the result lives.
    pub fn new<T: ?Sized>(module: &T) -> Self {
        BORROWED.with_borrow_mut(|all| all.push((identity(module), None)));
        Self(())
    }

    /// A clone of `module`, which is made only once while it is steady.
    pub fn clone_of<T: Clone + Send + Sync + 'static>(module: &T) -> Arc<T> {
        let own = identity(module);
        let at = BORROWED.with_borrow(|all| all.iter().position(|(other, _)| *other == own));
        let kept = at.and_then(|at| BORROWED.with_borrow(|all| all[at].1.clone()));
        kept.and_then(|kept| kept.downcast().ok()).unwrap_or_else(|| {
            let clone = Arc::new(module.clone());
            if let Some(at) = at {
                BORROWED.with_borrow_mut(|all| all[at].1 = Some(clone.clone()));
            }
            clone
        })
    }
}

impl Drop for Steady {
    fn drop(&mut self) {
        let _clone = BORROWED.with_borrow_mut(Vec::pop);
    }
}
