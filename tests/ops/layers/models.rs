//! BERT and ResNet: their sizes, gradients and recomputation.

use gradwright::gradcheck;
use gradwright::prelude::*;
use gradwright_models::{Bert, BertConfig, BertLayer, ResNet, ResNetConfig, ResidualBlock};

use super::{assert_close, input, names};

const TINY: BertConfig = BertConfig {
    vocab: 5,
    positions: 3,
    token_types: 2,
    dim: 4,
    heads: 2,
    hidden: 3,
    layers: 1,
    dropout: 0.2,
    attention_dropout: 0.2,
    ..BertConfig::BASE
};

#[test]
fn resnet18_has_torchvisions_size_and_names() {
    let net = ResNet::new(&ResNetConfig::RESNET18, 1000);
    assert_eq!(net.param_count(), 11_689_512);
    assert_eq!(net.param("layer4.0.downsample.0.weight").shape(), [512, 256, 1, 1]);
    assert_eq!(net.forward(&Tensor::zeros([1, 3, 8, 8])).shape(), [1, 1000]);
}

#[test]
fn a_residual_block_has_the_right_gradient() {
    for block in [ResidualBlock::basic(2, 2, 1), ResidualBlock::basic(1, 2, 2)] {
        let x = input([2, block.param("conv1.weight").size(1), 3, 3]);
        gradcheck(&(block, x), |(block, x)| forward!(block.forward(x))).unwrap();
    }
}

#[test]
fn bert_has_the_right_gradient_with_dropout() {
    let mut bert = Bert::new(&TINY);
    assert_eq!(names(&bert)[5], "encoder.layer.0.attention.self.query.weight");
    for (_, param) in bert.named_params_mut() {
        param.set(Tensor::randn(param.shape()));
    }
    // The padding row gets no gradient by convention, so no token here is 0.
    let tokens = Tensor::from_vec(vec![1i64, 4, 4, 2, 3, 1], [2, 3]);
    let mask = tokens.ne(4);
    let result = gradcheck(&bert, |bert| {
        forward!({
            let states = bert.forward(&tokens, None, Some(&mask));
            [bert.first_token(&states), Bert::mean_state(&states, &mask)]
        })
    });
    result.unwrap();
}

#[test]
fn padding_does_not_change_a_sentence_embedding() {
    let bert = Bert::new(&TINY);
    let [short, padded] = [vec![2i64, 3], vec![2, 3, 0]].map(|ids| {
        let tokens = Tensor::from_vec(ids.clone(), [1, ids.len()]);
        let (mask, types) = (tokens.ne(0), tokens.zeros_like());
        let types = (ids.len() == 3).then_some(&types);
        Bert::mean_state(&bert.forward(&tokens, types, Some(&mask)), &mask)
    });
    assert_close(&padded, &short, 1e-5);
}

#[test]
fn a_recomputed_bert_layer_drops_the_same_elements() {
    let subject = (BertLayer::new(&TINY), input([2, 3, 4]));
    let ((layer, x), target) = (&subject, Tensor::randn([2, 3, 4]));
    let (mut kept, mut recomputed) = (Grads::new(&subject), Grads::new(&subject));
    gradwright::seed(3);
    forward!(mse(&layer.forward(x, None), &target)).backward(&mut kept);
    gradwright::seed(3);
    forward!(mse(&layer.forward_recomputed(x, None), &target)).backward(&mut recomputed);
    for name in names(&subject) {
        assert_close(recomputed.get(&name).unwrap(), kept.get(&name).unwrap(), 0.0);
    }
}
