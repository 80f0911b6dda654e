//! Rows that travel to other ranks and back.

use gradwright::hooks::Reason;
use gradwright::parallel::{Mixture, all_to_all};
use gradwright::prelude::*;

use crate::harness::*;
use crate::models::*;
use crate::stack::{batch_of, join, rows_of};

#[test]
fn all_to_all_takes_unequal_and_empty_pieces() {
    on_ranks(3, |world| {
        let rank = world.rank();
        let rows = [[0, 2, 1], [0, 0, 0], [0, 3, 1]][rank];
        let count = rows.iter().sum::<usize>();
        let x = (Tensor::arange(2 * count) + 100 * rank as i64).reshape([count, 2]);
        let (arrived, got) = world.all_to_all_rows(&x, &rows)?;
        let expected: [&[i64]; 3] =
            [&[], &[0, 1, 2, 3, 200, 201, 202, 203, 204, 205], &[4, 5, 206, 207]];
        assert_eq!(arrived.to_vec::<i64>(), expected[rank]);
        assert_eq!((arrived.size(1), &got[..]), (2, &[[0, 0, 0], [2, 0, 3], [1, 0, 1]][rank][..]));
        assert_says(&panic_of(|| drop(world.all_to_all_rows(&x, &[9, 9, 9]))), "add up to axis 0");
        Ok(())
    });
}

#[test]
fn the_backward_of_all_to_all_weighs_each_ranks_loss() {
    on_ranks(2, |world| {
        let mut net = Square::new();
        let mut grads = Grads::new(&net).across(world, &mut net)?;
        // Rank 0 sends 2w and 3w to rank 1, which sends it the constant 4.
        let (x, rows) = [(vector(&[1.0, 2.0, 3.0]), [1, 2]), (vector(&[4.0]), [1, 0])]
            .into_iter()
            .nth(world.rank())
            .unwrap();
        grads.weigh([1.0, 3.0][world.rank()]);
        forward!({
            let own = if world.is_root() { &net.w * &x } else { x.clone() };
            all_to_all(&own, &rows, world).pow(2).sum(..)
        })
        .backward(&mut grads);
        grads.reduce()?;
        // The losses are w² + 16 and 13w².
        assert!((value(&grads, "w") - (2.0 + 3.0 * 26.0) / 4.0).abs() < 1e-12);
        Ok(())
    });
}

type Experts = Mixture<Linear, Sequential>;

fn in_f64<M: Module>(mut module: M) -> M {
    module.set_dtype(DType::F64);
    module
}

/// With the values that seed 0 gives, although the other ranks start from others.
fn mixture(world: Option<&World>, experts: usize, top: usize) -> Experts {
    gradwright::seed(world.map_or(0, |world| world.rank() as u64));
    let gate = in_f64(Linear::new(3, experts));
    let expert = |_| in_f64(Sequential::new().then(Linear::new(3, 3)).then(Tanh));
    match world {
        Some(world) => Mixture::across(world, gate, experts, expert).unwrap(),
        None => Mixture::new(gate, experts, expert),
    }
    .top(top)
}

/// The definition: every expert runs on every token, and a mask picks the answers.
#[graph]
fn by_definition(net: &Experts, x: &Tensor, top: usize) -> (Tensor, Tensor) {
    let experts = net.experts.len();
    let probabilities = net.gate.forward(x).softmax(1);
    let picked = probabilities.topk(top, 1).1.one_hot(experts).to_dtype(DType::F64).sum(1);
    let mut weights = &probabilities * &picked;
    if top > 1 {
        weights = &weights / weights.sum(Keep(1));
    }
    let mut y = x.zeros_like();
    for (number, expert) in net.experts.iter().enumerate() {
        y += expert.forward(x) * weights.narrow(1, number, 1);
    }
    (y, (picked.mean(0) / top as f64 * probabilities.mean(0)).sum(..) * experts as f64)
}

#[test]
fn a_mixture_is_its_definition() {
    for top in 1..=3 {
        let (net, x) = (mixture(None, 4, top), Param::new(batch_of(0, 40)));
        let [mut found, mut expected] = [(); 2].map(|()| Grads::new(&(&net, &x)));
        let outcome = forward!({
            let (y, balance) = net.forward(&x.reshape([5, 8, 3]));
            [y.pow(2).mean(..), balance]
        })
        .backward(&mut found);
        let defined = forward!({
            let (y, balance) = by_definition(&net, &x, top);
            [y.pow(2).mean(..), balance]
        })
        .backward(&mut expected);
        assert_close(&stack(&outcome.losses, 0), &stack(&defined.losses, 0).to_vec(), 1e-12);
        for (name, grad) in expected.iter() {
            let found = found.get(name).cloned().unwrap_or_else(|| grad.zeros_like());
            assert_close(&found, &grad.to_vec(), 1e-12);
        }
    }
}

