//! A mixture of experts, each of which may be on a rank of its own.

mod routing;

use gradwright_autodiff::__internal::{Pullback, record_passed_over};
use gradwright_autodiff::{Keep, Layer, Module, Tensor, cat, graph};

use self::routing::{Routing, Spread, rank_of};
use crate::World;
use crate::error::Result;
use crate::exchange::{Trip, send_rows};

/// Sends each token to the experts that a gate scores highest, and mixes their answers.
///
/// The tokens lie along the last axis of the input. The gate maps `[tokens, width]` to one logit for
/// each expert, and an expert keeps that shape. No token is dropped, however uneven the loads are.
/// An expert that gets none is not run, and has no gradient.
///
/// `forward` returns the output and a load-balancing loss, `E · Σ fₑ · pₑ` for `E` experts. There
/// `fₑ` is the fraction of the choices of all ranks that fell on expert `e`, and `pₑ` is the mean of
/// its probability over this rank's tokens. It is 1 for even loads. A reduction that weighs the ranks
/// by their tokens makes it exactly the loss of one process. Each micro-batch has its own `fₑ`, so
/// accumulation does change it.
#[derive(Module, Clone, Debug)]
pub struct Mixture<G: Module, E: Module> {
    /// Every rank has it.
    pub gate: G,
    /// Of those on other ranks, this one has only the names and shapes.
    pub experts: Vec<E>,
    top: usize,
    /// Set if the experts are on several ranks.
    spread: Option<Spread>,
}

impl<G: Module, E: Module> Mixture<G, E> {
    /// A mixture that holds all of its `count` experts, which `make` builds from their numbers.
    #[track_caller]
    pub fn new(gate: G, count: usize, make: impl FnMut(usize) -> E) -> Self {
        expect_choice(count);
        Self { gate, experts: (0..count).map(make).collect(), top: 1, spread: None }
    }

    /// A mixture of which each rank keeps its [`share`](World::share) of the experts, with rank 0's
    /// values. Every rank builds each expert in turn, and frees it unless it is its own.
    ///
    /// `forward` is then a collective, also in evaluation: every rank must call it, with no tokens
    /// if it has no data. The gradients must be [`sharded`](crate::Distributed::sharded).
    ///
    /// # Errors
    /// If the ranks' experts differ.
    #[track_caller]
    pub fn across(
        world: &World,
        gate: G,
        count: usize,
        mut make: impl FnMut(usize) -> E,
    ) -> Result<Self> {
        expect_choice(count);
        let mut experts = Vec::new();
        for number in 0..count {
            let mut expert = make(number);
            let params = expert.named_params_mut().into_iter();
            let named = params.map(|(name, p)| (format!("experts.{number}.{name}"), p));
            world.place(named.collect(), Some(rank_of(number, count, world.size())))?;
            experts.push(expert);
        }
        let spread = Spread { world: world.clone(), number: world.placed() };
        Ok(Self { gate, experts, top: 1, spread: (world.size() > 1).then_some(spread) })
    }

    /// How many experts each token goes to. The default is 1, whose answer is scaled by its
    /// probability, so that the gate learns. The probabilities of several are scaled to add up to 1.
    #[must_use]
    #[track_caller]
    pub fn top(self, top: usize) -> Self {
        let count = self.experts.len();
        assert!((1..=count).contains(&top), "Mixture: cannot choose {top} of {count} experts");
        Self { top, ..self }
    }
}

#[graph]
impl<G, E> Layer for Mixture<G, E>
where
    G: Layer<In = Tensor, Output = Tensor> + 'static,
    E: Layer<In = Tensor, Output = Tensor> + 'static,
{
    type In = Tensor;
    type Output = (Tensor, Tensor);

    #[track_caller]
    fn forward(&self, x: &Tensor) -> (Tensor, Tensor) {
        let [count, width] = tokens_and_width(x.shape());
        let tokens = x.reshape([count, width]);
        let logits = self.gate.forward(&tokens);
        expect_shape("the gate", logits.shape(), [count, self.experts.len()]);
        let probabilities = logits.to_dtype(logits.dtype().computed()).softmax(1);
        let (mut weights, chosen) = probabilities.topk(self.top, 1);
        if self.top > 1 {
            weights = &weights / weights.sum(Keep(1));
        }

        let (chosen, experts) = (chosen.to_vec::<i64>(), self.experts.len());
        let routing = Routing::new(&chosen, self.top, experts, self.spread.as_ref(), x.device());
        let sorted = tokens.index_select(0, &routing.tokens());
        let answers = match &self.spread {
            None => run_experts(&self.experts, &sorted, &routing),
            Some(spread) => {
                spread.expect_placed(&self.experts);
                let world = &spread.world;
                let arrived = send_rows(&sorted, &routing.sent(), world, Trip::ToExperts);
                let (grouping, ungrouping) = routing.grouping();
                let grouped = arrived.index_select(0, &grouping);
                let answers = run_experts(&self.experts, &grouped, &routing);
                let answers = answers.index_select(0, &ungrouping);
                send_rows(&answers, &routing.got(), world, Trip::FromExperts)
            }
        };
        let answers = answers.index_select(0, &routing.unsorting());
        let mixed = (answers.reshape([count, self.top, width]) * weights.unsqueeze(2)).sum(1);
        let loads = routing.relative_loads(probabilities.dtype());
        (mixed.reshape(x.shape()), (probabilities * loads).sum(1).mean(0))
    }
}

/// Runs each of this rank's experts on its run of `rows`.
#[graph]
#[track_caller]
fn run_experts<E>(experts: &[E], rows: &Tensor, routing: &Routing) -> Tensor
where
    E: Layer<In = Tensor, Output = Tensor> + 'static,
{
    let runs = rows.split_sizes(&routing.runs(), 0);
    // The last run is empty. It gives a rank with no work its shape, and a path for the gradient.
    let mut answers = vec![runs[experts.len()].clone()];
    for (number, expert) in experts.iter().enumerate() {
        if routing.load(number) == 0 {
            pass_over(expert);
        } else if runs[number].size(0) > 0 {
            let answer = expert.forward(&runs[number]);
            expect_shape("an expert", answer.shape(), tokens_and_width(runs[number].shape()));
            answers.push(answer.to_dtype(rows.dtype()));
        }
    }
    cat(&answers, 0)
}

/// In a pass, lets a report say why the expert gets no gradient.
fn pass_over<E: Module>(_: &E) {}

#[allow(non_camel_case_types)]
enum pass_over {}

impl pass_over {
    #[track_caller]
    fn __graph<E: Module>(expert: &E) -> ((), impl Pullback + use<E>) {
        ((), record_passed_over(expert))
    }
}

#[track_caller]
fn expect_choice(count: usize) {
    assert!(count >= 2, "Mixture: needs at least 2 experts, or its gate could learn nothing");
}

#[track_caller]
fn tokens_and_width(shape: &[usize]) -> [usize; 2] {
    let Some((&width, leading)) = shape.split_last() else {
        panic!("Mixture: needs a shape […, width], not []");
    };
    [leading.iter().product(), width]
}

#[track_caller]
fn expect_shape(part: &str, found: &[usize], needed: [usize; 2]) {
    assert!(found == needed, "Mixture: {part} must return shape {needed:?}, not {found:?}");
}
