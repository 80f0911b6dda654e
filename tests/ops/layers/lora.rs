//! Adapters on a model of one's own.

use gradwright::gradcheck;
use gradwright::nn::merge_lora;
use gradwright::prelude::*;

use super::{assert_close, input, names};

fn net() -> Sequential {
    Sequential::new().then(Linear::new(3, 4)).then(Tanh).then(Linear::new(4, 2).no_bias())
}

#[test]
fn an_adapter_starts_as_no_change_and_alone_trains() {
    let (mut net, x) = (net(), Tensor::randn([5, 3]));
    let before = net.forward(&x).detach();
    LoraConfig::new(2).targets(["2"]).attach(&mut net);
    assert_eq!(
        names(&net),
        ["0.weight", "0.bias", "2.weight", "2.lora_A.weight", "2.lora_B.weight"]
    );
    assert_close(&net.forward(&x), &before, 0.0);
    let mut grads = Grads::new(&net);
    forward!(net.forward(&x).sum(..)).backward(&mut grads);
    let trained: Vec<_> =
        names(&net).into_iter().filter(|name| grads.get(name).is_some()).collect();
    assert_eq!(trained, ["2.lora_A.weight", "2.lora_B.weight"]);
}

#[test]
fn an_adapter_adds_its_scaled_product_merged_or_not() {
    let mut layer = Linear::from_weights(Tensor::ones([1, 2]), Some(Tensor::ones([1])));
    LoraConfig::new(2).alpha(3.0).attach(&mut layer);
    layer.param_mut("lora_A.weight").set(Tensor::from_vec(vec![1.0f32, 2.0, 3.0, 4.0], [2, 2]));
    layer.param_mut("lora_B.weight").set(Tensor::from_vec(vec![2.0f32, -2.0], [1, 2]));
    let x = Tensor::from_vec(vec![1.0f32, 10.0], [1, 2]);
    let expected = 11.0 + 1.0 + 1.5 * (2.0 * 21.0 - 2.0 * 43.0);
    assert_eq!(layer.forward(&x).item::<f32>(), expected);
    merge_lora(&mut layer);
    assert_eq!((names(&layer).len(), layer.forward(&x).item::<f32>()), (2, expected));
}

#[test]
fn adapters_have_the_right_gradient_with_dropout() {
    let mut net = net();
    LoraConfig::new(2).dropout(0.3).attach(&mut net);
    net.unfreeze();
    for (_, param) in net.named_params_mut() {
        param.set(Tensor::randn(param.shape()));
    }
    gradcheck(&(net, input([4, 3])), |(net, x)| forward!(net.forward(x))).unwrap();
}

#[test]
#[should_panic(expected = "the name of no `Linear` ends in `proj`")]
fn a_target_is_whole_parts_of_a_name() {
    LoraConfig::new(2).targets(["proj"]).attach(&mut MultiheadAttention::new(4, 2));
}
