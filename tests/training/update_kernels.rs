//! The fused updates against plain loops, over random shapes, strides and thread counts.

use gradwright::prelude::*;
use proptest::prelude::*;

use crate::assert_close;

const LR: f64 = 0.1;
const DECAY: f64 = 0.05;

/// Random values whose axes lie in memory in one of five ways.
fn strided([a, b, c]: [usize; 3], layout: u8, dtype: DType) -> Tensor {
    let drawn = |shape: [usize; 3]| Tensor::randn(shape).to_dtype(dtype);
    match layout {
        0 => drawn([a, b, c]),
        1 => drawn([c, b, a]).permute([2, 1, 0]),
        2 => drawn([a, c, b]).transpose(1, 2),
        3 => drawn([a, b + 2, c]).narrow(1, 1, b),
        _ => drawn([a, 1, c]).expand([a, b, c]),
    }
}

fn fused(rule: u8) -> Box<dyn Optimizer> {
    match rule {
        0 => Box::new(Sgd::new(LR).weight_decay(DECAY)),
        1 => Box::new(Sgd::new(LR).weight_decay(DECAY).momentum(0.9).nesterov(true)),
        2 => Box::new(AdamW::new(LR).weight_decay(DECAY).eps(0.01)),
        3 => Box::new(Adam::new(LR).weight_decay(DECAY).eps(0.01).amsgrad(true)),
        4 => Box::new(RmsProp::new(LR).weight_decay(DECAY).eps(0.1).momentum(0.9).centered(true)),
        _ => Box::new(Lamb::new(LR).weight_decay(DECAY).eps(0.01)),
    }
}

/// Step `t` of the same rule, one element at a time.
fn plain(rule: u8, t: i32, params: &mut [f64], grads: &[f64], state: &mut [[f64; 3]]) {
    let norm = |values: &[f64]| values.iter().map(|x| x * x).sum::<f64>().sqrt();
    let excess = norm(grads).max(1.0);
    let adam = |[m, v, peak]: &mut [f64; 3], g: f64| {
        (*m, *v) = (0.9 * *m + 0.1 * g, 0.999 * *v + 0.001 * g * g);
        *peak = if rule == 3 { peak.max(*v) } else { *v };
        *m / (1.0 - 0.9f64.powi(t)) / ((*peak / (1.0 - 0.999f64.powi(t))).sqrt() + 0.01)
    };
    let directions = params.iter().zip(grads).zip(state).map(|((p, &g), s)| {
        let decayed = g + DECAY * p;
        match rule {
            0 => decayed,
            1 => {
                s[0] = 0.9 * s[0] + decayed;
                decayed + 0.9 * s[0]
            }
            2 => adam(s, g) + DECAY * p,
            3 => adam(s, decayed),
            4 => {
                (s[0], s[1]) = (0.99 * s[0] + 0.01 * decayed.powi(2), 0.99 * s[1] + 0.01 * decayed);
                s[2] = 0.9 * s[2] + decayed / ((s[0] - s[1] * s[1]).sqrt() + 0.1);
                s[2]
            }
            _ => adam(s, g / excess) + DECAY * p,
        }
    });
    let directions: Vec<f64> = directions.collect();
    let trust = if rule == 5 { norm(params) / norm(&directions) } else { 1.0 };
    params.iter_mut().zip(directions).for_each(|(p, direction)| *p -= LR * trust * direction);
}

/// Checks one step for each layout after the first, which is the parameter's.
fn check(rule: u8, shape: [usize; 3], layouts: &[u8], dtype: DType) -> Vec<f64> {
    gradwright::seed(1);
    let start = strided(shape, layouts[0], dtype);
    let (mut param, mut optimizer) = (Param::new(start.clone()), fused(rule));
    let mut grads = Grads::new(&param);
    let (before, mut state) = (start.to_vec::<f64>(), vec![[0.0; 3]; start.numel()]);
    let mut expected = before.clone();
    for (t, &layout) in (1..).zip(&layouts[1..]) {
        let grad = strided(shape, layout, dtype);
        let given = grad.to_vec::<f64>();
        plain(rule, t, &mut expected, &given, &mut state);
        grads.set("", grad.clone());
        optimizer.step(&mut param, &mut grads);
        assert!(grad.to_vec::<f64>() == given, "the step wrote to a shared gradient");
    }
    assert!(start.to_vec::<f64>() == before, "the step wrote to a shared parameter");
    assert_close(&param.to_vec(), &expected, if dtype == DType::F32 { 2e-5 } else { 1e-12 });
    param.to_vec()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 150, failure_persistence: None, ..Default::default() })]

    #[test]
    fn updates_match_plain_loops(
        rule in 0..6u8,
        shape in [0..4usize, 1..7usize, 1..20usize],
        layouts in [0..5u8, 0..5u8, 0..5u8, 0..5u8],
        dtype in prop_oneof![Just(DType::F32), Just(DType::F64)],
    ) {
        check(rule, shape, &layouts, dtype);
    }
}

#[test]
fn the_number_of_threads_changes_no_bit() {
    for rule in [2, 5] {
        let [one, three] = [1, 3].map(|threads| {
            gradwright::set_threads(threads);
            check(rule, [7, 101, 199], &[2, 0], DType::F32)
        });
        assert!(one == three);
    }
}
