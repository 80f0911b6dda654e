//! Three uses of per-sample gradients, each from one backward pass: finding wrong labels, finding
//! the samples that teach the same thing, and clipping.
//!
//! `cargo run --release --example per_sample`

use gradwright::prelude::*;
use gradwright_examples::data;

/// How many samples to look at, and how many of those get a wrong label.
const INSPECTED: usize = 200;
const MISLABELLED: usize = 5;

fn main() {
    gradwright::seed(0);
    let train = data::digits().train;
    let images = train.images.flatten(1);
    let mut labels = train.labels[0].to_vec::<i64>();
    labels[..MISLABELLED].iter_mut().for_each(|label| *label = (*label + 3) % 10);
    let labels = Tensor::from_vec(labels, [train.len()]);

    let mut net = Sequential::new().then(Linear::new(64, 32)).then(Tanh).then(Linear::new(32, 10));
    let (mut optimizer, mut grads) = (Adam::new(1e-2), Grads::new(&net));
    for _ in 0..60 {
        forward!(cross_entropy(&net.forward(&images), &labels)).backward(&mut grads);
        optimizer.step(&mut net, &mut grads);
    }

    // Marked inputs and one loss for each sample: that is all that the three sinks need.
    let x = images.narrow(0, 0, INSPECTED).as_samples();
    let y = labels.narrow(0, 0, INSPECTED).as_samples();
    let each_loss = CrossEntropy::new().reduction(Reduction::None);
    let pass = forward!(each_loss.loss(&net.forward(&x), &y));

    let mut norms = SampleNorms::new(&net);
    pass.clone().backward(&mut norms);
    let (largest, samples) = norms.norms().topk(MISLABELLED + 2, 0);
    println!("The largest gradients (samples 0 to {} have wrong labels):", MISLABELLED - 1);
    for (sample, norm) in samples.to_vec::<i64>().into_iter().zip(largest.to_vec::<f64>()) {
        println!("  sample {sample:>3}: norm {norm:.2}");
    }

    let mut each = PerSample::new(&net);
    pass.clone().backward(&mut each);
    let first_layer = each.get("0.weight").expect("the loss reaches every parameter");
    println!("The gradients of `0.weight` have shape {:?}.", first_layer.shape());
    let directions = first_layer.flatten(1).normalize(1, 1e-12);
    let (cosines, samples) = directions.matmul(&directions.select(0, MISLABELLED)).topk(4, 0);
    println!("The gradients most like that of sample {MISLABELLED}:");
    for (sample, cosine) in samples.to_vec::<i64>().into_iter().zip(cosines.to_vec::<f64>()) {
        let label = labels.select(0, sample as usize).item::<i64>();
        println!("  sample {sample:>3}: label {label}, cosine {cosine:.2}");
    }

    let mut clipped = grads.clipped(1.0);
    pass.backward(&mut clipped);
    let cut = clipped.norms().to_vec::<f64>().iter().filter(|&&norm| norm > 1.0).count();
    grads.divide(INSPECTED);
    optimizer.step(&mut net, &mut grads);
    println!("Took a step on the mean gradient, with {cut} of {INSPECTED} samples clipped to 1.");
}
