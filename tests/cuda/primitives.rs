//! The primitives, from which every other op is made.

use gradwright::prelude::*;

use crate::harness::Layout::{self, *};
use crate::harness::{CARD, INFINITY, NAN, below, card_alone, values, with_slices};

/// Empty, misaligned, strided, and large enough for several blocks.
const CASES: [([usize; 3], Layout, DType); 6] = [
    ([0, 5, 8], Dense, DType::F32),
    ([3, 5, 8], Misaligned, DType::F32),
    ([3, 5, 8], Gapped(3), DType::F64),
    ([3, 5, 8], ChannelsLast, DType::BF16),
    ([3, 70, 44], Dense, DType::F32),
    ([3, 70, 44], Interleaved, DType::F32),
];

/// Calls `check` with values that have many ties.
fn each_case(check: impl Fn(Layout, &Tensor)) {
    for (shape, layout, dtype) in CASES {
        check(layout, &((values(0, &shape) * 20.0).round() / 16.0).to_dtype(dtype));
    }
}

#[test]
fn map() {
    each_case(|layout, x| {
        layout.same("map", [x, &values(1, &[x.size(2)]).to_dtype(x.dtype())], |[x, row]| {
            vec![
                x * row,
                x.exp(),
                x.lt(row).choose(x, 0.5),
                x.to_dtype(DType::I64),
                cat(&[x, x], 1),
            ]
        });
    });
}

#[test]
fn reduce() {
    each_case(|layout, x| {
        layout.same("reduce", [x], |[x]| {
            vec![x.sum(..), x.sum(1), x.mean(2), x.amax(2), x.argmax(1)]
        });
    });
    let long = with_slices(&values(0, &[20_001, 2]).abs(), 0, &[15_000], 2.0);
    Dense.same("in parts", [&long], |[x]| vec![x.sum(..), x.sum(0), x.amax(0), x.argmax(0)]);
    let spoiled = with_slices(&values(0, &[3, 70]), 1, &[40, 50], NAN);
    Dense.same("NaN is the largest", [&spoiled], |[x]| vec![x.amax(1), x.argmax(1)]);
}

#[test]
fn scan() {
    each_case(|layout, x| {
        layout.same("scan", [x], |[x]| vec![x.cumsum(1), x.cumsum(2), x.gt(0).cumsum(1)])
    });
}

#[test]
fn sort() {
    each_case(|layout, x| {
        layout.same("sort", [&with_slices(x, 1, &[3], NAN)], |[x]| {
            [x.topk(x.size(1), 1), x.bottomk(3, 2)]
                .into_iter()
                .flat_map(<[Tensor; 2]>::from)
                .collect()
        });
    });
}

#[test]
fn gather_and_scatter() {
    each_case(|layout, x| {
        let (each, slices) =
            (below(x.size(1), &[x.size(0), 9, x.size(2)]), below(x.size(2), &[70]));
        layout.agree("gather", [x], |[x]| {
            let [each, slices] = [&each, &slices].map(|index| layout.place(index, x.device()));
            forward!([x.gather(1, &each), x.index_select(2, &slices)])
        });
    });
    let (table, index) = (values(0, &[11, 12]), below(11, &[5, 30]));
    Misaligned.agree("embedding", [&table], |[table]| forward!(table.embedding(&index, Some(3))));
}

#[test]
fn nonzero() {
    each_case(|layout, x| layout.same("nonzero", [x], |[x]| vec![x.nonzero(), x.gt(9).nonzero()]));
}

#[test]
fn random_draws_are_those_of_the_simulated_device() {
    let _alone = card_alone();
    for count in [0, 1, 7, 5001] {
        let [expected, got] = [Device::Simulated(0), CARD].map(|device| {
            gradwright::seed(3);
            with_device(device, || {
                [Tensor::rand([count]), Tensor::rand([3, count])].map(|x| x.to_vec::<f32>())
            })
        });
        assert_eq!(got, expected);
    }
}

#[test]
fn products() {
    each_case(|layout, x| {
        let [w, b, y] = [&[6, x.size(2)][..], &[6], &[x.size(0), x.size(2), 3]]
            .map(|shape| values(1, shape).to_dtype(x.dtype()));
        layout.agree("linear", [x, &w, &b], |[x, w, b]| forward!(x.linear(w, Some(b))));
        layout.agree("matmul", [x, &y], |[x, y]| forward!(x.matmul(y)));
    });
    let (one, many) = (values(0, &[2, 3]), values(1, &[66_000, 3, 1]));
    Dense.same("one matrix and many", [&one, &many], |[one, many]| {
        let first = many.narrow(0, 0, 1);
        vec![one.matmul(many), one.matmul(&first), one.matmul(&first.expand([4, 3, 1]))]
    });
    Dense.agree("no terms", [&values(0, &[3, 0]), &values(0, &[0, 2])], |[x, y]| {
        forward!(x.matmul(y))
    });
}

#[test]
fn a_gradient_of_zero_is_spared_in_products() {
    let (x, w) = (values(0, &[40, 8]), values(1, &[9, 8]));
    let (rows, weights) = (with_slices(&x, 0, &[2], NAN), with_slices(&w, 0, &[3], INFINITY));
    for layout in [Dense, Gapped(3)] {
        let spared = |seed| with_slices(&with_slices(&seed, 0, &[2], 0.0), 1, &[3], 0.0);
        layout
            .agree_under("linear", [&rows, &weights], spared, |[x, w]| forward!(x.linear(w, None)));
    }
}