#[derive(Module, Clone)]
struct Net {
    input: Linear,
    mixture: Experts,
}

#[graph]
impl Net {
    /// The error, and the load-balancing loss.
    fn losses(&self, x: &Tensor) -> [Tensor; 2] {
        let (y, balance) = self.mixture.forward(&self.input.forward(x));
        [(y - x).pow(2).mean(..), balance]
    }

    #[graph(recompute)]
    fn recomputed(&self, x: &Tensor) -> [Tensor; 2] {
        gathered(self).losses(x)
    }
}

fn net(world: Option<&World>, experts: usize, top: usize) -> Net {
    Net { mixture: mixture(world, experts, top), input: in_f64(Linear::new(3, 3)) }
}

#[test]
fn experts_over_uneven_ranks_train_as_on_one() {
    on_ranks(3, |world| {
        // With two experts, rank 2 has none. With the last two sizes, a rank with one has no data.
        for (kind, (experts, top)) in
            [(5, 1), (2, 1), (6, 2), (3, 3), (4, 2)].into_iter().enumerate()
        {
            let (mut shared, mut alone) = (net(Some(world), experts, top), net(None, experts, top));
            let recomputes = kind % 2 == 0;
            if recomputes {
                world.shard_parameters(&mut shared)?;
            }
            let (mut divided, mut grads) = join(world, &mut shared, kind);
            let (mut whole, mut whole_grads) = (optimizer(kind), Grads::new(&alone));
            for (step, sizes) in [[4, 3, 5], [0, 9, 2], [1, 0, 0]].iter().enumerate() {
                let x = batch_of(step, sizes.iter().sum());
                let own = rows_of(world, &x, sizes);
                let mut sync = grads.syncing();
                forward!(if recomputes { shared.recomputed(&own) } else { shared.losses(&own) })
                    .backward(&mut sync);
                sync.finish()?;
                forward!(alone.losses(&x)).backward(&mut whole_grads);
                assert_same_shards(world, &grads, &whole_grads, 1e-12);
                let norms = [&mut *grads, &mut whole_grads].map(|grads| clip_grad_norm(grads, 0.1));
                assert!((norms[0] - norms[1]).abs() < 1e-12, "{norms:?}");
                divided.step(&mut shared, &mut grads);
                whole.step(&mut alone, &mut whole_grads);
            }
            assert_same_weights(&shared, &alone, 1e-10);
        }
        Ok(())
    });
}

#[test]
fn micro_batches_add_up_and_each_balances_its_own_tokens() {
    on_ranks(2, |world| {
        let (mut shared, alone) = (net(Some(world), 4, 2), net(None, 4, 2));
        let (_, mut grads) = join(world, &mut shared, 0);
        let (mut by_piece, mut at_once) = (Grads::new(&alone), Grads::new(&alone));
        let x = batch_of(0, 12);
        for balances in [false, true] {
            for (piece, sizes) in x.split(6, 0).iter().zip([[0, 6], [5, 1]]) {
                let own = rows_of(world, piece, &sizes);
                grads.batch(own.size(0));
                forward!(shared.losses(&own)).weight(1, balances.into()).backward(&mut grads);
                by_piece.batch(6);
                forward!(alone.losses(piece)).weight(1, balances.into()).backward(&mut by_piece);
            }
            grads.reduce()?;
            forward!(alone.losses(&x)).select(0).backward(&mut at_once);
            assert_same_shards(world, &grads, if balances { &by_piece } else { &at_once }, 1e-12);
            [&mut *grads, &mut by_piece].into_iter().for_each(Grads::clear);
        }
        Ok(())
    });
}

/// Sends every token to expert 1 of 4, which is on rank 0 of 2.
fn lopsided(world: Option<&World>) -> Experts {
    let mut net = mixture(world, 4, 1);
    net.gate.bias.as_mut().unwrap().set(vector(&[0.0, 9.0, 0.0, 0.0]));
    net
}

#[test]
fn no_token_is_dropped_even_if_one_expert_gets_all_and_nothing_before_it_trains() {
    on_ranks(2, |world| {
        let (mut net, mut alone, x) = (lopsided(Some(world)), lopsided(None), batch_of(0, 7));
        [&mut net, &mut alone].into_iter().for_each(|net| net.gate.freeze());
        let (_, mut grads) = join(world, &mut net, 0);
        let own = own_rows(world, &x);
        let defined = by_definition(&alone, &x, 1).0;
        assert_close(&net.forward(&own).0, &own_rows(world, &defined).to_vec(), 1e-12);

        // A hook on an expert sees the gradient of all ranks' tokens.
        let clamp = |_: &str, grad: &Tensor| grad.clamp(-0.05, 0.05);
        forward!(net.forward(&own).0.pow(2).mean(..)).backward(&mut grads.hooked(clamp));
        grads.reduce()?;
        let mut expected = Grads::new(&alone);
        forward!(alone.forward(&x).0.pow(2).mean(..)).backward(&mut expected.hooked(clamp));
        assert_eq!(expected.iter().count(), 2);
        assert_same_shards(world, &grads, &expected, 1e-12);
        Ok(())
    });
}

