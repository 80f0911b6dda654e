//! A network of sines (Sitzmann et al., 2020).

use gradwright::prelude::*;

/// What the first layer's outputs are multiplied by.
const FREQUENCY: f64 = 30.0;

#[derive(Module)]
pub struct Siren {
    layers: Vec<Linear>,
}

impl Siren {
    pub fn new(widths: &[usize]) -> Self {
        Self { layers: widths.windows(2).map(|pair| Linear::new(pair[0], pair[1])).collect() }
    }
}

#[graph]
impl Layer for Siren {
    type In = Tensor;
    type Output = Tensor;

    fn forward(&self, points: &Tensor) -> Tensor {
        let mut h = self.layers[0].forward(points) * FREQUENCY;
        for layer in &self.layers[1..] {
            h = layer.forward(&h.sin());
        }
        h
    }
}
