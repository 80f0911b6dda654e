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
        world.separate_random_streams();
        assert!(differ()?);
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

#[cfg(not(feature = "mpi"))]
#[test]
fn without_the_feature_mpirun_is_refused() {
    let program = |_: &World| -> Outcome { panic!("the program ran") };
    if inherited_folder().is_some() {
        return println!("{}", launch(2).run(program).unwrap_err());
    }
    let mut copy = child(test_of(&program), Transport::Threads, 1, ".".as_ref());
    let text = text_of(&copy.env("OMPI_COMM_WORLD_SIZE", "2").output().unwrap());
    assert!(text.contains("built without the `mpi` feature"), "{text}");
}
