//! The public collectives.

use gradwright::prelude::*;

use crate::harness::*;
use crate::models::vector;

#[test]
fn all_reduce_sums_averages_and_takes_the_largest() {
    on_ranks(3, |world| {
        let rank = world.rank() as f64;
        for dtype in [DType::F32, DType::F64] {
            let x = vector(&[rank, -3.0 * rank - 1.0]).to_dtype(dtype);
            let sum = world.all_reduce(&x, ReduceOp::Sum)?;
            assert_eq!(sum.dtype(), dtype);
            assert_close(&sum, &[3.0, -12.0], 0.0);
            assert_close(&world.all_reduce(&x, ReduceOp::Mean)?, &[1.0, -4.0], 1e-6);
            assert_close(&world.all_reduce(&x, ReduceOp::Max)?, &[2.0, -1.0], 0.0);
            assert_close(&x, &[rank, -3.0 * rank - 1.0], 0.0);
        }
        // No float holds this number.
        let odd = Tensor::scalar((1i64 << 60) + world.rank() as i64);
        assert_eq!(world.all_reduce(&odd, ReduceOp::Sum)?.item::<i64>(), (3 << 60) + 3);
        assert_eq!(world.all_reduce(&odd, ReduceOp::Max)?.item::<i64>(), (1 << 60) + 2);
        assert_eq!(world.all_reduce(&Tensor::zeros([0, 2]), ReduceOp::Sum)?.shape(), [0, 2]);
        Ok(())
    });
}

#[test]
fn a_nan_on_any_rank_is_the_maximum_on_all() {
    on_ranks(3, |world| {
        let mut values = [1.0; 3];
        values[world.rank()] = f64::NAN;
        let largest = world.all_reduce(&vector(&values), ReduceOp::Max)?;
        assert!(largest.to_vec::<f64>().iter().all(|x| x.is_nan()));
        Ok(())
    });
}

#[test]
fn large_strided_tensors_reduce_to_the_same_bits_everywhere() {
    on_each(&[2, 3], |world, _| {
        let drawn = |rank: usize| {
            gradwright::seed(rank as u64);
            Tensor::randn([257, 131]).transpose(0, 1)
        };
        let sum = world.all_reduce(&drawn(world.rank()), ReduceOp::Sum)?;
        let expected = (1..world.size()).fold(drawn(0), |sum, rank| sum + drawn(rank));
        assert_eq!(sum.shape(), [131, 257]);
        assert_close(&sum, &expected.to_vec(), 2e-6);
        assert_replicas_identical(world, &Param::new(sum));
        Ok(())
    });
}

#[test]
fn tensors_are_broadcast_gathered_and_scattered() {
    on_ranks(3, |world| {
        let rank = world.rank();
        let flags = Tensor::from_vec(vec![rank == 2, rank != 2], [2]);
        assert_eq!(world.broadcast(&flags, 2)?.to_vec::<bool>(), [true, false]);
        assert_eq!(flags.to_vec::<bool>(), [rank == 2, rank != 2]);

        let gathered = world.all_gather(&Tensor::full([rank, 2], rank as f64, DType::I64))?;
        assert_eq!(gathered.shape(), [3, 2]);
        assert_eq!(gathered.to_vec::<i64>(), [1, 1, 2, 2, 2, 2]);

        let x = vector(&[1.0, 2.0, 3.0, 4.0]) * (rank + 1);
        let expected: [&[f64]; 3] = [&[6.0, 12.0], &[18.0], &[24.0]];
        assert_close(&world.reduce_scatter(&x, ReduceOp::Sum)?, expected[rank], 0.0);
        let expected: [&[f64]; 3] = [&[3.0], &[6.0], &[]];
        assert_close(
            &world.reduce_scatter(&x.narrow(0, 0, 2), ReduceOp::Max)?,
            expected[rank],
            0.0,
        );

        let arrived = world.all_to_all(&(vector(&[0.0, 1.0, 2.0]) + 10 * rank))?;
        assert_close(&arrived, &[0.0, 10.0, 20.0].map(|from| from + rank as f64), 0.0);
        Ok(())
    });
}

#[test]
fn nobody_passes_a_barrier_early() {
    on_each(&[3], |world, folder| {
        if world.rank() == 2 {
            std::thread::sleep(std::time::Duration::from_millis(50));
            std::fs::write(folder.join("late"), "")?;
        }
        world.barrier()?;
        assert!(folder.join("late").exists());
        Ok(())
    });
}

#[test]
fn shares_repeat_and_drop_no_sample() {
    on_each(&[2, 3], |world, _| {
        for count in [0, 1, 5, 6] {
            let own: Vec<i64> = world.share(count).map(|sample| sample as i64).collect();
            assert!((count / world.size()..=count.div_ceil(world.size())).contains(&own.len()));
            let all = world.all_gather(&Tensor::from_vec(own.clone(), [own.len()]))?;
            assert_eq!(all.to_vec::<i64>(), (0..count as i64).collect::<Vec<_>>());
        }
        Ok(())
    });
}

#[test]
fn bad_arguments_are_refused_by_name() {
    on_ranks(2, |world| {
        let (x, flag) = (Tensor::zeros([3]), Tensor::scalar(true));
        assert!(panic_of(|| drop(world.broadcast(&x, 2))).contains("no rank 2 among 2"));
        assert!(panic_of(|| drop(world.all_gather(&flag))).contains("all_gather: needs a tensor"));
        assert!(panic_of(|| drop(world.all_to_all(&x))).contains("[3] does not divide among 2"));
        assert!(panic_of(|| drop(world.all_reduce(&flag, ReduceOp::Sum))).contains("Sum of bool"));
        Ok(world.barrier()?)
    });
}
