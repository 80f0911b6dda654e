//! What an optimizer remembers, and its form as named tensors.

use std::collections::BTreeMap;

use gradwright_autodiff::{Param, Params, Tensor};

use crate::{Group, Schedule, range};

const STEP: &str = "step";
const LR: &str = "lr";

/// The part that all optimizers share: the learning rate, weight decay, schedule and groups, and
/// each parameter's tensors. You need it only to write an [`Optimizer`](crate::Optimizer).
#[derive(Clone, Debug)]
pub struct State {
    pub(crate) lr: f64,
    weight_decay: f64,
    pub(crate) schedule: Schedule,
    groups: Vec<Group>,
    pub(crate) steps: usize,
    pub(crate) memories: BTreeMap<String, Memory>,
}

/// What is kept for one parameter.
#[derive(Clone, Debug, Default)]
pub(crate) struct Memory {
    /// The parameter that last stepped under this name; none just after a load.
    owner: Option<u64>,
    pub steps: usize,
    pub buffers: Vec<Tensor>,
}

/// Saved state that does not fit the optimizer or the model.
#[derive(thiserror::Error)]
#[error("the optimizer state does not fit: {}", .problems.join("; "))]
pub struct StateError {
    problems: Vec<String>,
}

/// The same line as `Display`, because `unwrap` and a `main` that returns an error print this.
impl std::fmt::Debug for StateError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}

/// The parameter to which a tensor of `named_state` belongs, unless it is the whole optimizer's.
pub fn param_of(key: &str) -> Option<&str> {
    key.rsplit_once('.').map(|(param, _)| param)
}

impl State {
    /// A constant learning rate, no weight decay, and no steps yet.
    #[track_caller]
    pub fn new(lr: f64) -> Self {
        Self {
            lr: range::non_negative("the learning rate", lr),
            weight_decay: 0.0,
            schedule: Schedule::constant(),
            groups: Vec::new(),
            steps: 0,
            memories: BTreeMap::new(),
        }
    }

    /// Sets the weight decay of the parameters whose groups set none.
    #[track_caller]
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay: range::non_negative("weight_decay", weight_decay), ..self }
    }

    /// Varies the learning rate from step to step.
    pub fn schedule(self, schedule: Schedule) -> Self {
        Self { schedule, ..self }
    }

    /// Gives some parameters settings of their own.
    pub fn group(mut self, group: Group) -> Self {
        self.groups.push(group);
        self
    }

    /// The factor on the learning rate, and the weight decay.
    pub(crate) fn settings_of(&self, param: &Param) -> (f64, f64) {
        let groups = self.groups.iter().filter(|group| group.contains(param));
        groups.fold((1.0, self.weight_decay), |(lr_scale, weight_decay), group| {
            (group.lr_scale.unwrap_or(lr_scale), group.weight_decay.unwrap_or(weight_decay))
        })
    }

    /// Panics if a step on `params` would use another parameter's tensors, or miss a group.
    #[track_caller]
    pub(crate) fn check(&self, params: &[(String, &mut Param)], buffer_names: &[&str]) {
        for group in &self.groups {
            assert!(
                params.iter().any(|(_, param)| group.contains(param)),
                "step: the group of `{}` has no parameter in this model. A cloned model has \
                 parameters of its own",
                group.first_name
            );
        }
        if let Some(name) = buffer_names.iter().find(|name| **name == STEP || name.contains('.')) {
            panic!("step: an optimizer's buffer cannot be named `{name}`");
        }
        for (name, param) in params {
            let Some(memory) = self.memories.get(name) else { continue };
            assert!(
                memory.buffers.len() == buffer_names.len(),
                "step: the optimizer's options have changed since it made the state of `{name}`"
            );
            let Some(buffer) = memory.buffers.first() else { continue };
            assert!(
                memory.owner.is_none_or(|id| id == param.id()) && buffer.shape() == param.shape(),
                "step: this optimizer holds the state of another parameter named `{name}`. Give \
                 each model its own optimizer, or step both at once as `&mut (&mut a, &mut b)`"
            );
        }
    }

    /// Lends what is kept for a parameter that is about to step, making it if need be.
    pub(crate) fn take_memory(&mut self, name: &str, param: &Param, buffers: usize) -> Memory {
        let mut memory = self.memories.get_mut(name).map(std::mem::take).unwrap_or_default();
        memory.buffers.resize_with(buffers, || Tensor::full(param.shape(), 0.0, param.dtype()));
        for buffer in memory.buffers.iter_mut().filter(|buffer| buffer.dtype() != param.dtype()) {
            *buffer = buffer.to_dtype(param.dtype());
        }
        Memory { owner: Some(param.id()), steps: memory.steps + 1, ..memory }
    }

    pub(crate) fn to_named(&self, buffer_names: &[&str]) -> Vec<(String, Tensor)> {
        let count = |steps: usize| Tensor::scalar(steps as i64);
        let mut named =
            vec![(STEP.into(), count(self.steps)), (LR.into(), Tensor::scalar(self.lr))];
        for (param, memory) in &self.memories {
            named.push((format!("{param}.{STEP}"), count(memory.steps)));
            let buffers = buffer_names.iter().zip(&memory.buffers);
            named.extend(buffers.map(|(name, value)| (format!("{param}.{name}"), value.detach())));
        }
        named
    }

    pub(crate) fn load(
        &mut self,
        buffer_names: &[&str],
        model: &dyn Params,
        tensors: &[(String, Tensor)],
    ) -> Result<(), StateError> {
        let unread = tensors.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect();
        let mut reader = Reader { unread, problems: Vec::new() };
        let (steps, lr) = (reader.count(STEP), reader.number(LR));
        let stepped: std::collections::BTreeSet<_> =
            tensors.iter().filter_map(|(key, _)| param_of(key)).collect();
        let mut memories = BTreeMap::new();
        for (name, param) in model.named_params() {
            if stepped.contains(name.as_str()) {
                let steps = reader.count(&format!("{name}.{STEP}"));
                let keys = buffer_names.iter().map(|buffer| format!("{name}.{buffer}"));
                let buffers = keys.filter_map(|key| reader.tensor(&key, param.shape())).collect();
                memories.insert(name, Memory { owner: None, steps, buffers });
            }
        }
        let Reader { unread, mut problems } = reader;
        problems.extend(unread.keys().map(|key| format!("`{key}` is unexpected")));
        if !problems.is_empty() {
            return Err(StateError { problems });
        }
        (self.steps, self.lr, self.memories) = (steps, lr, memories);
        Ok(())
    }
}

/// Hands out saved tensors by name, and notes what is wrong with them.
struct Reader<'a> {
    unread: BTreeMap<&'a str, &'a Tensor>,
    problems: Vec<String>,
}

impl Reader<'_> {
    fn tensor(&mut self, key: &str, shape: &[usize]) -> Option<Tensor> {
        self.problems.push(match self.unread.remove(key) {
            Some(tensor) if tensor.shape() == shape => return Some(tensor.detach()),
            Some(tensor) => format!("`{key}` has shape {:?}, not {shape:?}", tensor.shape()),
            None => format!("`{key}` is missing"),
        });
        None
    }

    fn number(&mut self, key: &str) -> f64 {
        let value = self.tensor(key, &[]).map_or(0.0, |t| t.item::<f64>());
        if !(value >= 0.0 && value.is_finite()) {
            self.problems.push(format!("`{key}` cannot be {value}"));
        }
        value
    }

    fn count(&mut self, key: &str) -> usize {
        (self.number(key) as usize).min(isize::MAX as usize)
    }
}
