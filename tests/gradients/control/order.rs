//! The order is known before the backward, and hooks keep to it.

use gradwright::hooks::dot;
use gradwright::prelude::*;
use gradwright_models::{ResNet, ResNetConfig};

use super::{Chain, line_of, values, weight};

#[derive(Module)]
struct Diamond {
    l1: Linear,
    l2: Linear,
    l3: Linear,
    l4: Linear,
    l5: Linear,
}

#[graph]
impl Diamond {
    fn forward(&self, x: &Tensor) -> Tensor {
        let h = self.l1.forward(x);
        let a = self.l2.forward(&h);
        let b = self.l3.forward(&h);
        let c = self.l4.forward(&h);
        self.l5.forward(&(a + b + c))
    }
}

#[test]
fn hooks_fire_in_the_advertised_order() {
    let [l1, l2, l3, l4, l5] = [(); 5].map(|()| Linear::new(2, 2).no_bias());
    let net = Diamond { l1, l2, l3, l4, l5 };
    let pass = forward!(net.forward(&Tensor::ones([1, 2])).sum(..));
    let expected = ["l5.weight", "l4.weight", "l3.weight", "l2.weight", "l1.weight"];
    assert_eq!(pass.order(&net), expected);

    let mut fired = Vec::new();
    pass.backward(&mut Grads::new(&net).hooked(|name, _| fired.push(name.to_owned())));
    assert_eq!(fired, expected);
}

#[test]
fn explain_gives_that_order_with_lines_and_no_data() {
    let outline = explain!(|net: &Diamond, x: &Tensor| net.forward(x)).to_string();
    let steps: Vec<&str> = outline.lines().filter(|line| line.contains("self.l")).collect();
    assert_eq!(steps.len(), 5, "{outline}");
    for (step, layer) in steps.into_iter().zip([5, 4, 3, 2, 1]) {
        let call = format!("self.l{layer}.forward");
        let line = line_of(include_str!("order.rs"), &call);
        assert!(step.contains(&call) && step.ends_with(&format!("order.rs:{line}")), "{outline}");
    }
}

#[derive(Module, Clone)]
struct Tied {
    w: Param,
}

#[graph]
impl Tied {
    fn apply(&self, x: &Tensor) -> Tensor {
        &self.w * x
    }

    #[graph(recompute)]
    fn apply_recomputed(&self, x: &Tensor) -> Tensor {
        self.apply(x)
    }
}

#[test]
fn a_tied_weight_fires_once_with_its_sum_recomputed_or_not() {
    let (net, x) = (Tied { w: weight(3.0) }, Tensor::scalar(2.0));
    let plain = forward!(net.apply(&net.apply(&x)));
    let recomputed = forward!(net.apply_recomputed(&net.apply_recomputed(&x)));
    for pass in [plain, recomputed] {
        let (mut grads, mut seen) = (Grads::new(&net), Vec::new());
        pass.backward(&mut grads.hooked(|_, grad| seen.push(grad.item::<f64>())));
        assert_eq!(seen, [12.0]);
        assert_eq!(values(&grads, ["w"]), [Some(12.0)]);
    }
}

#[test]
fn each_resnet_hook_fires_once_and_sees_exactly_the_final_gradient() {
    gradwright::seed(0);
    let net = ResNet::new(&ResNetConfig::RESNET18, 10);
    let (images, labels) = (Tensor::randn([2, 3, 32, 32]), Tensor::arange(2));
    let pass = forward!(cross_entropy(&net.forward(&images), &labels));
    let order = pass.order(&net);
    assert_eq!(order.len(), 62);

    let (mut unhooked, mut grads, mut seen) = (Grads::new(&net), Grads::new(&net), Vec::new());
    pass.clone().backward(&mut unhooked);
    pass.backward(&mut grads.hooked(|name, grad| seen.push((name.to_owned(), grad.clone()))));
    assert_eq!(Vec::from_iter(seen.iter().map(|(name, _)| name.clone())), order);
    for (name, grad) in &seen {
        assert!(grad.abs().amax(..).item::<f64>() > 0.0, "{name}");
        for sink in [&grads, &unhooked] {
            let difference = (grad - sink.get(name).unwrap()).abs().sum(..);
            assert_eq!(difference.item::<f64>(), 0.0, "{name}");
        }
    }
}

#[test]
fn dot_numbers_the_steps_and_dashes_the_cuts() {
    let net = Chain::new();
    let (pass, line) = (forward!(net.a.detach() * &net.b), line!());
    let at = format!("{}:{line}", file!().replace('\\', "\\\\"));
    let expected = format!(
        r#"digraph backward {{
  op3 [label="1. forward!\n{at}"];
  op3 -> op2;
  op2 [label="2. mul\n{at}"];
  op2 -> param0;
  op1 [label="3. detach\n{at}"];
  op1 -> param1 [style=dashed];
  param0 [shape=box, label="1. b"];
  param1 [shape=box, label="a\nno gradient"];
}}
"#
    );
    assert_eq!(dot(&net, &pass), expected);
}

#[test]
fn dot_keeps_a_name_as_text() {
    let name = "a\"]; x -> y [label=\"\\N &lt;\n";
    let net = std::collections::BTreeMap::from([(name, weight(1.0))]);
    let w = &net[name];
    let picture = dot(&net, &forward!(w * 2.0));
    assert!(picture.contains(r#"label="1. a\"]; x -> y [label=\"\\N &amp;lt;\n"];"#), "{picture}");
}

#[test]
fn a_long_call_keeps_its_receiver() {
    struct Net {
        l2: Linear,
        l3: Linear,
        l4: Linear,
        l5: Linear,
    }
    let outline = explain!(|net: &Net, h: &Tensor| {
        net.l5.forward(
            &(net.l2.forward(h) + net.l3.forward(h) + net.l4.forward(h) + net.l4.forward(h)),
        )
    });
    assert!(outline.to_string().starts_with("net.l5.forward(&(net.l2.forward(h)"), "{outline}");
}
