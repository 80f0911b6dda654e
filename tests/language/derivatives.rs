//! `grad!` beside the rest of the language: levels, captures, sinks, recomputation and refusals.

use gradwright::prelude::*;
use gradwright::{CustomOp, gradcheck};

use crate::check;

#[derive(Module, Clone)]
struct Critic {
    hidden: Linear,
    output: Linear,
}

#[graph]
impl Critic {
    fn new() -> Self {
        let mut critic = Self { hidden: Linear::new(3, 4), output: Linear::new(4, 1) };
        critic.set_dtype(DType::F64);
        critic
    }

    fn score(&self, x: &Tensor) -> Tensor {
        self.output.forward(&self.hidden.forward(x).tanh())
    }

    #[graph(recompute)]
    fn score_again(&self, x: &Tensor) -> Tensor {
        self.score(x)
    }

    fn penalty(&self, x: &Tensor) -> Tensor {
        (grad!(|x| self.score(x).sum(..), x).norm(1) - 1.0).pow(2).mean(..)
    }

    #[graph(recompute)]
    fn slopes_again(&self, x: &Tensor) -> Tensor {
        grad!(|x| self.score_again(x).sum(..), x)
    }
}

fn points(count: usize) -> Tensor {
    Tensor::randn([count, 3]).to_dtype(DType::F64)
}

fn number(value: f64) -> Tensor {
    Tensor::scalar(value)
}

fn flat(grads: &Grads) -> Tensor {
    cat(&grads.iter().map(|(_, grad)| grad.flatten(0).to(Device::Cpu)).collect::<Vec<_>>(), 0)
}

#[track_caller]
fn assert_same(a: &Grads, b: &Grads) {
    assert!((flat(a) - flat(b)).abs().amax(..).item::<f64>() < 1e-13);
}

#[test]
fn a_gradient_penalty_trains_the_parameters() {
    let x = points(5);
    gradcheck(&Critic::new(), |critic| forward!(critic.penalty(&x) + critic.score(&x).mean(..)))
        .unwrap();
}

#[test]
fn nested_levels_stay_apart() {
    // d/dx [x · d/dy (x + y)] is 1. Confusing the two gives 2.
    assert_eq!(grad!(|x| x * grad!(|y| x + y, x), &number(1.0)).item::<f64>(), 1.0);
    // d/dx [d/dy (x·y²) at y = x] = d/dx 2x² = 4x.
    assert_eq!(grad!(|x| grad!(|y| x * y * y, x), &number(3.0)).item::<f64>(), 12.0);
}

#[test]
fn a_captured_activation_is_a_constant_inside_and_gets_its_gradient_outside() {
    let w = Param::new(number(3.0));
    let (pass, mut grads) = (forward!(let h = &w * &w; grad!(|x| x * x * &h, &h)), Grads::new(&w));
    // 2h² = 2w⁴.
    assert_eq!(pass.backward(&mut grads).loss(), 162.0);
    assert_eq!(grads.of(&w).unwrap().item::<f64>(), 216.0);
}

#[test]
fn it_works_in_loops_and_branches() {
    let x = points(2);
    gradcheck(&Critic::new(), |critic| {
        forward!({
            let mut x = x.clone();
            for step in 0..3 {
                if step != 1 {
                    x = &x
                        - grad!(
                            |x| {
                                let mut total = critic.score(x);
                                for _ in 0..2 {
                                    total = total.sin();
                                }
                                total.sum(..)
                            },
                            &x
                        );
                }
            }
            x
        })
    })
    .unwrap();
}

#[test]
fn graph_code_means_the_same_outside_a_pass() {
    let (critic, x) = (Critic::new(), points(5));
    assert_eq!(critic.penalty(&x).item::<f64>(), forward!(critic.penalty(&x)).loss());
    let computed = critic.hidden.forward(&x).narrow(1, 0, 3);
    assert_eq!(
        grad!(|x| (x * &computed).sum(..), &computed).to_vec::<f64>(),
        computed.to_vec::<f64>()
    );
}

