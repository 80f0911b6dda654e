//! The gradient of a table of which few rows are read. The dense reference adds a penalty of 0.

use std::cell::Cell;

use gradwright::optim::{LazyAdam, State, Update};
use gradwright::prelude::*;

const ROWS: usize = 400;

/// Two lookups, with repeats, a padding row, and one row that is read very often.
fn pass(table: &Embedding, step: u64, is_dense: bool) -> gradwright::Pass {
    gradwright::seed(step);
    let (few, crowd) = (Tensor::randint(12, [5]) * 30, Tensor::full([70], 7.0, DType::I64));
    let weights = Tensor::randn([70, 3]);
    forward!({
        let loss = table.forward(&few).sin().sum(..) + (table.forward(&crowd) * &weights).sum(..);
        if is_dense { loss + (&table.weight * 0.0).sum(..) } else { loss }
    })
}

fn table() -> Embedding {
    gradwright::seed(0);
    Embedding::new(ROWS, 3).padding_idx(30)
}

#[track_caller]
fn assert_near(got: &Tensor, expected: &Tensor) {
    assert!((got - expected).abs().amax(..).item::<f64>() < 1e-6);
}

fn trained(mut optimizer: impl Optimizer, is_dense: bool) -> Tensor {
    let mut table = table();
    let mut grads = Grads::new(&table);
    for step in 0..4 {
        for (piece, weight) in [(0, 1.0), (10, 3.0)] {
            grads.weigh(weight);
            pass(&table, step + piece, is_dense).backward(&mut grads);
            // A read must not outlive the edits that follow it.
            assert_eq!(grads.of(&table.weight).unwrap().shape(), [ROWS, 3]);
        }
        assert!(clip_grad_norm(&mut grads, 2.0) > 2.0);
        clip_grad_value(&mut grads, 0.9);
        optimizer.step(&mut table, &mut grads);
    }
    table.weight.detach()
}

#[test]
fn every_optimizer_steps_as_on_the_dense_gradient() {
    let optimizers: [fn() -> Box<dyn Optimizer>; 5] = [
        || Box::new(Sgd::new(0.1)),
        || Box::new(Sgd::new(0.1).weight_decay(0.1)),
        || Box::new(Sgd::new(0.1).momentum(0.9)),
        || Box::new(Adam::new(0.01)),
        || Box::new(LazyAdam::new(0.01).weight_decay(0.1)),
    ];
    for optimizer in optimizers {
        assert_near(&trained(optimizer(), false), &trained(optimizer(), true));
    }
}

#[test]
fn hooks_jacobians_and_ranks_see_the_whole_gradient() {
    let [got, expected] = [false, true].map(|is_dense| {
        let table = table();
        let mut hooks = Hooks::new().on(At::params("*"), |_, grad| grad + 1.0);
        let mut grads = Grads::new(&table);
        pass(&table, 0, is_dense).backward(&mut grads.with_hooks(&mut hooks));
        let mut jacobian = Jacobian::new(&table, 1);
        pass(&table, 0, is_dense).backward(&mut jacobian);
        let reduced = Launch::new(2).run(|world| {
            let mut table = self::table();
            let mut grads = Grads::new(&table).across(world, &mut table)?;
            grads.weigh(1.0);
            pass(&table, world.rank() as u64, is_dense).backward(&mut grads);
            grads.reduce()?;
            Ok(grads.of(&table.weight).unwrap().clone())
        });
        [grads.of(&table.weight).unwrap().clone(), jacobian.stacked(), reduced.unwrap().remove(0)]
    });
    got.iter().zip(&expected).for_each(|(got, expected)| assert_near(got, expected));
}

struct Counting(State, Cell<usize>);

impl Optimizer for Counting {
    fn state(&self) -> &State {
        &self.0
    }

    fn state_mut(&mut self) -> &mut State {
        &mut self.0
    }

    fn buffer_names(&self) -> &[&'static str] {
        &[]
    }

    fn skips_unread_rows(&self, _: f64) -> bool {
        true
    }

    fn update(&self, update: Update<'_>) {
        self.1.set(update.grad.size(0));
    }
}

#[test]
fn a_step_handles_only_the_rows_that_were_read() {
    let (mut table, mut optimizer) = (table(), Counting(State::new(1.0), Cell::new(0)));
    let mut grads = Grads::new(&table);
    forward!(table.forward(&Tensor::from_vec(vec![9, 3, 9], [3])).sum(..)).backward(&mut grads);
    clip_grad_norm(&mut grads, 1.0);
    optimizer.step(&mut table, &mut grads);
    assert_eq!(optimizer.1.get(), 2);
}

#[test]
fn lazy_adam_moves_only_the_rows_of_this_step() {
    for device in [Device::Cpu, Device::Simulated(0)] {
        let mut table = Param::new(Tensor::zeros([8, 1]).to(device));
        let (mut grads, mut optimizer) = (Grads::new(&table), LazyAdam::new(1.0).betas(0.5, 0.75));
        for row in [1, 2] {
            forward!(table.embedding(&Tensor::from_vec(vec![row], [1]), None).sum(..))
                .backward(&mut grads);
            optimizer.step(&mut table, &mut grads);
        }
        // Row 2 starts at step 2: the averages are 1/2 and 1/4, and their corrections 3/4 and 7/16.
        let late = -(0.5 / 0.75) / (0.25f32 / 0.4375).sqrt();
        let expected = Tensor::from_vec(vec![0.0, -1.0, late, 0.0, 0.0, 0.0, 0.0, 0.0], [8, 1]);
        assert_near(&table.to(Device::Cpu), &expected);
    }
}
