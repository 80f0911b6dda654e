//! Adam that leaves unread rows alone.

use gradwright_autodiff::{Keep, Tensor};

use crate::{Adam, Group, Optimizer, Schedule, State, Update};

/// [`Adam`], but a row whose gradient is all 0 keeps its values and both its averages.
///
/// Under `Adam` every row of an embedding moves at every step. Here a step costs only the rows that
/// were read, much as with `torch.optim.SparseAdam`. Rows lie along axis 0, and a parameter with fewer
/// than two axes is updated as by `Adam`. The bias corrections count the parameter's steps.
#[derive(Clone, Debug)]
pub struct LazyAdam(Adam);

impl LazyAdam {
    /// The optimizer with `Adam`'s defaults.
    #[track_caller]
    pub fn new(lr: f64) -> Self {
        Self(Adam::new(lr))
    }

    /// See [`Adam::betas`].
    #[track_caller]
    pub fn betas(self, beta1: f64, beta2: f64) -> Self {
        Self(self.0.betas(beta1, beta2))
    }

    /// See [`Adam::eps`].
    #[track_caller]
    pub fn eps(self, eps: f64) -> Self {
        Self(self.0.eps(eps))
    }

    /// Adds this share of each row that has a gradient to that gradient. The default is 0.
    #[track_caller]
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self(self.0.weight_decay(weight_decay))
    }

    /// Varies the learning rate from step to step.
    pub fn schedule(self, schedule: Schedule) -> Self {
        Self(self.0.schedule(schedule))
    }

    /// Gives some parameters settings of their own.
    pub fn group(self, group: Group) -> Self {
        Self(self.0.group(group))
    }
}

impl Optimizer for LazyAdam {
    fn state(&self) -> &State {
        self.0.state()
    }

    fn state_mut(&mut self) -> &mut State {
        self.0.state_mut()
    }

    fn buffer_names(&self) -> &[&'static str] {
        self.0.buffer_names()
    }

    fn skips_unread_rows(&self, _: f64) -> bool {
        true
    }

    fn update(&self, update: Update<'_>) {
        if update.grad.rank() < 2 || update.grad.numel() == 0 {
            return self.0.update(update);
        }
        let Update { param, buffers, .. } = update;
        let within: Vec<usize> = (1..update.grad.rank()).collect();
        let is_read = update.grad.abs().amax(Keep(&within[..])).ne(0);
        let (values, averages): (Tensor, Vec<Tensor>) = (param.detach(), buffers.to_vec());
        self.0.update(Update { param: &mut *param, buffers: &mut *buffers, ..update });
        param.update(|new| *new = is_read.choose(&*new, values));
        buffers
            .iter_mut()
            .zip(averages)
            .for_each(|(new, old)| *new = is_read.choose(&*new, old).detach());
    }
}
