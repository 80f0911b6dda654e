//! Which rows go to which expert, worked out on the host.
//!
//! A row is one choice of one token. A rank sends its rows sorted by expert, and so by rank.

use std::ops::Range;

use gradwright_autodiff::{DType, Device, Params, Tensor, with_device};

use crate::World;
use crate::world::share;

const ROUTING: &str = "the routing of a mixture, which every rank must run";

/// The rank that holds an expert.
pub(super) fn rank_of(expert: usize, experts: usize, ranks: usize) -> usize {
    (0..ranks)
        .find(|&rank| share(experts, rank, ranks).contains(&expert))
        .expect("shares drop none")
}

/// The ranks that hold a mixture's experts.
#[derive(Clone, Debug)]
pub(super) struct Spread {
    pub world: World,
    /// Tells the mixture from all others, and is the same on every rank.
    pub number: u64,
}

impl Spread {
    /// Refuses a parameter that came later, whose gradient would be weighed as one rank's.
    #[track_caller]
    pub fn expect_placed<E: Params>(&self, experts: &[E]) {
        for (number, expert) in experts.iter().enumerate() {
            let rank = rank_of(number, experts.len(), self.world.size());
            for (name, param) in expert.named_params() {
                assert!(
                    param.home().is_some_and(|home| home.is_expert && home.rank == rank),
                    "Mixture: `experts.{number}.{name}` is not as `Mixture::across` left it. Build \
                     each expert whole in the closure that it calls"
                );
            }
        }
    }
}

pub(super) struct Routing {
    /// This rank's choices, numbered token by token, in the order of their experts.
    sorted: Vec<usize>,
    top: usize,
    /// For each rank, how many rows it has for each expert.
    rows: Vec<Vec<usize>>,
    rank: usize,
    device: Device,
}

impl Routing {
    /// Tells the other ranks, if there are any, how many rows each expert gets.
    #[track_caller]
    pub fn new(
        chosen: &[i64],
        top: usize,
        experts: usize,
        spread: Option<&Spread>,
        device: Device,
    ) -> Self {
        let mut sorted: Vec<usize> = (0..chosen.len()).collect();
        sorted.sort_by_key(|&choice| chosen[choice]);
        let mut own = vec![0; experts];
        chosen.iter().for_each(|&expert| own[expert as usize] += 1);
        let rows = match spread {
            None => Ok(vec![own]),
            Some(Spread { world, number }) => {
                let call = format!("{ROUTING}\nmixture {number}, with {top} of {experts} experts");
                world.run(ROUTING, move |world| world.link().agree(call, own))
            }
        };
        let rows = match rows {
            Ok(rows) => rows.iter().map(|of| of.iter().map(|&n| n as usize).collect()).collect(),
            Err(error) => panic!("Mixture: {error}"),
        };
        Self { sorted, top, rows, rank: spread.map_or(0, |spread| spread.world.rank()), device }
    }

    /// The token of each row that this rank sends.
    pub fn tokens(&self) -> Tensor {
        self.index(self.sorted.iter().map(|choice| choice / self.top))
    }

    /// Where each of this rank's choices is among those rows.
    pub fn unsorting(&self) -> Tensor {
        self.index(inverse(&self.sorted))
    }

    /// How many rows this rank sends to each.
    pub fn sent(&self) -> Vec<usize> {
        (0..self.rows.len()).map(|to| self.rows[self.rank][self.held_by(to)].iter().sum()).collect()
    }

    /// How many it gets from each.
    pub fn got(&self) -> Vec<usize> {
        self.rows.iter().map(|from| from[self.held_by(self.rank)].iter().sum()).collect()
    }

    /// The order that groups the rows that arrive by expert, and the order that undoes that.
    pub fn grouping(&self) -> (Tensor, Tensor) {
        let mut expert_of_row = Vec::new();
        for from in &self.rows {
            for expert in self.held_by(self.rank) {
                expert_of_row.extend(std::iter::repeat_n(expert, from[expert]));
            }
        }
        let mut order: Vec<usize> = (0..expert_of_row.len()).collect();
        order.sort_by_key(|&row| expert_of_row[row]);
        (self.index(order.iter().copied()), self.index(inverse(&order)))
    }

    /// How many rows each expert runs on this rank, and then a 0.
    pub fn runs(&self) -> Vec<usize> {
        let own = self.held_by(self.rank);
        let run = |expert| if own.contains(&expert) { self.load(expert) } else { 0 };
        (0..=self.experts()).map(run).collect()
    }

    /// How many rows an expert gets from all ranks.
    pub fn load(&self, expert: usize) -> usize {
        self.rows.iter().map(|from| from[expert]).sum()
    }

    /// Each expert's load over the mean load.
    pub fn relative_loads(&self, dtype: DType) -> Tensor {
        let (experts, total) = (self.experts(), self.rows.iter().flatten().sum::<usize>().max(1));
        let loads = (0..experts).map(|expert| (self.load(expert) * experts) as f64 / total as f64);
        let loads = with_device(Device::Cpu, || Tensor::from_vec(loads.collect(), [experts]));
        loads.to_dtype(dtype).to(self.device)
    }

    fn experts(&self) -> usize {
        self.rows[0].len()
    }

    fn held_by(&self, rank: usize) -> Range<usize> {
        share(self.experts(), rank, self.rows.len())
    }

    fn index(&self, positions: impl IntoIterator<Item = usize>) -> Tensor {
        let positions: Vec<i64> = positions.into_iter().map(|at| at as i64).collect();
        let count = positions.len();
        with_device(self.device, || Tensor::from_vec(positions, [count]))
    }
}

fn inverse(order: &[usize]) -> Vec<usize> {
    let mut inverse = vec![0; order.len()];
    order.iter().enumerate().for_each(|(at, &from)| inverse[from] = at);
    inverse
}
