//! Ranks with models on devices give the CPU's results. Each test has devices of its own,
//! but with the `cuda` feature they are the cards.

use gradwright::io::state_dict;
use gradwright::parallel::{Bucket, Error, all_gather, bf16_compressed};
use gradwright::prelude::*;
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::TestRunner;

use crate::equivalence::cases;
use crate::harness::*;
use crate::models::*;

/// The device that all ranks share, and this rank's own.
fn placements(world: &World, first: u16) -> [Device; 2] {
    if cfg!(feature = "cuda") {
        return [Device::Cuda(0), world.own_card().unwrap()];
    }
    [first, first + 1 + world.rank() as u16].map(Device::Simulated)
}

/// Checks that `run` gives on each device, and there, what it gives on the CPU.
#[track_caller]
fn assert_as_on_the_cpu(
    devices: &[Device],
    run: impl Fn(Device) -> Result<Vec<Tensor>, Box<dyn std::error::Error>>,
) -> Outcome {
    let expected = run(Device::Cpu)?;
    for &device in devices {
        // Inside a scope, the library's own tensors must still be where it needs them.
        let elsewhere = Device::Simulated(99);
        for found in [run(device)?, with_device(elsewhere, || run(device))?] {
            assert_eq!(found.len(), expected.len());
            for (found, expected) in found.iter().zip(&expected) {
                let kind = (found.device(), found.dtype(), found.shape());
                assert_eq!(kind, (device, expected.dtype(), expected.shape()));
                assert_close(found, &expected.to_vec(), 1e-12);
            }
        }
    }
    Ok(())
}

fn gradients(grads: &Grads) -> Vec<Tensor> {
    grads.iter().map(|(_, grad)| grad.clone()).collect()
}

#[test]
fn collectives_give_their_result_where_the_input_is() {
    on_each(&[1, 2, 3], |world, _| {
        gradwright::seed(world.rank() as u64);
        // The second is strided, and large enough to travel alone and to be summed in pieces.
        let inputs = [randn([6, 2]), randn([11_000, 6]).transpose(0, 1), randn([0, 2])];
        let [shared, own] = placements(world, 100);
        let mixed = if world.is_root() { Device::Cpu } else { own };
        assert_as_on_the_cpu(&[shared, own, mixed], |device| {
            let mut results = Vec::new();
            for x in inputs.iter().map(|x| x.to(device)) {
                let whole = (&x * 1e15).to_dtype(DType::I64);
                for op in [ReduceOp::Sum, ReduceOp::Mean, ReduceOp::Max] {
                    results.extend([world.all_reduce(&x, op)?, world.reduce_scatter(&x, op)?]);
                }
                for op in [ReduceOp::Sum, ReduceOp::Max] {
                    results.push(world.all_reduce(&whole, op)?);
                }
                results.push(world.broadcast(&x.gt(0.0), world.size() - 1)?);
                results.push(world.all_gather(&x.narrow(0, 0, world.rank().min(x.size(0))))?);
                results.push(world.all_to_all(&x)?);
            }
            Ok(results)
        })
    });
}

#[test]
fn any_division_of_a_run_on_devices_equals_one_process_on_the_cpu() {
    on_each(&[1, 2, 3, 5], |world, _| {
        let mut runner = TestRunner::deterministic();
        for number in 0..16 {
            let case = cases(world.size()).new_tree(&mut runner).unwrap().current();
            let device = placements(world, 110)[number % 2];
            let net = case.run_across(world, device)?;
            assert!(net.named_params().iter().all(|(_, param)| param.device() == device));
            assert_replicas_identical(world, &net);
            assert_same_weights(&net, &case.run_alone(), 1e-9);
        }
        Ok(())
    });
}

