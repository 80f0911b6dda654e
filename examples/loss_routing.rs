//! One forward pass with two losses, and the ways to decide which of them updates what.

use gradwright::Pass;
use gradwright::prelude::*;

/// A 1×1 layer with weight 1, so that the gradients can be checked by hand.
fn unit() -> Linear {
    let mut layer = Linear::new(1, 1).no_bias();
    layer.weight.set(Tensor::ones([1, 1]));
    layer
}

fn main() {
    let (net1, net2, x) = (unit(), unit(), Tensor::ones([1, 1]));
    let pass = forward!({
        let h = net1.forward(&x);
        [h.sum(..), net2.forward(&h).sum(..)]
    });
    let gradients = |pass: Pass| {
        let mut grads = Grads::new(&(&net1, &net2));
        pass.backward(&mut grads);
        grads
    };
    let show = |title: &str, grads: Grads| {
        let [first, second] = [&net1, &net2].map(|net| match grads.of(&net.weight) {
            Some(grad) => grad.item::<f32>().to_string(),
            None => "absent".to_owned(),
        });
        println!("{title:44} {first:>6} {second:>6}");
    };

    println!("{:44} {:>6} {:>6}", "loss 0 = net1(x), loss 1 = net2(net1(x))", "net1", "net2");
    show("both", gradients(pass.clone()));
    show("loss 0 alone", gradients(pass.clone().select(0)));
    show("loss 1 weighted by 10", gradients(pass.clone().weight(1, 10.0)));
    show("loss 1 confined to net2", gradients(pass.clone().route(1, &net2)));
    show("both confined to net1, through net2", gradients(pass.clone().only(&net1)));

    let mut grads = gradients(pass.clone().select(1));
    grads.update(&net1, |_name, grad| grad * 0.5);
    pass.select(0).backward(&mut grads);
    show("loss 1, net1's gradient halved, then loss 0", grads);

    let input = Param::new(x);
    let mut grads = Grads::new(&input);
    forward!(net2.forward(&net1.forward(&input)).pow(2.0)).only(&input).backward(&mut grads);
    if let Some(grad) = grads.of(&input) {
        println!("\nThe gradient of net2(net1(x))² for the input: {}", grad.item::<f32>());
    }
}
