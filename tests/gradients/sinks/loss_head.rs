//! The cross-entropy that never holds all its logits, against the one that does.

use gradwright::prelude::*;

use crate::assert_refused;

#[track_caller]
fn assert_near(got: &Tensor, expected: &Tensor) {
    assert_eq!(got.shape(), expected.shape());
    let limit = if got.dtype() == DType::F64 { 1e-12 } else { 1e-5 };
    let gap = (got - expected).abs().amax(..).item::<f64>();
    assert!(gap <= limit * expected.abs().amax(..).item::<f64>(), "off by {gap}");
}

/// A model whose table is also its head, and the loss by either way.
#[derive(Module)]
struct Tied {
    table: Embedding,
    bias: Param,
}

#[graph]
impl Tied {
    fn new(classes: usize, dtype: DType) -> Self {
        let mut model =
            Self { table: Embedding::new(classes, 3), bias: Param::new(Tensor::randn([classes])) };
        model.set_dtype(dtype);
        model
    }

    fn loss(&self, loss: &CrossEntropy, ids: &Tensor, target: &Tensor, in_chunks: bool) -> Tensor {
        let (hidden, weight) = (self.table.forward(ids).tanh(), &self.table.weight);
        match in_chunks {
            true => loss.linear_loss(&hidden, weight, Some(&self.bias), target),
            false => loss.loss(&hidden.linear(weight, Some(&self.bias)).transpose(1, 2), target),
        }
    }
}

/// Ids and labels, a third of which are ignored.
fn batch(classes: usize, shape: [usize; 2]) -> [Tensor; 2] {
    let ignored =
        Tensor::arange(shape[0] * shape[1]).reshape(shape).to_dtype(DType::F32).sin().gt(0.5);
    [Tensor::randint(classes, shape), Tensor::randint(classes, shape).masked_fill(&ignored, -100)]
}

fn assert_same_step(model: &Tied, loss: &CrossEntropy, [ids, target]: &[Tensor; 2]) {
    let [got, expected] = [true, false].map(|in_chunks| {
        let (pass, mut grads) =
            (forward!(model.loss(loss, ids, target, in_chunks)), Grads::new(model));
        let y = pass.losses()[0].detach();
        assert_near(&model.loss(loss, ids, target, in_chunks), &y);
        pass.cotangents([&y * 0.0 + 1.5]).backward(&mut grads);
        [y, grads.of(&model.table.weight).unwrap().clone(), grads.of(&model.bias).unwrap().clone()]
    });
    got.iter().zip(&expected).for_each(|(got, expected)| assert_near(got, expected));
}

#[test]
fn every_option_gives_the_plain_losses_values_and_gradients() {
    for device in [Device::Cpu, Device::Simulated(0)] {
        with_device(device, || {
            let (model, weight) =
                (Tied::new(7, DType::F64), Tensor::rand([7]).to_dtype(DType::F64));
            for reduction in [Reduction::Mean, Reduction::Sum, Reduction::None] {
                let loss = CrossEntropy::new().reduction(reduction);
                assert_same_step(&model, &loss, &batch(7, [2, 5]));
                assert_same_step(
                    &model,
                    &loss.weight(&weight).label_smoothing(0.2),
                    &batch(7, [2, 5]),
                );
            }
        });
    }
}

#[test]
fn several_chunks_give_the_same() {
    assert_same_step(
        &Tied::new(1 << 17, DType::F32),
        &CrossEntropy::new(),
        &batch(1 << 17, [2, 80]),
    );
}

#[test]
fn labels_that_are_all_ignored_give_no_gradient_to_speak_of() {
    let (model, ids) = (Tied::new(7, DType::F32), Tensor::randint(7, [2, 3]));
    let (target, mut grads) = (ids.zeros_like() - 100, Grads::new(&model));
    let outcome =
        forward!(model.loss(&CrossEntropy::new(), &ids, &target, true)).backward(&mut grads);
    assert!(outcome.loss().is_nan());
    assert!(grads.iter().all(|(_, grad)| grad.abs().amax(..).item::<f64>() == 0.0));
}

#[test]
fn every_sink_gets_the_same() {
    let (model, [ids, target]) = (Tied::new(7, DType::F64), batch(7, [4, 5]));
    let (mean, each) = (CrossEntropy::new(), CrossEntropy::new().reduction(Reduction::None));
    let [got, expected] = [true, false].map(|in_chunks| {
        let (marked_ids, marked_target) = (ids.as_samples(), target.as_samples());
        let pass = forward!(model.loss(&each, &marked_ids, &marked_target, in_chunks).sum(1));
        let (mut samples, mut clipped) = (PerSample::new(&model), Grads::new(&model));
        pass.clone().backward(&mut samples);
        pass.backward(&mut clipped.clipped(0.5));
        let mut jacobian = Jacobian::new(&model, 4);
        forward!(model.loss(&each, &ids, &target, in_chunks).sum(1))
            .each_element()
            .backward(&mut jacobian);
        let mut averaged = Grads::new(&model).averaging();
        for (start, length) in [(0, 1), (1, 3)] {
            let [ids, target] = [&ids, &target].map(|x| x.narrow(0, start, length));
            forward!(model.loss(&mean, &ids, &target, in_chunks)).backward(&mut averaged);
        }
        let of_table = [
            samples.get("table.weight"),
            clipped.get("table.weight"),
            averaged.get("table.weight"),
        ];
        let all =
            of_table.into_iter().chain([samples.get("bias")]).map(|grad| grad.unwrap().clone());
        all.chain([jacobian.stacked()]).collect::<Vec<_>>()
    });
    got.iter().zip(&expected).for_each(|(got, expected)| assert_near(got, expected));
}

#[test]
fn misuse_is_refused() {
    let (hidden, weight) = (Tensor::ones([2, 3]), Tensor::ones([5, 3]));
    let loss = |weight: &Tensor, labels: Vec<i64>| {
        let count = labels.len();
        gradwright::nn::linear_cross_entropy(&hidden, weight, &Tensor::from_vec(labels, [count]))
    };
    assert_refused(&["label 5 is out of range"], || loss(&weight, vec![0, 5]));
    assert_refused(&["needs the leading axes"], || loss(&weight, vec![0]));
    assert_refused(&["weight [3, 5]"], || loss(&weight.transpose(0, 1), vec![0, 1]));
}
