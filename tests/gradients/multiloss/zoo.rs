//! Every layer, and some graph code of a user's, each as a small model with one input.

use gradwright::prelude::*;

/// A model in `f64`, and the shape of one sample of its input.
pub(crate) struct Case {
    pub name: &'static str,
    pub model: DynLayer,
    sample: &'static [usize],
}

impl Case {
    pub fn new(
        name: &'static str,
        sample: &'static [usize],
        model: impl Layer<In = Tensor, Output = Tensor> + Clone + Send + Sync + 'static,
    ) -> Self {
        Self { name, model: DynLayer::new(model), sample }.randomised()
    }

    /// Norms start at 1 and biases at 0, which would hide a rule that forgets them.
    fn randomised(mut self) -> Self {
        for (_, param) in self.model.named_params_mut() {
            param.set(Tensor::randn(param.shape()) * 0.5);
        }
        self.model.set_dtype(DType::F64);
        self
    }

    pub fn input(&self, batch: usize) -> Tensor {
        let shape = [&[batch], self.sample].concat();
        if self.sample == TOKENS {
            return Tensor::randint(VOCABULARY, shape);
        }
        Tensor::randn(shape).to_dtype(DType::F64)
    }
}

const VOCABULARY: usize = 5;
/// Longer than the vocabulary, so that every sample repeats a token.
const TOKENS: &[usize] = &[7];
pub(crate) const VECTOR: &[usize] = &[4];
const SEQUENCE: &[usize] = &[3, 4];
const IMAGE: &[usize] = &[4, 5, 4];

/// A layer after one with parameters, so that the gradient of its input is checked too.
fn after_linear(
    layer: impl Layer<In = Tensor, Output = Tensor> + Clone + Send + Sync + 'static,
) -> Sequential {
    Sequential::new().then(Linear::new(4, 4)).then(layer)
}

fn in_eval<M: Module>(mut module: M) -> M {
    module.pin_eval();
    module
}

/// The models in which a sample's output depends on that sample alone.
pub(crate) fn independent() -> Vec<Case> {
    let grouped = Conv2d::new(4, 6, [3, 2]).stride([2, 1]).padding(1).dilation([1, 2]).groups(2);
    let pooled = Sequential::new().then(Conv2d::new(4, 4, 2)).then(MaxPool2d::new(2).stride(1));
    let cnn = pooled.then(GroupNorm::new(2, 4)).then(Flatten).then(Linear::new(24, 2));
    vec![
        Case::new("Linear", VECTOR, after_linear(Linear::new(4, 3))),
        Case::new("Linear on rows", SEQUENCE, after_linear(Linear::new(4, 3).no_bias())),
        Case::new(
            "wide Linear",
            SEQUENCE,
            after_linear(Linear::new(4, 40)).then(Linear::new(40, 40)),
        ),
        Case::new("Embedding", TOKENS, Embedding::new(VOCABULARY, 3).padding_idx(1)),
        Case::new("Conv1d", SEQUENCE, after_linear(Conv1d::new(3, 2, 2).padding(1).stride(2))),
        Case::new("Conv2d", IMAGE, after_linear(Conv2d::new(4, 3, 3).padding(1))),
        Case::new("grouped Conv2d", IMAGE, after_linear(grouped)),
        Case::new("wide Conv2d", IMAGE, after_linear(Conv2d::new(4, 24, 4).no_bias())),
        Case::new("pointwise Conv2d", IMAGE, after_linear(Conv2d::new(4, 3, 1))),
        Case::new("depthwise Conv2d", IMAGE, after_linear(Conv2d::new(4, 4, 3).groups(4))),
        Case::new("MaxPool2d", IMAGE, after_linear(MaxPool2d::new(3).stride(2).padding(1))),
        Case::new("AvgPool2d", IMAGE, after_linear(AvgPool2d::new(2))),
        Case::new("AdaptiveAvgPool2d", IMAGE, after_linear(AdaptiveAvgPool2d::new([2, 3]))),
        Case::new("a small CNN", IMAGE, cnn),
        Case::new("LayerNorm", SEQUENCE, after_linear(LayerNorm::new([4]))),
        Case::new("LayerNorm on two axes", SEQUENCE, after_linear(LayerNorm::new([3, 4]))),
        Case::new("RmsNorm", SEQUENCE, after_linear(RmsNorm::new([4]))),
        Case::new("GroupNorm", IMAGE, after_linear(GroupNorm::new(2, 4))),
        Case::new("BatchNorm in eval", IMAGE, after_linear(in_eval(BatchNorm::new(4)))),
        Case::new("Dropout in eval", VECTOR, after_linear(in_eval(Dropout::new(0.5)))),
        Case::new("Identity", VECTOR, after_linear(Identity)),
        Case::new("Relu", VECTOR, after_linear(Relu)),
        Case::new("LeakyRelu", VECTOR, after_linear(LeakyRelu::new(0.1))),
        Case::new("Tanh", VECTOR, after_linear(Tanh)),
        Case::new("Sigmoid", VECTOR, after_linear(Sigmoid)),
        Case::new("Silu", VECTOR, after_linear(Silu)),
        Case::new("Gelu", VECTOR, after_linear(Gelu)),
        Case::new("GeluTanh", VECTOR, after_linear(GeluTanh)),
        Case::new("MultiheadAttention", SEQUENCE, after_linear(MultiheadAttention::new(4, 2))),
        Case::new("LstmCell and GruCell", SEQUENCE, Recurrent::new()),
        Case::new("tied weights and a position table", TOKENS, Language::new()),
        Case::new("a user's graph code", SEQUENCE, Handmade::new()),
        Case::new("the losses", VECTOR, after_linear(EveryLoss { log_variance: param(&[5]) })),
    ]
}

