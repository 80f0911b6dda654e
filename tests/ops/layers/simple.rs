//! Linear layers, activations, containers and the summary.

use gradwright::gradcheck;
use gradwright::prelude::*;

use super::{assert_close, input, names};

#[test]
fn a_sequence_of_every_activation_has_the_right_gradient() {
    let net = Sequential::new()
        .then(Flatten)
        .then(Linear::new(6, 4))
        .then(LeakyRelu::new(0.2))
        .then(Gelu)
        .then(GeluTanh)
        .then(Silu)
        .then(Sequential::new().then(Linear::new(4, 4).no_bias()).then(Tanh).then(Identity))
        .then(Relu)
        .then(Sigmoid);
    assert_eq!(names(&net), ["1.weight", "1.bias", "6.0.weight"]);
    gradcheck(&(net, input([3, 2, 3])), |(net, x)| forward!(net.forward(x))).unwrap();
}

#[test]
fn each_activation_layer_applies_its_own_op() {
    let x = Tensor::randn([9]);
    let pairs = [
        (Relu.forward(&x), x.relu()),
        (Tanh.forward(&x), x.tanh()),
        (Sigmoid.forward(&x), x.sigmoid()),
        (Silu.forward(&x), x.silu()),
        (Gelu.forward(&x), x.gelu()),
        (GeluTanh.forward(&x), x.gelu_tanh()),
        (LeakyRelu::new(0.3).forward(&x), x.leaky_relu(0.3)),
    ];
    pairs.iter().for_each(|(got, expected)| assert_close(got, expected, 0.0));
}

#[test]
fn an_empty_sequence_is_the_identity() {
    let subject = (Sequential::new(), input([2]));
    assert_close(&subject.0.forward(&subject.1), &subject.1, 0.0);
    gradcheck(&subject, |(net, x)| forward!(net.forward(x))).unwrap();
}

#[test]
fn a_cloned_sequence_has_parameters_of_its_own() {
    let net = Sequential::new().then(Linear::new(2, 2));
    let (pair, x) = ((net.clone(), net), Tensor::ones([1, 2]));
    let mut grads = Grads::new(&pair);
    forward!(pair.0.forward(&x).sum(..)).backward(&mut grads);
    assert!(grads.get("0.0.weight").is_some() && grads.get("1.0.weight").is_none());
}

#[test]
fn flatten_keeps_an_empty_batch() {
    assert_eq!(Flatten.forward(&Tensor::zeros([0, 2, 3])).shape(), [0, 6]);
}

#[test]
#[should_panic(expected = "Flatten: needs at least 2 axes, but the shape is [4]")]
fn flatten_refuses_a_vector() {
    Flatten.forward(&Tensor::zeros([4]));
}

#[test]
fn the_summary_lists_parameters_and_buffers() {
    let mut model = (Linear::new(100, 20), Linear::new(20, 1), Buffer::new(Tensor::arange(3)));
    model.1.freeze();
    let expected = "\
name      shape          values
0.weight  f32 [20, 100]   2,000
0.bias    f32 [20]           20
1.weight  f32 [1, 20]        20  frozen
1.bias    f32 [1]             1  frozen
2         i64 [3]             3  buffer
2,020 trainable, 21 frozen, 3 in buffers";
    assert_eq!(summary(&model).to_string(), expected);
}
