//! In what order does the backward pass run? Pass `--dot` for a Graphviz picture instead.

use gradwright::hooks::{Norms, dot};
use gradwright::prelude::*;
use gradwright_models::{ResNet, ResNetConfig};

/// One layer feeds three, which feed a fifth.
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
        let h = self.l1.forward(x).relu();
        let a = self.l2.forward(&h);
        let b = self.l3.forward(&h);
        let c = self.l4.forward(&h);
        self.l5.forward(&(a + b + c))
    }
}

fn main() {
    gradwright::seed(0);
    let [l1, l2, l3, l4, l5] = [(); 5].map(|()| Linear::new(4, 4).no_bias());
    let net = Diamond { l1, l2, l3, l4, l5 };
    let pass = forward!(net.forward(&Tensor::randn([8, 4])).sum(..));
    if std::env::args().any(|argument| argument == "--dot") {
        return print!("{}", dot(&net, &pass));
    }

    println!("From the source alone:\n{}", explain!(|net: &Diamond, x: &Tensor| net.forward(x)));
    println!("Before the backward: {}", pass.order(&net).join(", "));
    let mut fired = Vec::new();
    pass.backward(&mut Grads::new(&net).hooked(|name, _| fired.push(name.to_owned())));
    println!("As the hooks fired:  {}", fired.join(", "));

    println!("\nResNet-18, with a hook on every parameter:");
    let (resnet, norms) = (ResNet::new(&ResNetConfig::RESNET18, 10), Norms::new());
    let (images, labels) = (Tensor::randn([2, 3, 64, 64]), Tensor::arange(2));
    forward!(cross_entropy(&resnet.forward(&images), &labels))
        .backward(&mut Grads::new(&resnet).hooked(norms.hook()));
    for (name, norms) in norms.history() {
        println!("{name:30} fired {} time, norm {:.3e}", norms.len(), norms[0]);
    }
}
