//! Joining the gradients of a weight that many small products read, as the steps of a recurrent layer do.
//!
//! Added one by one, each would pass over the whole sum for a few rows' arithmetic.

use gradwright_tensor::internal::Spare;
use gradwright_tensor::{Device, Tensor, cat};

use super::factored::{Factored, Form};

/// With this many rows, a product is no longer bound by memory.
const ENOUGH_ROWS: usize = 256;
/// A smaller sum stays in the cache anyway.
const LEAST_ELEMENTS: usize = 1 << 15;

/// The factors that wait for more.
#[derive(Default)]
pub(super) struct Thin(Vec<Waiting>);

struct Waiting {
    id: u64,
    lane: usize,
    spare: Spare,
    rows: usize,
    factors: [Vec<Tensor>; 2],
}

impl Waiting {
    fn joined(self) -> (u64, usize, Factored) {
        let [grad, input] = self.factors.map(|parts| cat(&parts, 0));
        let shape = [grad.size(1), input.size(1)].into_iter().collect();
        (
            self.id,
            self.lane,
            Factored { grad, form: Form::Outer { input, spare: self.spare }, shape },
        )
    }
}

impl Thin {
    /// Takes a gradient of a parameter, and gives what should go to the sink now.
    pub fn add(&mut self, id: u64, lane: usize, whole: Factored) -> Option<Factored> {
        let (Form::Outer { input, spare }, &[height, width]) = (&whole.form, &whole.shape[..])
        else {
            return Some(whole);
        };
        if height * width < LEAST_ELEMENTS
            || whole.grad.numel() > height * ENOUGH_ROWS / 4
            || input.device() != Device::Cpu
        {
            return Some(whole);
        }
        let fits = |own: &Waiting| {
            (own.id, own.lane, own.spare) == (id, lane, *spare)
                && own.factors[1][0].dtype() == input.dtype()
        };
        let at = self.0.iter().position(fits).unwrap_or_else(|| {
            self.0.push(Waiting { id, lane, spare: *spare, rows: 0, factors: Default::default() });
            self.0.len() - 1
        });
        let (own, rows) = (&mut self.0[at], whole.grad.numel() / height);
        own.factors[0].push(whole.grad.reshape([rows, height]));
        own.factors[1].push(input.reshape([rows, width]));
        own.rows += rows;
        (own.rows >= ENOUGH_ROWS).then(|| self.0.remove(at).joined().2)
    }

    /// Whether something waits for this parameter.
    #[inline]
    pub fn holds(&self, id: u64) -> bool {
        self.0.iter().any(|own| own.id == id)
    }

    /// Takes what waits for these parameters, each with its id and its lane.
    pub fn take(&mut self, ids: &[u64]) -> Vec<(u64, usize, Factored)> {
        self.0.extract_if(.., |own| ids.contains(&own.id)).map(Waiting::joined).collect()
    }
}
