//! Cubic oscillators, differentiated through their solver.

use gradwright::prelude::*;

const STEPS: usize = 50;
const STEP_SIZE: f64 = 0.02;

/// The right-hand side of Duffing's equation, `x″ = −k·x − c·x′ − b·x³`.
#[graph(fuse)]
fn acceleration(x: &Tensor, v: &Tensor, k: &Tensor, c: &Tensor, b: &Tensor) -> Tensor {
    -(k * x + c * v + b * x * x * x)
}

/// The position and the velocity after one step of the classical Runge-Kutta method.
#[graph(fuse)]
fn rk4(x: &Tensor, v: &Tensor, k: &Tensor, c: &Tensor, b: &Tensor, dt: f64) -> (Tensor, Tensor) {
    let a1 = acceleration(x, v, k, c, b);
    let v2 = v + &a1 * (dt / 2.0);
    let a2 = acceleration(&(x + v * (dt / 2.0)), &v2, k, c, b);
    let v3 = v + &a2 * (dt / 2.0);
    let a3 = acceleration(&(x + &v2 * (dt / 2.0)), &v3, k, c, b);
    let v4 = v + &a3 * dt;
    let a4 = acceleration(&(x + &v3 * dt), &v4, k, c, b);
    (x + (v + (v2 + v3) * 2.0 + v4) * (dt / 6.0), v + (a1 + (a2 + a3) * 2.0 + a4) * (dt / 6.0))
}

/// Maps the positions and velocities `[2, count]` to those at the end.
#[derive(Module)]
pub struct Oscillators {
    stiffness: Param,
    damping: Param,
    cubic: Param,
}

impl Oscillators {
    pub fn new(count: usize) -> Self {
        let ones = || Param::new(Tensor::ones([count]));
        Self { stiffness: ones(), damping: ones(), cubic: ones() }
    }
}

#[graph]
impl Layer for Oscillators {
    type In = Tensor;
    type Output = Tensor;

    fn forward(&self, start: &Tensor) -> Tensor {
        let (mut x, mut v) = (start.select(0, 0), start.select(0, 1));
        for _ in 0..STEPS {
            (x, v) = rk4(&x, &v, &self.stiffness, &self.damping, &self.cubic, STEP_SIZE);
        }
        stack(&[x, v], 0)
    }
}
