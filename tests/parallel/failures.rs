//! One rank goes wrong in the middle of a run. The job must end soon, say why, and leave the last
//! checkpoint whole. Each job is a process of its own, on threads too.

use std::path::Path;
use std::time::{Duration, SystemTime};

use gradwright::io::Checkpoint;
use gradwright::prelude::*;

use crate::harness::*;
use crate::models::*;

const RANKS: usize = 3;

/// `mpirun` takes two seconds longer to end a job on several hosts.
fn limit() -> Duration {
    Duration::from_secs(if is_on_hosts() { 7 } else { 5 })
}

type Fault<'a> = &'a (dyn Fn(&World) -> Outcome + Sync);

/// Trains and saves after each step. Before its second backward, rank 1 runs `fault`.
fn train(world: &World, folder: &Path, fault: Fault<'_>) -> Outcome {
    let (mut net, x) = (Square::new(), sample(world));
    let mut sgd = Sharded::new(Sgd::new(0.075).momentum(0.5), world, &net);
    let mut grads = Grads::new(&net).across(world, &mut net)?.sharded(&sgd);
    for step in 1..=2 {
        if step == 2 && world.rank() == 1 {
            std::fs::write(folder.join("fault"), "")?;
            return fault(world);
        }
        grads.batch(1);
        let mut sync = grads.syncing();
        forward!(square(&net.w, &x)).backward(&mut sync);
        sync.finish()?;
        sgd.step(&mut net, &mut grads);
        let checkpoint = Checkpoint::new(&net).with_section("optimizer", sgd.named_state());
        if world.is_root() {
            checkpoint.with_position(step).save(folder.join("last"))?;
        }
        world.barrier()?;
    }
    Ok(())
}

fn assert_ends(
    transports: &[Transport],
    launch: Launch,
    cause: &str,
    fault: impl Fn(&World) -> Outcome + Sync,
) {
    if let Some(folder) = inherited_folder() {
        eprintln!("error: {}", launch.run(|world| train(world, &folder, &fault)).unwrap_err());
        std::process::exit(1);
    }
    for &transport in transports {
        let folder = tempfile::tempdir().unwrap();
        let output = child(test_of(&fault), transport, RANKS, folder.path()).output().unwrap();
        let (ended, text) = (SystemTime::now(), text_of(&output));
        assert!(!output.status.success() && text.contains(cause), "on {transport:?}:\n{text}");
        let fault_time = folder.path().join("fault").metadata().unwrap().modified().unwrap();
        let taken = ended.duration_since(fault_time).unwrap();
        println!("{} on {transport:?}: ended after {taken:.2?}", test_of(&fault));
        assert!(taken < limit(), "on {transport:?} it took {taken:?}:\n{text}");

        let (checkpoint, mut net) =
            (Checkpoint::read(folder.path().join("last")).unwrap(), Square::new());
        checkpoint.restore(&mut net).unwrap();
        assert_eq!(checkpoint.position(), 1);
        assert_close(&net.w, &[1.0 - 0.075 * (2.0 + 8.0 + 18.0) / 3.0], 1e-12);
    }
}

#[test]
fn a_rank_panics() {
    assert_ends(TRANSPORTS, launch(RANKS), "rank 1 panicked: bad sample", |_| panic!("bad sample"));
}

#[test]
fn a_rank_returns_an_error() {
    assert_ends(TRANSPORTS, launch(RANKS), "rank 1 failed: disk full", |_| Err("disk full".into()));
}

#[test]
fn a_rank_returns_early() {
    let cause = "rank 0 is at the reduction of gradients, but rank 1 is at the end of its program";
    assert_ends(TRANSPORTS, launch(RANKS), cause, |_| Ok(()));
}

#[test]
fn a_rank_calls_another_collective() {
    let cause = "rank 0 is at the reduction of gradients, but rank 1 is at barrier";
    assert_ends(TRANSPORTS, launch(RANKS), cause, |world| Ok(world.barrier()?));
}

#[cfg(feature = "mpi")]
#[test]
fn a_rank_is_killed() {
    assert_ends(&[Transport::Mpi], launch(RANKS), "exited on signal 9", |_| {
        let kill = format!("kill -KILL {}", std::process::id());
        std::process::Command::new("sh").args(["-c", &kill]).status()?;
        stall()
    });
}

fn stall() -> Outcome {
    std::thread::sleep(Duration::from_secs(60));
    Ok(())
}

#[test]
fn a_rank_stalls() {
    let launch = launch(RANKS).timeout(Duration::from_secs(2)).grace(Duration::from_millis(100));
    let cause = "timed out after 2s in the reduction of gradients, waiting for rank 1";
    assert_ends(TRANSPORTS, launch, cause, |_| stall());
}

/// Like [`assert_ends`], for a job in which every rank runs `program` from the start.
fn assert_refused(cause: &str, program: impl Fn(&World) -> Outcome + Sync) {
    if let Some(folder) = inherited_folder() {
        let started = |world: &World| {
            world.barrier()?;
            std::fs::write(folder.join("started"), "")?;
            program(world)
        };
        eprintln!("error: {}", launch(2).run(started).unwrap_err());
        std::process::exit(1);
    }
    for &transport in TRANSPORTS {
        let folder = tempfile::tempdir().unwrap();
        let output = child(test_of(&program), transport, 2, folder.path()).output().unwrap();
        let text = text_of(&output);
        assert!(!output.status.success() && text.contains(cause), "on {transport:?}:\n{text}");
        let started = folder.path().join("started").metadata().unwrap().modified().unwrap();
        let taken = started.elapsed().unwrap();
        println!("{} on {transport:?}: ended after {taken:.2?}", test_of(&program));
        assert!(taken < limit(), "on {transport:?} it took {taken:?}");
    }
}

#[test]
fn a_rank_has_another_model() {
    assert_refused(
        "rank 0 has `1.weight` f32 [2, 4] where rank 1 has `1.weight` f32 [3, 4]",
        |world| {
            let mut net = [Linear::new(4, 4), Linear::new(4, 2 + world.rank())];
            Grads::new(&net).across(world, &mut net)?;
            Ok(())
        },
    );
}

#[test]
fn a_rank_has_other_buckets() {
    assert_refused("rank 0 has nothing where rank 1 has `weight` [4, 4] in this bucket", |world| {
        let mut net = Linear::new(4, 4);
        Grads::new(&net).across(world, &mut net)?.bucket_size(1 + 99 * world.rank()).reduce()?;
        Ok(())
    });
}

#[test]
fn a_rank_forgets_its_sample_count() {
    assert_refused("`w` has a sample count on rank 0 but none on rank 1", |world| {
        let (mut net, x) = (Square::new(), sample(world));
        let mut grads = Grads::new(&net).across(world, &mut net)?;
        if world.is_root() {
            grads.batch(1);
        }
        forward!(square(&net.w, &x)).backward(&mut grads);
        grads.reduce()?;
        Ok(())
    });
}

#[test]
fn a_bucket_hook_returns_another_shape() {
    assert_refused("the hook was given f64 [1] but returned f64 [2]", |world| {
        let (mut net, x) = (Square::new(), sample(world));
        let mut grads =
            Grads::new(&net).across(world, &mut net)?.on_bucket(|_| Ok(vector(&[0.0; 2])));
        forward!(square(&net.w, &x)).backward(&mut grads);
        grads.reduce()?;
        Ok(())
    });
}
