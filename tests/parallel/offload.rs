//! Optimizer state and the inputs of recomputed calls in host memory. Each test has a device of its own.

use gradwright::__internal::tensor::can_overwrite;
use gradwright::prelude::*;
use gradwright::with_offload;

use crate::harness::*;
use crate::models::*;
use crate::stack::*;

fn on_device(optimizer: &dyn Optimizer) -> usize {
    optimizer.named_state().iter().filter(|(_, state)| state.device() != Device::Cpu).count()
}

#[test]
fn no_optimizer_state_is_on_the_device_between_steps() {
    let device = Device::Simulated(700);
    for kind in 0..OPTIMIZERS {
        let [(kept, moved, _), (offloaded, more, bytes)] = [false, true].map(|offloads| {
            let mut net = Stack::new(0);
            net.set_device(device);
            let (mut optimizer, mut grads, mut moved) = (optimizer(kind), Grads::new(&net), 0);
            optimizer.set_offload(offloads);
            for step in 0..3 {
                forward!(net.loss(&batch_of(step, 4).to(device))).backward(&mut grads);
                let before = device.counts();
                optimizer.step(&mut net, &mut grads);
                moved = (device.counts() - before).transferred_bytes;
                assert_eq!(on_device(&optimizer) == 0, offloads);
            }
            let state = optimizer.named_state();
            let tensors = state.iter().filter(|(_, state)| state.rank() > 0);
            let bytes = tensors.map(|(_, state)| 8 * state.numel() as u64).sum::<u64>();
            let on_device: Vec<_> = state.iter().map(|(k, x)| (k.clone(), x.to(device))).collect();
            optimizer.load_state(&net, &on_device).unwrap();
            assert_eq!(self::on_device(&optimizer) == 0, offloads);
            (net, moved, bytes)
        });
        assert_same_weights(&offloaded, &kept, 0.0);
        // The state goes up once and down once, after one word that says whether the step may run.
        assert_eq!(more - moved, 2 * bytes + 8);
    }
}

#[test]
fn a_gradient_that_is_not_finite_leaves_an_offloaded_optimizer_whole() {
    let device = Device::Simulated(701);
    let mut w = Param::new(vector(&[1.0]).to(device));
    let (mut adam, mut grads) = (Adam::new(0.1), Grads::new(&w));
    adam.set_offload(true);
    forward!((&w * f64::NAN).sum(..)).backward(&mut grads);
    assert_says(&panic_of(|| adam.step(&mut w, &mut grads)), "NaN");
    grads.clear();
    forward!(w.sum(..)).backward(&mut grads);
    adam.step(&mut w, &mut grads);
    assert_close(&w, &[0.9], 1e-6);
}

#[graph(recompute)]
fn scaled(w: &Tensor, x: &Tensor, shift: Option<&Tensor>, more: &[Tensor], by: f64) -> Tensor {
    let y = (x.transpose(0, 1) * w + cat(more, 0).sum(..)).tanh() * by;
    match shift {
        Some(shift) => y + shift.transpose(0, 1),
        None => y,
    }
}

#[test]
fn a_recomputed_call_keeps_no_input_on_the_device() {
    let device = Device::Simulated(702);
    let w = Param::new(vector(&[0.5]).to(device));
    let [kept, offloaded] = [false, true].map(|offloads| {
        let [x, shift, more] = [0, 1, 2].map(|step| batch_of(step, 3).to(device));
        let (part, more) = (batch_of(3, 5).to(device).narrow(0, 1, 3), [more]);
        let before = device.counts();
        let pass = with_offload(offloads, || {
            forward!({
                let h = scaled(&w, &x, Some(&shift), &more, 2.0);
                (scaled(&w, &h, None, &more, 3.0) * scaled(&w, &part, None, &more, 1.0)).sum(..)
            })
        });
        // Only a tensor that the pass does not share can be overwritten.
        assert_eq!([&x, &shift, &more[0]].map(can_overwrite), [offloads; 3]);
        let (between, mut grads) = (device.counts(), Grads::new(&w));
        pass.backward(&mut grads);
        let uploads = (device.counts() - between).uploads;
        (grads.of(&w).unwrap().to_vec::<f64>(), (between - before).downloads, uploads)
    });
    assert_eq!(offloaded.0, kept.0);
    // The parameter stays, and so does the part of a larger tensor, once it has been tried.
    assert_eq!((offloaded.1 - kept.1, offloaded.2 - kept.2), (7, 6));
}
