//! Settings for some of a model's parameters.

use std::collections::BTreeSet;

use gradwright_autodiff::{Param, Params};

use crate::range;

/// Parameters with a learning rate or weight decay of their own.
///
/// Groups may overlap. For each setting, the last group that sets it wins.
#[derive(Clone, Debug)]
pub struct Group {
    ids: BTreeSet<u64>,
    /// Identifies the group in messages.
    pub(crate) first_name: String,
    pub(crate) lr_scale: Option<f64>,
    pub(crate) weight_decay: Option<f64>,
}

impl Group {
    /// Every parameter of `part`, such as `&net.head`. Panics if it has none.
    #[track_caller]
    pub fn of(part: &(impl Params + ?Sized)) -> Self {
        Self::matching(part, |_, _| true)
    }

    /// The parameters of `model` for which `select(name, parameter)` holds. Panics if none does.
    #[track_caller]
    pub fn matching(
        model: &(impl Params + ?Sized),
        mut select: impl FnMut(&str, &Param) -> bool,
    ) -> Self {
        let mut params = model.named_params();
        let total = params.len();
        params.retain(|(name, param)| select(name, param));
        assert!(!params.is_empty(), "Group: selects none of the {total} parameters of the module");
        let ids = params.iter().map(|(_, param)| param.id()).collect();
        Self { ids, first_name: params.swap_remove(0).0, lr_scale: None, weight_decay: None }
    }

    /// Multiplies the learning rate, so that the group follows the optimizer's schedule.
    #[track_caller]
    pub fn lr_scale(self, factor: f64) -> Self {
        Self { lr_scale: Some(range::non_negative("lr_scale", factor)), ..self }
    }

    /// Replaces the optimizer's weight decay.
    #[track_caller]
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay: Some(range::non_negative("weight_decay", weight_decay)), ..self }
    }

    pub(crate) fn contains(&self, param: &Param) -> bool {
        self.ids.contains(&param.id())
    }
}
