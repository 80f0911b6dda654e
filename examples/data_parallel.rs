//! Two ranks, one weight: the local gradients are 2 and 8, and their mean is 5.
//!
//! The same program runs on two threads, or on as many processes as `mpirun` starts.

use std::process::ExitCode;

use gradwright::prelude::*;
use gradwright_examples::placement::{Placement, main_with};

#[derive(clap::Parser)]
struct Options {
    #[command(flatten)]
    placement: Placement,
}

#[derive(Module)]
struct Square {
    w: Param,
}

#[graph]
impl Square {
    /// At `w` = 1 the gradient is `2x²`.
    fn loss(&self, x: &Tensor) -> Tensor {
        (&self.w * x).pow(2).mean(..)
    }
}

fn train(world: &World) -> Result<(), Box<dyn std::error::Error>> {
    let mut net = Square { w: Param::new(Tensor::ones([1])) };
    let mut grads = Grads::new(&net).across(world, &mut net)?;
    let x = Tensor::ones([1]) * (world.rank() + 1);
    let show = |what: &str, own: &Tensor| {
        let all = world.all_gather(&own.detach())?;
        if world.is_root() {
            println!("{what:<44}{:?}", all.to_vec::<f32>());
        }
        Ok::<_, gradwright::parallel::Error>(())
    };

    forward!(net.loss(&x)).backward(&mut grads);
    show("local gradient on each rank", grads.get("w").ok_or("no gradient")?)?;
    grads.reduce()?;
    show("after the reduction", grads.get("w").ok_or("no gradient")?)?;
    grads.clear();

    // A hook edits the local gradient, and `syncing` sends it on as soon as it is ready.
    let mut sync = grads.syncing();
    forward!(net.loss(&x)).backward(&mut sync.hooked(|_, grad| grad.clamp(None, 4.0)));
    sync.finish()?;
    show("with each local gradient clamped to 4", grads.get("w").ok_or("no gradient")?)?;

    Sgd::new(0.25).step(&mut net, &mut grads);
    Ok(show("the weight after a step of 0.25 times that", &net.w)?)
}

fn main() -> ExitCode {
    main_with(|Options { placement }| {
        Launch::new(2).run(|world| placement.on_rank(world)?.run(|| train(world)))?;
        Ok(())
    })
}