#[test]
fn local_edits_bucket_hooks_and_compression_work_on_devices() {
    type Hook = fn(&Bucket<'_>) -> Result<Tensor, Error>;
    let in_place: Hook = |bucket| bucket.world().all_reduce(bucket.values(), ReduceOp::Sum);
    let on_host: Hook =
        |bucket| bucket.world().all_reduce(&bucket.values().to(Device::Cpu), ReduceOp::Sum);
    on_each(&[1, 3], |world, _| {
        let (start, x) = (Branching::new(0), randn([2, 3]) + world.rank());
        for hook in [in_place, on_host, bf16_compressed] {
            assert_as_on_the_cpu(&placements(world, 120), |device| {
                let (mut net, x) = (start.clone(), x.to(device));
                net.set_device(device);
                let grads = Grads::new(&net).across(world, &mut net)?.bucket_size(40);
                let mut grads = grads.on_bucket(hook).on_reduced(|_, grad| grad * 2.0);
                // Ranks 0 and 1 have one expert each, and rank 2 has no data.
                if world.rank() < 2 {
                    forward!(net.loss(&x, world.rank())).backward(&mut grads);
                    grads.update(&net.head, |_, grad| grad.clamp(-0.5, 0.5));
                    clip_grad_norm(grads.local(), 1.0);
                }
                grads.reduce()?;
                Ok(gradients(&grads))
            })?;
        }
        Ok(())
    });
}

#[test]
fn a_jacobian_is_reduced_on_devices() {
    on_ranks(3, |world| {
        let (start, x) = (Branching::new(1), randn([world.rank() + 1, 3]));
        assert_as_on_the_cpu(&placements(world, 130), |device| {
            let (mut net, x) = (start.clone(), x.to(device));
            net.set_device(device);
            let mut jacobian = Jacobian::new(&net, 2).across(world, &mut net)?;
            forward!([net.loss(&x, world.rank()), net.loss(&(&x * 2.0), 2)])
                .backward(&mut jacobian);
            jacobian.reduce()?;
            let (rows, mut grads) = (jacobian.stacked(), Grads::new(&net));
            jacobian.aggregate(&mut PcGrad::new().seed(0), &mut grads)?;
            Ok([vec![rows], gradients(&grads)].concat())
        })
    });
}

#[test]
fn all_gather_sends_gradients_home_to_their_devices() {
    on_ranks(3, |world| {
        let (start, x) = (Branching::new(2), randn([[2, 0, 3][world.rank()], 3]) + world.rank());
        assert_as_on_the_cpu(&placements(world, 140), |device| {
            let (mut net, x) = (start.clone(), x.to(device));
            net.set_device(device);
            let mut grads = Grads::new(&net).across(world, &mut net)?;
            let pass = forward!({
                let all = all_gather(&net.forward(&x, 0), world);
                all.matmul(&all.transpose(0, 1)).tanh().mean(..)
            });
            pass.backward(&mut grads);
            grads.reduce()?;
            Ok(gradients(&grads))
        })
    });
}

#[test]
fn buffers_are_settled_on_their_devices() {
    on_ranks(3, |world| {
        let (mut start, x) = (BatchNorm::new(2), randn([[2, 6, 0][world.rank()], 2]));
        start.set_dtype(DType::F64);
        assert_as_on_the_cpu(&placements(world, 150), |device| {
            let (mut norm, x) = (start.clone(), x.to(device) + world.rank());
            norm.set_device(device);
            let mut grads = Grads::new(&norm).across(world, &mut norm)?;
            for _ in 0..2 {
                if x.numel() > 0 {
                    forward!(norm.forward(&x).mean(..)).backward(&mut grads);
                }
                grads.reduce()?;
                grads.clear();
            }
            Ok(state_dict(&norm).into_iter().map(|(_, value)| value).collect())
        })
    });
}

#[test]
fn a_model_is_broadcast_between_the_cpu_and_devices() {
    on_ranks(3, |world| {
        let device = [Device::Cpu, Device::Simulated(160), Device::Simulated(161)][world.rank()];
        for root in 0..2 {
            let mut net = Branching::new(world.rank() as u64);
            net.set_device(device);
            world.broadcast_module(&mut net, root)?;
            assert_same_weights(&net, &Branching::new(root as u64), 0.0);
            assert!(net.named_params().iter().all(|(_, param)| param.device() == device));
        }
        Ok(())
    });
}

#[test]
fn sharded_state_is_gathered_on_the_host_and_loads_on_a_device() {
    on_each(&[1, 3], |world, _| {
        let (start, x) = (Branching::new(3), randn([2, 3]));
        let run = |device| -> Result<_, Box<dyn std::error::Error>> {
            let (mut net, x, mut state) = (start.clone(), x.to(device), None::<Vec<_>>);
            net.set_device(device);
            for _ in 0..2 {
                let mut adam = Sharded::new(Adam::new(0.01), world, &net);
                state.iter().try_for_each(|state| adam.load_state(&net, state))?;
                let mut grads = Grads::new(&net).across(world, &mut net)?.sharded(&adam);
                forward!(net.loss(&x, world.rank())).backward(&mut grads);
                grads.reduce()?;
                adam.step(&mut net, &mut grads);
                state = Some(adam.named_state());
            }
            Ok(state.unwrap())
        };
        let (expected, found) = (run(Device::Cpu)?, run(placements(world, 170)[1])?);
        assert_eq!(found.len(), expected.len());
        for ((name, found), (expected_name, expected)) in found.iter().zip(&expected) {
            assert_eq!((name, found.device()), (expected_name, Device::Cpu));
            assert_close(found, &expected.to_vec(), 1e-12);
        }
        Ok(())
    });
}