#[test]
fn a_report_says_why_a_gate_or_an_expert_gets_no_gradient() {
    on_ranks(2, |world| {
        let (mut net, x) = (lopsided(Some(world)), batch_of(world.rank(), 3));
        join(world, &mut net, 0);
        let report = Report::new(&net, &forward!(net.forward(&x).0.mean(..)));
        let reason = |report: &Report, name: &str| report.get(name).reason.clone();
        assert_eq!(reason(&report, "gate.weight"), None);
        for idle in ["experts.0.0.weight", "experts.3.0.bias"] {
            assert_eq!(reason(&report, idle), Some(Reason::NoToken));
        }
        match reason(&report, "experts.1.0.weight") {
            None => assert_eq!(world.rank(), 0),
            Some(Reason::OnAnotherRank { rank: 0, .. }) => assert_eq!(world.rank(), 1),
            other => panic!("{other:?}"),
        }
        assert_says(&report.to_string(), "no gradient: the gate sent its expert no token");

        let report = Report::new(&net, &forward!(net.forward(&x).0.detach().mean(..)));
        assert_says(&reason(&report, "gate.weight").unwrap().to_string(), "cut by `detach`");
        net.gate.freeze();
        let report = Report::new(&net, &forward!(net.forward(&x).0.mean(..)));
        assert_eq!(reason(&report, "gate.weight"), Some(Reason::Frozen));
        Ok(())
    });
}

#[test]
fn sinks_that_cannot_hold_an_experts_gradient_are_refused() {
    let failure = |scenario: &(dyn Fn(&World, &mut Net, &Tensor) + Sync)| {
        failure_of(2, |world| {
            scenario(world, &mut net(Some(world), 2, 1), &batch_of(0, 4));
            Ok(())
        })
    };
    let unjoined =
        failure(&|_, net, x| drop(forward!(net.losses(x)).backward(&mut Grads::new(net))));
    assert_says(&unjoined, "this sink is one rank's own");
    let unsharded = failure(&|world, net, x| {
        let mut grads = Grads::new(net).across(world, net).unwrap();
        forward!(net.losses(x)).backward(&mut grads);
    });
    assert_says(&unsharded, "`mixture.experts.0.0.weight` is in an expert on one rank");
    let jacobian = failure(&|world, net, x| {
        let mut jacobian = Jacobian::new(net, 2).across(world, net).unwrap();
        forward!(net.losses(x)).backward(&mut jacobian);
    });
    assert_says(&jacobian, "For a `Jacobian`, keep all experts on every rank");
    let per_sample = failure(&|_, net, x| drop(forward!(net.losses(&x.as_samples()))));
    assert_says(&per_sample, "samples");
    let alone = failure(&|world, net, x| drop(world.is_root().then(|| net.losses(x))));
    assert_says(&alone, "the routing of a mixture, which every rank must run");
    let penalty =
        failure(&|_, net, x| drop(forward!(grad!(|x| net.losses(x)[0].clone(), x).sum(..))));
    assert_says(&penalty, "`grad!` cannot differentiate through it");
}

#[test]
fn a_replaced_expert_and_ranks_at_different_mixtures_are_refused() {
    let replaced = failure_of(2, |world| {
        let mut net = mixture(Some(world), 2, 1);
        net.experts[1] = in_f64(Sequential::new().then(Linear::new(3, 3)));
        drop(net.forward(&batch_of(0, 4)));
        Ok(())
    });
    assert_says(&replaced, "`experts.1.0.weight` is not as `Mixture::across` left it");
    let apart = failure_of(2, |world| {
        let nets = [mixture(Some(world), 2, 1), mixture(Some(world), 2, 1)];
        drop(nets[world.rank()].forward(&batch_of(0, 4)));
        Ok(())
    });
    assert_says(&apart, "where rank 1 has mixture");
}

#[test]
fn parts_that_do_not_fit_are_refused() {
    let (gate, x) = (|outputs| Linear::new(3, outputs), Tensor::randn([4, 3]));
    assert_says(&panic_of(|| drop(Mixture::new(gate(1), 1, |_| gate(3)))), "at least 2 experts");
    assert_says(&panic_of(|| drop(Mixture::new(gate(2), 2, |_| gate(3)).top(3))), "3 of 2");
    let message = panic_of(|| drop(Mixture::new(gate(5), 2, |_| gate(3)).forward(&x)));
    assert_says(&message, "the gate must return shape [4, 2], not [4, 5]");
    let message = panic_of(|| drop(Mixture::new(gate(2), 2, |_| gate(7)).forward(&x)));
    assert_says(&message, "an expert must return shape");
}
