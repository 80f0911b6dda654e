//! Micro-batches give the gradient of the whole batch.

use gradwright::hooks::windows;
use gradwright::prelude::*;

use super::{assert_near, square, vector, weight};

fn gradient(grads: &Grads, w: &Param) -> f64 {
    grads.of(w).expect("it has a gradient").item()
}

#[test]
fn unequal_micro_batches_give_the_gradient_of_one_batch() {
    let w = weight(1.0);
    let (mut mean, mut sum) = (Grads::new(&w), Grads::new(&w));
    for x in [vector(&[1.0]), vector(&[]), vector(&[2.0, 3.0, 4.0])] {
        mean.batch(x.numel());
        forward!(square(&w, &x)).backward(&mut mean);
        forward!((&w * &x).pow(2.0).sum(..)).backward(&mut sum);
    }
    assert_near(gradient(&mean, &w), 15.0);
    assert_near(gradient(&sum, &w), 60.0);
    sum.divide(4);
    assert_near(gradient(&sum, &w), 15.0);
}

#[test]
fn masked_tokens_are_counted_by_the_forward_pass() {
    let w = weight(1.0);
    let mut grads = Grads::new(&w);
    for row in [[1.0, 0.0, 0.0], [0.0, 0.0, 0.0], [2.0, 3.0, 4.0]] {
        let x = vector(&row);
        let pass = forward!({
            let mask = x.ne(0.0).to_dtype(DType::F64);
            let tokens = mask.sum(..);
            Loss::new(((&w * &x).pow(2.0) * mask).sum(..) / &tokens).aux(tokens)
        });
        grads.batch(pass.aux().item::<i64>() as usize);
        pass.backward(&mut grads);
    }
    assert_near(gradient(&grads, &w), 15.0);
}

#[test]
fn a_parameter_that_one_micro_batch_skips_is_still_averaged_over_all() {
    let net = (weight(1.0), weight(1.0));
    let mut grads = Grads::new(&net);
    for (w, x) in [(&net.0, vector(&[1.0])), (&net.1, vector(&[2.0, 3.0, 4.0]))] {
        grads.batch(x.numel());
        forward!(square(w, &x)).backward(&mut grads);
    }
    assert_near(gradient(&grads, &net.0), 0.5);
    assert_near(gradient(&grads, &net.1), 14.5);
}

#[test]
fn ten_batches_in_windows_of_four_make_three_clipped_updates() {
    let mut w = weight(0.0);
    let mut optimizer = Sgd::new(1.0).schedule(Schedule::step(1, 0.5));
    let (mut grads, mut norms) = (Grads::new(&w), Vec::new());
    for (x, ends_window) in windows((1..=10).map(f64::from), 4) {
        grads.batch(1);
        forward!(&w * x).backward(&mut grads);
        if ends_window {
            norms.push(clip_grad_norm(&mut grads, 7.0));
            optimizer.step(&mut w, &mut grads);
            assert!(grads.of(&w).is_none());
        }
    }
    assert_eq!((norms.len(), optimizer.steps()), (3, 3));
    norms.into_iter().zip([2.5, 6.5, 9.5]).for_each(|(found, mean)| assert_near(found, mean));
    // PyTorch's clipping adds 1e-6 to the norm.
    assert_near(w.item(), -(2.5 + 0.5 * 6.5 + 0.25 * 9.5 * 7.0 / (9.5 + 1e-6)));
}

#[test]
fn windows_end_once_each_and_never_empty() {
    let ends = |batches: usize, size: usize| {
        Vec::from_iter(windows(1..=batches, size).filter_map(|(n, ends)| ends.then_some(n)))
    };
    assert_eq!(ends(8, 4), [4, 8]);
    assert_eq!(ends(3, 1), [1, 2, 3]);
    assert_eq!(ends(3, 9), [3]);
    assert!(ends(0, 4).is_empty());
}

#[derive(Module, Clone)]
struct Encoder {
    w: Param,
    dropout: Dropout,
}

#[graph]
impl Encoder {
    #[graph(recompute)]
    fn embed(&self, x: &Tensor) -> Tensor {
        self.dropout.forward(&(&self.w * x))
    }

    /// The variance of all outputs, embedded two at a time.
    fn variance(&self, x: &Tensor) -> Tensor {
        let mut parts = vec![];
        for chunk in x.split(2, 0) {
            parts.push(self.embed(&chunk));
        }
        cat(&parts, 0).var(0, 0)
    }
}

#[test]
fn a_loss_that_couples_samples_needs_recomputation() {
    let net = Encoder { w: weight(1.0), dropout: Dropout::new(0.0) };
    let (x, mut grads) = (vector(&[1.0, 2.0, 3.0, 4.0]), Grads::new(&net));
    forward!(net.variance(&x)).backward(&mut grads);
    assert_near(gradient(&grads, &net.w), 2.5);

    grads.clear();
    for chunk in x.split(2, 0) {
        grads.batch(2);
        forward!(net.variance(&chunk)).backward(&mut grads);
    }
    assert_near(gradient(&grads, &net.w), 0.5);
}

#[test]
fn each_chunk_is_replayed_with_its_own_dropout_mask() {
    gradwright::seed(0);
    let net = Encoder { w: weight(1.0), dropout: Dropout::new(0.5) };
    let (x, mut grads) = (Tensor::randn([32]).to_dtype(DType::F64), Grads::new(&net));
    let loss = forward!(net.variance(&x)).backward(&mut grads).loss();
    assert!((loss - x.var(0, 0).item::<f64>()).abs() > 0.01, "dropout has changed the loss");
    // With fixed masks the loss is c·w², so at w = 1 its gradient is twice its value.
    assert_near(gradient(&grads, &net.w), 2.0 * loss);
}

#[derive(Module, Clone)]
struct Normalised(BatchNorm);

#[graph]
impl Normalised {
    #[graph(recompute)]
    fn forward(&self, x: &Tensor) -> Tensor {
        self.0.forward(x)
    }
}

#[test]
fn a_replay_does_not_update_buffers_again() {
    let (net, x) = (Normalised(BatchNorm::new(1)), Tensor::from_vec(vec![1.0_f32, 3.0], [2, 1]));
    forward!(net.forward(&x).sum(..)).backward(&mut Grads::new(&net));
    assert_eq!(net.0.running_mean.get().item::<f32>(), 0.2);
    assert_eq!(net.0.num_batches_tracked.get().item::<i64>(), 1);
}
