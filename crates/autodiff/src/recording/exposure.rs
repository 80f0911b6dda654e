//! The ways in which one sample of a pass could reach another's gradient, or a saved file, that the
//! sample axis does not show.

use std::panic::Location;

use gradwright_tensor::Tensor;
use gradwright_tensor::internal::{
    Data, Origin, Samples, SecretDraws, forget_read, public_draws, read_of, repeats_along, tag,
};
use smallvec::SmallVec;

use super::argument::Argument;
use super::samples::SampleRule;

/// What a finished forward pass tells a sink that bounds or hides each sample's effect.
#[derive(Clone, Copy, Debug, Default)]
pub struct Exposure {
    /// An op that read a row for each sample from inputs that were not marked.
    pub(crate) unmarked: Option<&'static Location<'static>>,
    /// Where numbers were read out of the samples.
    pub(crate) read: Option<&'static Location<'static>>,
    /// Whether the pass drew from a generator that can be seeded and saved.
    pub(crate) drew_in_public: bool,
    /// Whether it ran while a private batch was open.
    pub(crate) is_private: bool,
}

/// The same, while the pass runs.
pub(crate) struct ExposureSoFar {
    batches: SmallVec<[u32; 4]>,
    unmarked: Option<&'static Location<'static>>,
    /// The number of samples.
    count: Option<usize>,
    /// Each statistic along axis 0 of unmarked data: that axis's length, and the op.
    statistics: Vec<(usize, &'static Location<'static>)>,
    draws_before: u64,
}

/// The ops that make a statistic of all the positions along an axis.
const STATISTICS: &[&str] = &[
    "sum",
    "mean",
    "var",
    "std",
    "norm",
    "logsumexp",
    "amax",
    "amin",
    "max",
    "min",
    "batch_norm",
    "softmax",
    "log_softmax",
    "normalize",
    "cumsum",
];

/// What an op's result takes over from `x`. A row that is repeated is no sample's own.
pub(crate) fn data_of(x: &Tensor) -> Data {
    match (tag(x).data, x.shape().first()) {
        (Data::Unmarked, Some(2..)) if repeats_along(x, 0) => Data::MadeUp,
        (data, _) => data,
    }
}

impl ExposureSoFar {
    pub fn new() -> Self {
        let (batches, statistics, draws_before) = (SmallVec::new(), Vec::new(), public_draws());
        Self { batches, unmarked: None, count: None, statistics, draws_before }
    }

    /// Looks at an op that has just been recorded.
    pub fn follow(
        &mut self,
        (name, at): (&str, &'static Location<'static>),
        arguments: &[Argument<'_>],
        rule: SampleRule<'_>,
        output: &Tensor,
    ) {
        let Samples::Along { axis, count } = tag(output).samples else {
            if let (SampleRule::Axis(rule), Some(x)) =
                (rule, arguments.first().and_then(|x| x.tensor))
                && let (Data::Unmarked, Some(&rows @ 2..)) = (data_of(x), x.shape().first())
                && rule(0, 0).is_none()
                && STATISTICS.contains(&name)
            {
                self.statistics.push((rows, at));
            }
            return;
        };
        self.count = Some(count);
        for (input, x) in arguments.iter().enumerate().filter_map(|(i, x)| Some((i, x.tensor?))) {
            let spans_samples = |own: usize| {
                let moved = match rule {
                    SampleRule::Leading => (own == 0).then_some(0),
                    SampleRule::Axis(rule) => rule(input, own),
                    _ => (own + output.rank()).checked_sub(x.rank()),
                };
                moved == Some(axis) && x.shape()[own] > 1 && !repeats_along(x, own)
            };
            match (tag(x).data, tag(x).origin) {
                (Data::Batch(batch), _) if !self.batches.contains(&batch) => {
                    self.batches.push(batch)
                }
                (Data::Unmarked, Origin::Activation(value))
                    if count > 1 && (0..x.rank()).any(spans_samples) =>
                {
                    self.unmarked.get_or_insert(value.made_at);
                }
                _ => {}
            }
        }
    }

    pub fn finish(&self) -> Exposure {
        let over_batch = self.statistics.iter().find(|(rows, _)| Some(*rows) == self.count);
        Exposure {
            unmarked: self.unmarked.or(over_batch.map(|(_, at)| *at)),
            read: read_of(&self.batches),
            drew_in_public: public_draws() != self.draws_before,
            is_private: SecretDraws::are_on(),
        }
    }
}

impl Exposure {
    /// Panics if clipping each sample's gradient would not bound that sample's effect on the sum.
    #[track_caller]
    pub(crate) fn expect_samples_apart(&self) {
        if let Some(at) = self.unmarked {
            panic!(
                "backward: the op at {at} read a row for each sample from inputs that are not marked, \
                 so nothing has checked that it keeps them apart. Call `.as_samples()` on every \
                 batched input, and compute any statistic of other data before the pass"
            );
        }
        if let Some(at) = self.read {
            forget_read(at);
            panic!(
                "backward: numbers were read out of the samples at {at}, and could carry one sample \
                 into the others' gradients, past the clipping. Keep them in tensors, read them \
                 after the pass, or read `.unmarked()` if the loss does not use them"
            );
        }
    }
}
