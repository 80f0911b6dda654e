//! One launch for many tensors.

use gradwright::optim::{Norm, grad_norm};
use gradwright::prelude::*;

use crate::harness::Layout::{Dense, Misaligned};
use crate::harness::{CARD, card_alone, values};

/// Sizes that are empty, odd, a whole number of lanes, and longer than one block's share.
const SIZES: [usize; 6] = [0, 1, 7, 64, 1030, 40_000];

fn model(copies: usize, device: Device) -> Vec<Param> {
    gradwright::seed(3);
    let sizes = SIZES.iter().cycle().take(SIZES.len() + copies);
    let sizes =
        sizes.enumerate().map(|(at, &size)| if at < SIZES.len() { size } else { size % 100 });
    let mut model: Vec<Param> = sizes.map(|size| Param::new(Tensor::randn([size]))).collect();
    model.push(Param::new(Tensor::randn([5, 3]).transpose(0, 1)));
    model.push(Param::new(Tensor::randn([9]).narrow(0, 1, 8)));
    model.set_device(device);
    model
}

fn backward(model: &[Param], grads: &mut Grads) {
    forward!(model.iter().map(|w| w.sin().sum(..)).sum::<Tensor>()).backward(grads);
}

fn trained(device: Device, mut optimizer: Box<dyn Optimizer>) -> Vec<f64> {
    let mut model = model(200, device);
    let (mut grads, mut norms) = (Grads::new(&model), Vec::new());
    for _ in 0..2 {
        backward(&model, &mut grads);
        norms.extend([Norm::L1, Norm::L2, Norm::Inf].map(|norm| grad_norm(&grads, norm)));
        clip_grad_norm(&mut grads, 50.0);
        optimizer.step(&mut model, &mut grads);
    }
    model.iter().flat_map(|w| w.to_vec::<f64>()).chain(norms).collect()
}

#[test]
fn optimizers_and_clipping_give_the_results_of_the_cpu() {
    let _alone = card_alone();
    let all: [fn() -> Box<dyn Optimizer>; 3] = [
        || Box::new(Sgd::new(0.1).momentum(0.9)),
        || Box::new(AdamW::new(0.01)),
        || Box::new(Lamb::new(0.01)),
    ];
    for optimizer in all {
        let [found, expected] = [CARD, Device::Cpu].map(|on| trained(on, optimizer()));
        assert_eq!(found.len(), expected.len());
        for (found, expected) in found.iter().zip(expected) {
            assert!(
                (found - expected).abs() <= 1e-5 * expected.abs().max(1.0),
                "{found} {expected}"
            );
        }
    }
}

#[test]
fn a_step_with_clipping_takes_dozens_of_parameters_in_a_launch() {
    let _alone = card_alone();
    let all: [(Box<dyn Optimizer>, u64); 2] =
        [(Box::new(AdamW::new(0.01)), 24), (Box::new(Lamb::new(0.01)), 44)];
    for (mut optimizer, most) in all {
        let mut model = model(200, CARD);
        let (mut grads, mut launches) = (Grads::new(&model), 0);
        for _ in 0..2 {
            backward(&model, &mut grads);
            let before = CARD.counts();
            clip_grad_norm(&mut grads, 1.0);
            optimizer.step(&mut model, &mut grads);
            launches = (CARD.counts() - before).launches;
        }
        // Each kernel would take 208 if it took one parameter at a time.
        assert!(launches <= most, "{launches}");
    }
}

#[test]
fn dense_parts_are_joined_in_one_launch() {
    for dtype in [DType::F32, DType::BF16, DType::F64, DType::I64, DType::Bool] {
        let parts =
            [0, 16, 5000, 1, 7].map(|size| (values(1, &[size]).relu() * 9.0).to_dtype(dtype));
        for layout in [Dense, Misaligned] {
            layout.same("cat", parts.each_ref(), |parts| {
                let (before, joined) = (CARD.counts(), cat(parts, 0));
                assert!((CARD.counts() - before).launches <= 1);
                vec![joined, cat(&vec![&parts[4]; 130], 0), cat(&parts[..1], 0)]
            });
        }
    }
}
