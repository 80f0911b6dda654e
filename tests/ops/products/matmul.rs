use gradwright::gradcheck;
use gradwright::prelude::*;
use proptest::prelude::*;

use super::{assert_close, cases, dtypes, positions, random_param, scattered};

#[test]
fn matmul_gradients_hold_for_every_pair_of_ranks() {
    let pairs: [(&[usize], &[usize], &[usize]); 11] = [
        (&[3], &[3], &[]),
        (&[3], &[3, 2], &[2]),
        (&[2, 3], &[3], &[2]),
        (&[2, 3], &[3, 4], &[2, 4]),
        (&[2, 2, 3], &[3, 4], &[2, 2, 4]),
        (&[2, 4, 3], &[3], &[2, 4]),
        (&[3], &[2, 3, 4], &[2, 4]),
        (&[4, 3], &[2, 3, 1], &[2, 4, 1]),
        (&[2, 1, 2, 3], &[3, 3, 2], &[2, 3, 2, 2]),
        (&[2, 0], &[0, 3], &[2, 3]),
        (&[0, 2, 3], &[1, 3, 2], &[0, 2, 2]),
    ];
    for (a, b, result) in pairs {
        let sides = (random_param(a), random_param(b));
        assert_eq!(sides.0.matmul(&sides.1).shape(), result);
        gradcheck(&sides, |(a, b)| forward!(a.matmul(b))).unwrap();
    }
}

#[test]
fn linear_gradients_hold_for_every_rank() {
    for x in [&[3][..], &[4, 3], &[2, 2, 3], &[2, 1, 2, 2, 3], &[0, 3]] {
        let model = (random_param(x), random_param(&[2, 3]), random_param(&[2]));
        gradcheck(&model, |(x, w, b)| forward!(x.linear(w, Some(b)))).unwrap();
        gradcheck(&model, |(x, w, _)| forward!(x.linear(w, None))).unwrap();
    }
}

#[test]
fn a_sum_over_nothing_leaves_the_bias() {
    let bias = Tensor::from_vec(vec![1.0f32, 2.0], [2]);
    let y = Tensor::zeros([2, 0]).linear(&Tensor::zeros([2, 0]), Some(&bias));
    assert_eq!(y.to_vec::<f32>(), [1.0, 2.0, 1.0, 2.0]);
}

/// With an inner size of 1, a sum over the samples could pass for a broadcast.
#[test]
fn per_sample_gradients_equal_batches_of_one() {
    for (w, inner) in [(&[3, 2][..], 3), (&[2, 3, 2], 3), (&[2, 1, 2], 1), (&[3], 3)] {
        let (w, x) = (random_param(w), Tensor::randn([4, inner]));
        let outputs = x.matmul(&w).numel() / 4;
        let last = if w.rank() == 3 { 1 } else { 0 };
        let losses = |x: &Tensor| {
            let shape = [x.size(0), outputs];
            forward!(x.matmul(&w).transpose(0, last).reshape(shape).sum(1))
        };
        let mut per_sample = PerSample::new(&w);
        losses(&x.as_samples()).backward(&mut per_sample);
        let name = &w.named_params()[0].0;
        for sample in 0..4 {
            let mut grads = Grads::new(&w);
            losses(&x.narrow(0, sample, 1)).cotangents([Tensor::ones([1])]).backward(&mut grads);
            let got = per_sample.get(name).unwrap().narrow(0, sample, 1);
            assert_close("sample", &got, &grads.get(name).unwrap().to_vec());
        }
    }
}

proptest! {
    #![proptest_config(cases(60))]

    #[test]
    fn batched_products_match_plain_loops(
        (batch, m, k, n) in (1..4usize, 1..50usize, 0..40usize, 1..70usize),
        shared in 0..3,
        dtype in dtypes(),
        layouts: [u64; 2],
    ) {
        let batches = [0, 1].map(|side| if side == shared { 1 } else { batch });
        let a = scattered(&[batches[0], m, k], dtype, layouts[0]);
        let b = scattered(&[batches[1], k, n], dtype, layouts[1]);
        let (left, right) = (a.to_vec::<f64>(), b.to_vec::<f64>());
        let expected: Vec<f64> = positions([batch, m, n]).map(|[at, i, j]| {
            let (row, column) = ((at % batches[0] * m + i) * k, at % batches[1] * k * n + j);
            (0..k).map(|l| left[row + l] * right[column + l * n]).sum()
        }).collect();
        assert_close("product", &a.matmul(&b), &expected);
    }

    #[test]
    fn linear_matches_plain_loops(
        (batch, m, k, n) in (1..4usize, 1..20usize, 0..40usize, 1..70usize),
        dtype in dtypes(),
        layouts: [u64; 3],
    ) {
        let x = scattered(&[batch, m, k], dtype, layouts[0]);
        let (w, b) = (scattered(&[n, k], dtype, layouts[1]), scattered(&[n], dtype, layouts[2]));
        let [rows, weights, bias] = [&x, &w, &b].map(Tensor::to_vec::<f64>);
        let expected: Vec<f64> = positions([batch * m, n]).map(|[i, j]| {
            bias[j] + (0..k).map(|l| rows[i * k + l] * weights[j * k + l]).sum::<f64>()
        }).collect();
        assert_close("linear", &x.linear(&w, Some(&b)), &expected);
    }
}

#[test]
fn threads_share_batched_products() {
    for batch in [1, 2, 7] {
        let [a, b] = [1, 2].map(|layout| scattered(&[batch, 150, 150], DType::F64, layout));
        gradwright::set_threads(1);
        let alone = a.matmul(&b).to_vec();
        gradwright::set_threads(3);
        assert_close("product", &a.matmul(&b), &alone);
    }
}