/// The models that draw at random or mix samples.
pub(crate) fn in_training() -> Vec<Case> {
    vec![
        Case::new("Dropout", SEQUENCE, after_linear(Dropout::new(0.3)).then(Linear::new(4, 2))),
        Case::new("BatchNorm", IMAGE, after_linear(BatchNorm::new(4))),
    ]
}

fn param(shape: &[usize]) -> Param {
    Param::new(Tensor::zeros(shape))
}

#[derive(Module, Clone)]
struct Recurrent {
    lstm: LstmCell,
    gru: GruCell,
}

impl Recurrent {
    fn new() -> Self {
        Self { lstm: LstmCell::new(4, 3), gru: GruCell::new(3, 2) }
    }
}

#[graph]
impl Layer for Recurrent {
    type In = Tensor;
    type Output = Tensor;

    fn forward(&self, x: &Tensor) -> Tensor {
        let mut h = self.lstm.zero_state(x.size(0));
        let mut c = h.clone();
        let mut out = self.gru.zero_state(x.size(0));
        for time in 0..x.size(1) {
            (h, c) = self.lstm.forward(&x.select(1, time), &h, &c);
            out = self.gru.forward(&h, &out);
        }
        out
    }
}

#[derive(Module, Clone)]
struct Language {
    embed: Embedding,
    position: Embedding,
    attention: MultiheadAttention,
}

impl Language {
    fn new() -> Self {
        Self {
            embed: Embedding::new(VOCABULARY, 4),
            position: Embedding::new(9, 4),
            attention: MultiheadAttention::new(4, 2).causal(true),
        }
    }
}

#[graph]
impl Layer for Language {
    type In = Tensor;
    type Output = Tensor;

    fn forward(&self, tokens: &Tensor) -> Tensor {
        let e = self.embed.forward(tokens) + self.position.forward(&Tensor::arange(tokens.size(1)));
        let h = self.attention.self_attend(&e, Some(&tokens.ne(0))) + e;
        h.matmul(&self.embed.weight.transpose(0, 1))
    }
}

/// Derived weights, a learnt token, and a sample axis that moves and is merged with another.
#[derive(Module, Clone)]
struct Handmade {
    direction: Param,
    log_scale: Param,
    token: Param,
    mixer: Param,
    twice: Linear,
}

impl Handmade {
    fn new() -> Self {
        Self {
            direction: param(&[4, 4]),
            log_scale: param(&[]),
            token: param(&[1, 1, 4]),
            mixer: param(&[2, 4]),
            twice: Linear::new(4, 4),
        }
    }
}

#[graph]
impl Layer for Handmade {
    type In = Tensor;
    type Output = Tensor;

    fn forward(&self, x: &Tensor) -> Tensor {
        let batch = x.size(0);
        let weight = self.direction.normalize(1, 1e-12) * self.log_scale.exp();
        let h = cat(&[self.token.expand([batch, 1, 4]), x.linear(&weight, None)], 1);
        let rows = self.twice.forward(&h.reshape([batch * 4, 4])).tanh();
        let time_first = self.twice.forward(&rows.reshape([batch, 4, 4]).transpose(0, 1));
        let h = self.mixer.matmul(&time_first.softmax(0).transpose(0, 1));
        let (best, _) = h.topk(2, -1);
        best.logsumexp(-1) + h.var(-1, 1) + h.detach().mean(-1) * h.amax(-1)
    }
}

#[derive(Module, Clone)]
struct EveryLoss {
    log_variance: Param,
}

#[graph]
impl Layer for EveryLoss {
    type In = Tensor;
    type Output = Tensor;

    fn forward(&self, x: &Tensor) -> Tensor {
        let target = x.detach().sin().abs();
        let each = [
            Mse::new().reduction(Reduction::None).loss(x, &target).sum(1),
            L1::new().reduction(Reduction::None).loss(x, &target).sum(1),
            Huber::new().delta(0.5).reduction(Reduction::None).loss(x, &target).sum(1),
            BceWithLogits::new().reduction(Reduction::None).loss(x, &target).sum(1),
            CrossEntropy::new().reduction(Reduction::None).loss(x, &target.argmax(1)),
        ];
        stack(&each, 1) * (-&self.log_variance).exp() + &self.log_variance
    }
}
