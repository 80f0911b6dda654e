//! An op, a layer and an optimizer written outside the library, checked and then trained together.

use gradwright::optim::{State, Update};
use gradwright::prelude::*;
use gradwright::{CustomOp, GradcheckError, gradcheck};

/// The snake activation `x + sin²(a·x)/a` (Ziyin et al., 2020), which suits periodic data.
///
/// Graph code could compose it from built-in ops. As one op it saves no intermediate values.
#[derive(Clone)]
struct SnakeOp;

impl CustomOp<2> for SnakeOp {
    const KEEPS_SAMPLES_APART: bool = true;

    fn forward(&self, [x, a]: [&Tensor; 2]) -> Tensor {
        x + (x * a).sin().pow(2.0) / a
    }

    fn backward(&self, grad: &Tensor, [x, a]: [&Tensor; 2], y: &Tensor) -> [Tensor; 2] {
        let wave = (x * a * 2.0).sin();
        let by_frequency = grad * (x * &wave + x - y) / a;
        [grad * (wave + 1.0), by_frequency.sum(0)]
    }
}

/// A linear layer on `[batch, inputs]`, then a snake whose frequencies are learned.
#[derive(Module, Clone, Debug)]
struct Snake {
    linear: Linear,
    log_frequency: Param,
}

impl Snake {
    fn new(inputs: usize, outputs: usize) -> Self {
        Self {
            linear: Linear::new(inputs, outputs),
            log_frequency: Param::new(Tensor::rand([outputs])),
        }
    }
}

#[graph(check)]
impl Layer for Snake {
    type In = Tensor;
    type Output = Tensor;

    fn forward(&self, x: &Tensor) -> Tensor {
        SnakeOp.apply([&self.linear.forward(x), &self.log_frequency.exp()])
    }
}

/// Adagrad (Duchi et al., 2011). Its [`State`] brings schedules, groups and checkpoints.
struct Adagrad(State);

impl Optimizer for Adagrad {
    fn state(&self) -> &State {
        &self.0
    }

    fn state_mut(&mut self) -> &mut State {
        &mut self.0
    }

    fn buffer_names(&self) -> &[&'static str] {
        &["sum"]
    }

    fn update(&self, update: Update<'_>) {
        let Update { param, grad, buffers, lr, weight_decay, .. } = update;
        let value = param.detach();
        let grad = grad + &value * weight_decay;
        buffers[0] = &buffers[0] + &grad * &grad;
        param.set(value - grad * lr / (buffers[0].sqrt() + 1e-10));
    }
}

/// Checks the gradients of the layer's parameters, and of its input.
fn check_layer() -> Result<(), GradcheckError> {
    let subject = (Snake::new(3, 4), Param::new(Tensor::randn([5, 3])));
    gradcheck(&subject, |(layer, x)| forward!(layer.forward(x)))
}

/// Fits a sine on a slope, and returns the loss before each step.
fn train(steps: usize) -> Vec<f64> {
    gradwright::seed(0);
    let x = Tensor::rand([64, 1]) * 6.0 - 3.0;
    let y = (&x * 2.0).sin() + &x * 0.5;
    let mut net = Sequential::new().then(Snake::new(1, 16)).then(Linear::new(16, 1));
    let mut optimizer = Adagrad(State::new(0.1));
    let mut grads = Grads::new(&net);
    let mut losses = Vec::new();
    for _ in 0..steps {
        losses.push(forward!(mse(&net.forward(&x), &y)).backward(&mut grads).loss());
        optimizer.step(&mut net, &mut grads);
    }
    losses
}

fn main() -> Result<(), GradcheckError> {
    check_layer()?;
    println!("the hand-written rule agrees with finite differences");
    for (step, loss) in train(301).into_iter().enumerate().step_by(50) {
        println!("step {step:3}  loss {loss:.5}");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rule_is_right() {
        check_layer().unwrap();
    }

    #[test]
    fn gradcheck_names_the_input_whose_rule_is_wrong() {
        #[derive(Clone)]
        struct Faulty;

        impl CustomOp<2> for Faulty {
            fn forward(&self, inputs: [&Tensor; 2]) -> Tensor {
                SnakeOp.forward(inputs)
            }

            fn backward(&self, grad: &Tensor, inputs: [&Tensor; 2], y: &Tensor) -> [Tensor; 2] {
                let [d_x, d_a] = SnakeOp.backward(grad, inputs, y);
                [d_x, d_a * 1.01]
            }
        }

        let inputs = [Tensor::randn([2, 3]), Tensor::rand([3]) + 1.0].map(Param::new);
        let error = gradcheck(&inputs, |[x, a]| forward!(Faulty.apply([x, a]))).unwrap_err();
        assert_eq!(error.name, "1");
    }

    #[test]
    fn adagrad_divides_by_the_root_of_the_summed_squares() {
        let mut model = [Param::new(Tensor::scalar(1.0f64))];
        let (mut optimizer, mut grads) = (Adagrad(State::new(0.5)), Grads::new(&model));
        for grad in [3.0f64, 4.0] {
            grads.set("0", Tensor::scalar(grad));
            optimizer.step(&mut model, &mut grads);
        }
        let expected = 1.0 - 0.5 * 3.0 / 3.0 - 0.5 * 4.0 / 5.0;
        assert!((model[0].item::<f64>() - expected).abs() < 1e-9);
    }

    #[test]
    fn the_three_learn_together() {
        let losses = train(300);
        assert!(losses[299] < losses[0] / 100.0, "from {} to {}", losses[0], losses[299]);
    }
}