#[test]
fn recomputation_changes_nothing_inside_or_around_it() {
    let (critic, x) = (Critic::new(), points(5));
    let [mut plain, mut again] = [(); 2].map(|()| Grads::new(&critic));
    forward!(let s = critic.score(&x); grad!(|x| (critic.score(x) * &s).sum(..), &x).norm(..) + grad!(|x| critic.score(x).sum(..), &x).exp().sum(..))
        .backward(&mut plain);
    forward!(let s = critic.score_again(&x); grad!(|x| (critic.score_again(x) * &s).sum(..), &x).norm(..) + critic.slopes_again(&x).exp().sum(..))
        .backward(&mut again);
    assert_same(&plain, &again);
}

#[test]
fn it_works_with_accumulation_hooks_jacobians_and_devices() {
    let (mut critic, x) = (Critic::new(), points(5));
    let (mut whole, mut pieces, mut jacobian) =
        (Grads::new(&critic), Grads::new(&critic).averaging(), Jacobian::new(&critic, 2));
    let mut ready = Vec::new();
    let pass = forward!(critic.penalty(&x));
    let order = pass.order(&critic);
    pass.backward(&mut whole.hooked(|name: &str, _: &Tensor| ready.push(name.to_owned())));
    assert_eq!((ready.len(), &ready), (3, &order));
    for piece in x.split(3, 0) {
        forward!(critic.penalty(&piece)).backward(&mut pieces);
    }
    assert_same(&whole, &pieces);
    forward!([critic.score(&x).sum(..), critic.penalty(&x)]).backward(&mut jacobian);
    assert_same(&whole, jacobian.row(1));
    critic.set_device(Device::Simulated(0));
    let mut elsewhere = Grads::new(&critic);
    forward!(critic.penalty(&x.to(Device::Simulated(0)))).backward(&mut elsewhere);
    assert_same(&whole, &elsewhere);
}

#[derive(Clone)]
struct Double;

impl CustomOp<1> for Double {
    fn forward(&self, [x]: [&Tensor; 1]) -> Tensor {
        x * 2.0
    }

    fn backward(&self, grad: &Tensor, _: [&Tensor; 1], _: &Tensor) -> [Tensor; 1] {
        [grad * 2.0]
    }
}

#[test]
#[should_panic(expected = "`grad!` cannot differentiate through it")]
fn a_rule_that_is_no_graph_code_is_refused() {
    let _ = grad!(|x| Double.apply([x]), &number(1.0));
}

#[test]
#[should_panic(expected = "where no backward was recorded")]
fn a_value_that_left_the_pass_inside_is_no_constant() {
    struct Hidden(Tensor);
    fn doubled(x: &Tensor) -> Hidden {
        Hidden(x * 2.0)
    }
    let _ = grad!(|x| x * doubled(x).0, &number(1.0));
}

#[test]
#[should_panic(expected = "where no backward was recorded")]
fn a_derivative_from_plain_code_cannot_enter_a_pass() {
    let (critic, x) = (Critic::new(), points(2));
    let slopes = grad!(|x| critic.score(x).sum(..), &x);
    let _ = forward!(slopes.sum(..) + critic.score(&x).sum(..));
}

#[test]
#[should_panic(expected = "grad!: the function gives f64 [2, 1] on cpu, and no float scalar")]
fn a_result_that_is_no_scalar_is_refused() {
    let critic = Critic::new();
    let _ = grad!(|x| critic.score(x), &points(2));
}

#[test]
#[should_panic(expected = "depends on no trainable parameter")]
fn a_derivative_of_constants_trains_nothing() {
    forward!(grad!(|x| x.sin(), &number(1.0))).backward(&mut Grads::new(&Critic::new()));
}

#[test]
#[should_panic(expected = "per-sample gradients cannot pass through it")]
fn per_sample_gradients_are_refused() {
    let (critic, x) = (Critic::new(), points(2).as_samples());
    let seed = Tensor::full([2, 1], 1.0, DType::F64);
    forward!(vjp!(|x| critic.score(x), &x, &seed).sum(1)).backward(&mut PerSample::new(&critic));
}

