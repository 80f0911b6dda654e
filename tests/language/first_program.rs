//! The program on the README's first screen, and what can be said of its backward without data.

use gradwright::prelude::*;

#[derive(Module, Clone)]
struct Net {
    trunk: Linear,
    blocks: Vec<Linear>,
    head: Linear,
}

#[graph]
impl Net {
    fn forward(&self, x: &Tensor) -> Tensor {
        let mut h = self.trunk.forward(x).relu();
        for block in &self.blocks {
            h = block.forward(&h).tanh() + &h;
        }
        self.head.forward(&h)
    }
}

#[test]
fn learns_xor() {
    gradwright::seed(0);
    let mut net = Net {
        trunk: Linear::new(2, 16),
        blocks: vec![Linear::new(16, 16), Linear::new(16, 16)],
        head: Linear::new(16, 1),
    };
    let x = Tensor::from_vec(vec![0.0f32, 0.0, 0.0, 1.0, 1.0, 0.0, 1.0, 1.0], [4, 2]);
    let y = Tensor::from_vec(vec![0.0f32, 1.0, 1.0, 0.0], [4, 1]);

    let mut optimizer = Adam::new(1e-2);
    let mut grads = Grads::new(&net);
    for _ in 0..300 {
        forward!(mse(&net.forward(&x), &y)).backward(&mut grads);
        assert!(grads.get("blocks.1.weight").is_some());
        optimizer.step(&mut net, &mut grads);
    }
    assert!(mse(&net.forward(&x), &y).item::<f32>() < 0.01);
}

#[test]
fn explain_lists_the_steps_in_reverse_with_their_lines() {
    let outline = explain!(|net: &Net, x: &Tensor| net.forward(x)).to_string();
    let ours = outline.lines().filter_map(|line| line.rsplit_once(concat!(file!(), ":")));
    let steps: Vec<_> = ours.skip(1).map(|(text, line)| (text.trim_end(), line)).collect();
    let expected = [
        ("  self.head.forward(&h)", "19"),
        ("  for block in &self.blocks", "16"),
        ("    block.forward(&h).tanh() + &h", "17"),
        ("    block.forward(&h).tanh()", "17"),
        ("    block.forward(&h)", "17"),
        ("  self.trunk.forward(x).relu()", "15"),
        ("  self.trunk.forward(x)", "15"),
    ];
    assert_eq!(steps, expected);
    let is_product = |line: &&str| line.contains("x.linear(") && line.contains("linear.rs");
    assert_eq!(outline.lines().filter(is_product).count(), 3, "{outline}");
}
