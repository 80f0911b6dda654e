//! Two losses over two parameters, from the CAGrad paper (Liu et al., 2021, arXiv:2110.14048).
//!
//! Each loss has a steep valley in the upper half plane that traps the mean gradient. The Pareto set
//! is the line from x = -7 to 7 near y = -8.4, and the mean loss is least at (0, -8.355).
//!
//! `cargo run --release --example pareto_toy -- --out plots`

use std::error::Error;
use std::path::{Path, PathBuf};

use clap::Parser;
use gradwright::multiloss::{CaGrad, Mean, Mgda};
use gradwright::prelude::*;
use gradwright_examples::plot::Chart;
use serde_json::json;

/// Runs four aggregators from three starts on a two-task toy problem.
#[derive(Parser)]
struct Options {
    /// Adam steps in each run.
    #[arg(long, default_value_t = 100_000)]
    steps: usize,
    /// Print one JSON line for each run.
    #[arg(long)]
    json: bool,
    /// Draw each method's trajectories as an SVG file in this folder.
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

type Point = (f64, f64);

const STARTS: [Point; 3] = [(-8.5, 7.5), (-8.5, -5.0), (9.0, 9.0)];
/// A trajectory keeps one point in this many.
const STRIDE: usize = 100;

#[derive(Module)]
struct Toy {
    x: Param,
    y: Param,
}

#[graph]
impl Toy {
    fn losses(&self) -> [Tensor; 2] {
        let (x, y) = (&self.x, &self.y);
        let upper = (y / 2.0).tanh().relu();
        let lower = (y / -2.0).tanh().relu();
        let (bend, depth) = (y.tanh(), (y + 8.0).pow(2) / 100.0 - 20.0);
        [
            &upper * valley(&(&bend - (x + 7.0) / 2.0))
                + &lower * ((x - 7.0).pow(2) / 10.0 + &depth),
            &upper * valley(&((7.0 - x) / 2.0 - &bend))
                + &lower * ((x + 7.0).pow(2) / 10.0 + &depth),
        ]
    }
}

#[graph]
fn valley(distance: &Tensor) -> Tensor {
    distance.abs().maximum(5e-6).log() + 6.0
}

/// The trajectory from `start`, whose last point is where the run ends.
fn descend(
    aggregator: &mut dyn Aggregator,
    start: Point,
    steps: usize,
) -> Result<Vec<Point>, Box<dyn Error>> {
    let param = |value: f64| Param::new(Tensor::scalar(value));
    let mut toy = Toy { x: param(start.0), y: param(start.1) };
    let (mut jacobian, mut grads) = (Jacobian::new(&toy, 2), Grads::new(&toy));
    let mut optimizer = Adam::new(1e-3);
    let mut trajectory = vec![start];
    for step in 1..=steps {
        forward!(toy.losses()).backward(&mut jacobian);
        jacobian.aggregate(aggregator, &mut grads)?;
        optimizer.step(&mut toy, &mut grads);
        if step % STRIDE == 0 || step == steps {
            trajectory.push((toy.x.item(), toy.y.item()));
        }
    }
    Ok(trajectory)
}

fn outcome((x, y): Point) -> &'static str {
    if x.hypot(y + 8.355) < 0.05 {
        "the optimum"
    } else if x.abs() < 7.05 && (y - pareto_height(x)).abs() < 0.05 {
        "the Pareto set"
    } else {
        "short of the Pareto set"
    }
}

/// The Pareto set, as the parabola through its middle and its ends.
fn pareto_height(x: f64) -> f64 {
    -8.355 - 0.08 * (x / 7.0).powi(2)
}

fn draw(method: &str, trajectories: Vec<Vec<Point>>, folder: &Path) -> Result<(), Box<dyn Error>> {
    let pareto_set = (-7..=7).map(f64::from).map(|x| (x, pareto_height(x)));
    let mut chart = Chart::new(method, "x", "y").line("Pareto set", pareto_set);
    for (start, trajectory) in STARTS.iter().zip(trajectories) {
        chart = chart.line(&format!("from {start:?}"), trajectory);
    }
    Ok(chart.save(folder.join(format!("{method}.svg")))?)
}

fn main() -> Result<(), Box<dyn Error>> {
    let options = Options::parse();
    let methods: [(&str, Box<dyn Aggregator>); 4] = [
        ("mean", Box::new(Mean::new())),
        ("mgda", Box::new(Mgda::new())),
        ("pcgrad", Box::new(PcGrad::new().averaged())),
        ("cagrad", Box::new(CaGrad::new(0.5))),
    ];
    for (method, mut aggregator) in methods {
        let mut trajectories = Vec::new();
        for start in STARTS {
            let trajectory = descend(&mut aggregator, start, options.steps)?;
            let end @ (x, y) = trajectory[trajectory.len() - 1];
            if options.json {
                println!("{}", json!({"method": method, "start": start, "end": end}));
            } else {
                let from = format!("{start:?}");
                println!("{method:<6} from {from:<12} to ({x:6.3}, {y:6.3}): {}", outcome(end));
            }
            trajectories.push(trajectory);
        }
        if let Some(folder) = &options.out {
            draw(method, trajectories, folder)?;
        }
    }
    Ok(())
}
