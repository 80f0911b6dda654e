//! What a launch gives its ranks.

use gradwright::parallel::Error;
use gradwright::prelude::*;

use crate::harness::*;

#[test]
fn results_come_back_in_rank_order_and_ranks_share_the_threads() {
    gradwright::set_threads(6);
    let describe = |world: &World| Ok((world.rank(), world.size(), gradwright::threads()));
    assert_eq!(launch(3).run(describe), Ok(vec![(0, 3, 2), (1, 3, 2), (2, 3, 2)]));
    assert_eq!(launch(1).threads(4).run(describe), Ok(vec![(0, 1, 4)]));
    assert_eq!(gradwright::threads(), 6);
    assert!(matches!(launch(0).run(describe), Err(Error::Launch(_))));
    assert!(matches!(launch(1).threads(0).run(describe), Err(Error::Launch(_))));
}

#[test]
fn rank_0_continues_the_callers_random_stream() {
    let draw = || Tensor::rand([4]).to_vec::<f32>();
    gradwright::seed(5);
    let alone = [draw(), draw()];
    gradwright::seed(5);
    let drawn = launch(3).run(|_| Ok(draw())).unwrap();
    assert_eq!([drawn[0].clone(), draw()], alone);
    assert!(drawn[0] != drawn[1] && drawn[1] != drawn[2] && drawn[0] != drawn[2]);
}

#[test]
fn ranks_draw_from_separate_streams() {
    on_ranks(2, |world| {
        let differ = || {
            world.all_gather(&Tensor::rand([1])).map(|x| x.to_vec::<f32>()).map(|x| x[0] != x[1])
        };
        assert!(differ()?);
        gradwright::seed(1);
        assert!(!differ()?);
        Ok(())
    });
}

#[test]
fn a_world_ends_with_its_launch() {
    let worlds = launch(2).run(|world| Ok(world.clone())).unwrap();
    assert_eq!(worlds[0].barrier(), Err(Error::Ended));
}

#[test]
fn a_swallowed_error_still_fails_the_launch() {
    let result = launch(2).run(|world| {
        let refused = world.all_reduce(&Tensor::zeros([world.rank() + 1]), ReduceOp::Sum);
        assert_eq!(world.barrier().err(), refused.err());
        Ok(())
    });
    let message = result.unwrap_err().to_string();
    assert!(
        message.contains("of f32 [1], but rank 1 is at all_reduce (Sum) of f32 [2]"),
        "{message}"
    );
}

#[test]
fn absurd_numbers_of_workers_and_threads_are_refused() {
    assert!(matches!(launch(usize::MAX).run(|_| Ok(())), Err(Error::Launch(_))));
    let hasty = launch(1).silence(std::time::Duration::ZERO);
    assert!(matches!(hasty.run(|_| Ok(())), Err(Error::Launch(_))));
    assert!(panic_of(|| gradwright::set_threads(usize::MAX)).contains("at most"));
}

/// What a copy of the calling test prints, when a launcher has set this variable for it.
fn printed_under<F>(program: &F, (name, value): (&str, &str)) -> String {
    let mut copy = child(test_of(program), Transport::Threads, 1, ".".as_ref());
    text_of(&copy.env(name, value).output().unwrap())
}

#[test]
fn a_launcher_with_one_rank_gives_one_rank() {
    let program = |world: &World| Ok(world.size());
    if inherited_folder().is_some() {
        return println!("sizes {:?}", launch(3).run(program).unwrap());
    }
    for variable in ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE"] {
        let text = printed_under(&program, (variable, "1"));
        assert!(text.contains("sizes [1]"), "{text}");
    }
}

#[cfg(not(feature = "mpi"))]
#[test]
fn without_the_feature_a_launcher_is_refused() {
    let program = |_: &World| -> Outcome { panic!("the program ran") };
    if inherited_folder().is_some() {
        assert_eq!(launch(2).on_threads().run(|world| Ok(world.rank())), Ok(vec![0, 1]));
        return println!("{}", launch(2).run(program).unwrap_err());
    }
    let variables = ["OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_ID", "SLURM_STEP_NUM_TASKS"];
    for variable in variables {
        let text = printed_under(&program, (variable, "2"));
        assert!(text.contains("built without the `mpi` feature"), "{variable}: {text}");
    }
}

#[cfg(feature = "mpi")]
#[test]
fn mpi_is_asked_for_the_size_and_the_cores_are_shared_once() {
    let program = |world: &World| Ok((world.size(), gradwright::threads()));
    if inherited_folder().is_some() {
        gradwright::set_threads(6);
        return println!("ranks {:?}", launch(5).run(program).unwrap());
    }
    let mut mpirun = std::process::Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.ci/mpi"));
    mpirun.args([
        "run",
        "2",
        "env",
        "-u",
        "OMPI_COMM_WORLD_SIZE",
        "-u",
        "OMPI_COMM_WORLD_LOCAL_SIZE",
    ]);
    let copy = child(test_of(&program), Transport::Threads, 1, ".".as_ref());
    let variables = copy.get_envs().filter_map(|(name, value)| Some((name, value?)));
    mpirun.arg(copy.get_program()).args(copy.get_args()).envs(variables);
    let text = text_of(&mpirun.output().unwrap());
    let threads = if is_on_hosts() { 6 } else { 3 };
    assert_eq!(text.matches(&format!("ranks [(2, {threads})]")).count(), 2, "{text}");
}
