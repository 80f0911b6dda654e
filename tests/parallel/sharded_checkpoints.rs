//! Files of a model whose parameters are on several ranks.

use gradwright::io;
use gradwright::prelude::*;

use crate::harness::*;
use crate::models::*;
use crate::stack::*;

const SIZES: [usize; 3] = [4, 2, 1];

#[test]
fn a_checkpoint_of_four_ranks_resumes_on_two_and_on_one() {
    on_each(&SIZES, |world, folder| {
        // Both later runs start from the file of the first.
        let steps = if world.size() == 4 { 0..2 } else { 2..4 };
        for kind in 0..OPTIMIZERS {
            let path = |size: usize| folder.join(format!("{kind}-{size}.safetensors"));
            let mut net = Stack::new(if steps.start == 0 { 0 } else { 7 });
            world.shard_parameters(&mut net.blocks)?;
            let (mut divided, mut grads) = join(world, &mut net, kind);
            if steps.start > 0 {
                let checkpoint = Checkpoint::read(path(4))?;
                checkpoint.restore(&mut net)?;
                divided.load_section(&net, &checkpoint, "optimizer")?;
                assert_eq!((checkpoint.position(), divided.steps()), (2, 2));
            }
            for step in steps.clone() {
                let x = own_rows(world, &batch_of(step, 6));
                forward!(net.loss(&x)).backward(&mut grads);
                grads.reduce()?;
                divided.step(&mut net, &mut grads);
            }
            let own =
                Checkpoint::new(&net).with_section("optimizer", divided.local().named_state());
            world.save_checkpoint(&own.with_position(steps.end as u64), path(world.size()))?;

            let (mut alone, mut unbroken) = (Stack::new(0), optimizer(kind));
            let mut grads = Grads::new(&alone);
            for step in 0..steps.end {
                let x = batch_of(step, 6);
                forward!(alone.loss(&x)).backward(&mut grads);
                unbroken.step(&mut alone, &mut grads);
            }
            let (saved, mut loaded) = (Checkpoint::read(path(world.size()))?, Stack::new(8));
            saved.restore(&mut loaded)?;
            assert_same_weights(&loaded, &alone, 1e-10);
            assert_eq!(saved.section("optimizer")?.len(), unbroken.named_state().len());
            for (name, expected) in unbroken.named_state() {
                assert_close(&saved.tensor("optimizer", &name)?, &expected.to_vec(), 1e-10);
            }
        }
        Ok(())
    });
}

#[test]
fn the_weights_are_the_file_of_one_process() {
    on_each(&[3], |world, folder| {
        let [joint, alone] = ["joint", "alone"].map(|name| folder.join(name));
        let mut net = Stack::sharded(world);
        world.save(&net, &joint)?;
        if world.is_root() {
            io::save(&Stack::new(0), &alone)?;
            assert!(std::fs::read(&joint)? == std::fs::read(&alone)?);
            io::save(&Stack::new(5), &alone)?;
        }
        world.barrier()?;
        io::load(&mut net, &alone)?;
        assert_same_weights(&gathered(&net), &Stack::new(5), 0.0);
        Ok(())
    });
}

#[test]
fn a_save_that_would_be_partial_or_spoilt_is_refused_on_every_rank() {
    on_each(&[2], |world, folder| {
        let (mut net, path) = (Stack::sharded(world), folder.join("checkpoint"));
        let error = Checkpoint::new(&net).save(&path).unwrap_err();
        assert_says(&error.to_string(), "Have every rank call `World::save_checkpoint`");
        assert_says(&panic_of(|| drop(io::save(&net, &path))), "`World::save`");
        world.save_checkpoint(&Checkpoint::new(&net), &path)?;
        let before = std::fs::read(&path)?;

        let error = world.save(&net, folder.join("no/such/folder")).unwrap_err();
        assert_says(&error.to_string(), "cannot write");
        if world.rank() == 1 {
            let mut params = net.blocks.named_params_mut().into_iter().map(|(_, param)| param);
            let own = params.find(|param| param.is_here()).unwrap();
            own.set(own.detach() * f64::NAN);
        }
        let error = world.save_checkpoint(&Checkpoint::new(&net), &path).unwrap_err();
        assert_says(&error.to_string(), "is not finite");
        assert!(std::fs::read(&path)? == before);
        Ok(world.barrier()?)
    });
}