#[test]
fn a_jvp_is_the_jacobian_times_the_direction() {
    let x = Tensor::from_vec(vec![1.0, 2.0], [2]);
    let direction = Tensor::from_vec(vec![3.0, -1.0], [2]);
    // (x₀x₁, x₀², x₁²) moves by (x₁v₀ + x₀v₁, 2x₀v₀, 2x₁v₁).
    let moved = jvp!(|x| cat(&[x.narrow(0, 0, 1) * x.narrow(0, 1, 1), x * x], 0), &x, &direction);
    assert_eq!(moved.to_vec::<f64>(), [5.0, 6.0, -4.0]);
    crate::check!(|a, b, c| jvp!(|x| (x * c).tanh().softmax(0), a, &b.sin()));
    crate::check!(|a, b, _| jvp!(|x| jvp!(|x| x.sin() * b, x, b), a, b));
    crate::check!(|a, b, _| jvp!(|x| grad!(|x| (x * b).sin().sum(..), x), a, b));
}

#[graph]
fn adapted(layer: &Linear, x: &Tensor) -> Linear {
    let slopes = grad!(|layer| layer.forward(x).tanh().pow(2).sum(..), layer);
    let mut adapted = layer.clone();
    for ((_, param), (_, slope)) in
        adapted.named_params_mut().into_iter().zip(slopes.named_params())
    {
        param.set(&*param - slope * 0.3);
    }
    adapted
}

#[test]
fn a_module_can_be_differentiated_by_and_stepped_inside_the_pass() {
    let mut layer = Linear::new(2, 3);
    layer.set_dtype(DType::F64);
    let (x, y) =
        (Tensor::randn([4, 2]).to_dtype(DType::F64), Tensor::randn([4, 2]).to_dtype(DType::F64));
    gradwright::gradcheck(&layer, |layer| forward!(adapted(&adapted(layer, &x), &x).forward(&y)))
        .unwrap();

    layer.bias.as_mut().unwrap().freeze();
    let mut grads = Grads::new(&layer);
    forward!(layer.forward(&x).sin().sum(..)).backward(&mut grads);
    let slopes = grad!(|layer| layer.forward(&x).sin().sum(..), &layer);
    let gap = slopes.weight.detach() - grads.of(&layer.weight).unwrap().detach();
    assert!(gap.abs().amax(..).item::<f64>() < 1e-12);
    assert_eq!(slopes.bias.as_ref().unwrap().to_vec::<f64>(), [0.0; 3]);
}

#[test]
fn the_mixed_derivative_of_a_power_holds_at_exponent_zero() {
    // ∂/∂b of b·a^(b−1) is 1/a there.
    let (a, b) = (Tensor::scalar(2.0), Tensor::scalar(0.0));
    assert_eq!(grad!(|b| grad!(|a| a.pow(b), &a), &b).item::<f64>(), 0.5);
    assert_eq!(grad!(|a| grad!(|b| a.pow(b), &b), &a).item::<f64>(), 0.5);
}

#[graph]
fn descended<F: Fn(&Tensor) -> Tensor>(energy: &F, x: &Tensor) -> Tensor {
    x - grad!(|x| energy(x), x) * 0.1
}

#[graph]
fn through_closures(a: &Tensor, b: &Tensor) -> Tensor {
    let energy = |q: &Tensor| (q * b).sin().sum(..);
    let curved = grad!(|q| grad!(|q| energy(q), q).sum(..), a);
    let slopes = [a, b].map(|at| grad!(|q| energy(q), at));
    descended(&energy, a) + curved + &slopes[0] * &slopes[1]
}

#[graph]
fn slope_of_sine(by: &Tensor) -> impl Fn(&Tensor) -> Tensor {
    let slope = grad!(|by| by.sin().sum(..), by);
    move |x| x * &slope
}

#[test]
fn a_derivative_sees_into_the_closures_around_it_in_a_pass_and_at_inference() {
    check!(|a, b, _| through_closures(a, b));
    check!(|a, b, _| slope_of_sine(b)(a));
    let (a, b) = (0.5f64, 2.0f64);
    let slope = |q: f64| b * (q * b).cos();
    let expected = a - slope(a) * 0.1 - b * b * (a * b).sin() + slope(a) * slope(b);
    let [a, b] = [a, b].map(|value| Tensor::from_vec(vec![value], [1]));
    assert!((through_closures(&a, &b).item::<f64>() - expected).abs() < 1e-12);
}
