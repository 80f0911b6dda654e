//! The fast kernels against plain `f64` loops, over random shapes, layouts and thread counts.

use gradwright::prelude::*;
use proptest::prelude::*;

use super::{LAYOUTS, assert_close, laid_out};

/// A random input.
#[derive(Clone, Debug)]
struct Case {
    shape: Vec<usize>,
    layout: usize,
    dtype: DType,
    threads: usize,
    seed: u64,
}

fn cases() -> impl Strategy<Value = Case> {
    let size = prop_oneof![3 => 1..6usize, 1 => 14..70usize];
    let shape = prop::collection::vec(size, 2..5);
    let shape = shape.prop_filter("quick", |shape| shape.iter().product::<usize>() < 5000);
    let dtype = prop_oneof![Just(DType::F32), Just(DType::F64)];
    (shape, 0..LAYOUTS, dtype, any::<u64>()).prop_map(|(shape, layout, dtype, seed)| Case {
        shape,
        layout,
        dtype,
        threads: 1,
        seed,
    })
}

impl Case {
    fn input(&self, mean: f64) -> Tensor {
        gradwright::seed(self.seed);
        gradwright::set_threads(self.threads);
        laid_out(&(self.draw(&self.shape) + mean), self.layout)
    }

    fn draw(&self, shape: &[usize]) -> Tensor {
        Tensor::randn(shape).to_dtype(self.dtype)
    }

    #[track_caller]
    fn expect(&self, got: &Tensor, expected: &[f64]) {
        assert_close(got, expected, if self.dtype == DType::F32 { 1e-4 } else { 1e-10 });
    }

    /// The position on `axis` of row-major element `at`.
    fn position(&self, at: usize, axis: usize) -> usize {
        at / self.shape[axis + 1..].iter().product::<usize>() % self.shape[axis]
    }

    /// The row-major elements, sorted into numbered sets.
    fn sets_by(&self, set_of: impl Fn(usize) -> usize) -> Vec<Vec<usize>> {
        let mut sets: Vec<Vec<usize>> = Vec::new();
        for at in 0..self.shape.iter().product() {
            let set = set_of(at);
            sets.resize(sets.len().max(set + 1), Vec::new());
            sets[set].push(at);
        }
        sets
    }

    /// The sets that a reduction over `axes` combines.
    fn sets(&self, axes: &[usize]) -> Vec<Vec<usize>> {
        let others: Vec<usize> =
            (0..self.shape.len()).filter(|axis| !axes.contains(axis)).collect();
        self.sets_by(|at| {
            others.iter().fold(0, |set, &i| set * self.shape[i] + self.position(at, i))
        })
    }
}

fn total(set: &[usize], term: impl Fn(usize) -> f64) -> f64 {
    set.iter().map(|&at| term(at)).sum()
}

fn mean(set: &[usize], term: impl Fn(usize) -> f64) -> f64 {
    total(set, term) / set.len() as f64
}

fn reductions(case: &Case, chosen: usize) {
    let axes: Vec<usize> = (0..case.shape.len()).filter(|axis| chosen >> axis & 1 == 1).collect();
    let (input, sets) = (case.input(0.0), case.sets(&axes));
    let x = input.to_vec::<f64>();
    let each =
        |reduce: &dyn Fn(&[usize]) -> f64| sets.iter().map(|set| reduce(set)).collect::<Vec<_>>();
    case.expect(&input.sum(&axes), &each(&|set| total(set, |i| x[i])));
    case.expect(&input.logsumexp(&axes), &each(&|set| total(set, |i| x[i].exp()).ln()));
    let variance = |set: &[usize]| mean(set, |i| x[i] * x[i]) - mean(set, |i| x[i]).powi(2);
    case.expect(&input.var(&axes, 0), &each(&variance));
    let best = |set: &[usize]| {
        (0..set.len()).rev().max_by(|&a, &b| x[set[a]].total_cmp(&x[set[b]])).unwrap()
    };
    assert_close(&input.argmax(&axes), &each(&|set| best(set) as f64), 0.0);
    assert_close(&input.amax(&axes), &each(&|set| x[set[best(set)]]), 0.0);
}

fn softmax_and_cross_entropy(case: &Case) {
    let (input, sets) = (Param::new(case.input(3.0)), case.sets(&[1]));
    let cotangent = case.draw(&case.shape);
    let labels = Tensor::randint(case.shape[1], input.select(1, 0).shape());
    let (x, g) = (input.to_vec::<f64>(), cotangent.to_vec::<f64>());
    let [mut p, mut d_softmax, mut d_log, mut d_loss] = [(); 4].map(|()| x.clone());
    let mut loss = 0.0;
    for (set, label) in sets.iter().zip(labels.to_vec::<i64>()) {
        let (sum, label) = (total(set, |i| x[i].exp()), set[label as usize]);
        set.iter().for_each(|&i| p[i] = x[i].exp() / sum);
        let (weighted, plain) = (total(set, |i| g[i] * p[i]), total(set, |i| g[i]));
        for &i in set {
            (d_softmax[i], d_log[i]) = (p[i] * (g[i] - weighted), g[i] - p[i] * plain);
            d_loss[i] = p[i] - 0.8 * f64::from(i == label) - 0.2 / set.len() as f64;
        }
        loss -= 0.8 * p[label].ln() + 0.2 * mean(set, |i| p[i].ln());
    }
    let summed = CrossEntropy::new().label_smoothing(0.2).reduction(Reduction::Sum);
    case.expect(&input.softmax(1), &p);
    case.expect(&input.log_softmax(1), &p.iter().map(|p| p.ln()).collect::<Vec<_>>());
    case.expect(&summed.loss(&input, &labels), &[loss]);
    let pass = forward!([
        (input.softmax(1) * &cotangent).sum(..),
        (input.log_softmax(1) * &cotangent).sum(..),
        summed.loss(&input, &labels)
    ]);
    for (k, expected) in [d_softmax, d_log, d_loss].iter().enumerate() {
        let mut grads = Grads::new(&input);
        pass.clone().select(k).backward(&mut grads);
        case.expect(grads.get("").unwrap(), expected);
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Norm {
    Layer,
    Rms,
    Batch,
    Group,
}

const NORMS: [Norm; 4] = [Norm::Layer, Norm::Rms, Norm::Batch, Norm::Group];

/// The input has mean 1000, at which `E[x²] - E[x]²` would fail in `f32`.
fn norm(case: &Case, kind: Norm) {
    const EPS: f64 = 0.01;
    let (last, channels) = (case.shape.len() - 1, case.shape[1]);
    let groups = (1..=3).rfind(|groups| channels % groups == 0).unwrap();
    let (axis, sets) = match kind {
        Norm::Layer | Norm::Rms => (last, case.sets(&[last])),
        Norm::Batch => (1, case.sets_by(|at| case.position(at, 1))),
        Norm::Group => {
            let group_size = case.shape[1..].iter().product::<usize>() / groups;
            (1, case.sets_by(|at| at / group_size))
        }
    };
    if kind == Norm::Batch && sets[0].len() == 1 {
        return;
    }
    let size = [case.shape[axis]];
    let inputs = [case.input(1000.0), case.draw(&size), case.draw(&size)].map(Param::new);
    let cotangent = laid_out(&case.draw(&case.shape), case.seed as usize % LAYOUTS);

    let ([x, w, b], g) = (inputs.each_ref().map(|x| x.to_vec::<f64>()), cotangent.to_vec::<f64>());
    let [mut y, mut d_x] = [x.clone(), x.clone()];
    let [mut d_w, mut d_b] = [vec![0.0; w.len()], vec![0.0; w.len()]];
    let slots: Vec<usize> = (0..x.len()).map(|at| case.position(at, axis)).collect();
    for set in &sets {
        let centered = f64::from(kind != Norm::Rms);
        let center = centered * mean(set, |i| x[i]);
        let scale = (mean(set, |i| (x[i] - center).powi(2)) + EPS).powf(-0.5);
        let (z, h) = (|i: usize| (x[i] - center) * scale, |i: usize| g[i] * w[slots[i]]);
        let (level, slope) = (centered * mean(set, h), mean(set, |i| h(i) * z(i)));
        for &i in set {
            y[i] = z(i) * w[slots[i]] + b[slots[i]];
            d_x[i] = (h(i) - level - z(i) * slope) * scale;
            d_w[slots[i]] += g[i] * z(i);
            d_b[slots[i]] += g[i];
        }
    }

    let [x, w, b] = &inputs;
    let pass = forward!(match kind {
        Norm::Layer => x.layer_norm(size, Some(w), Some(b), EPS),
        Norm::Rms => x.rms_norm(size, Some(w), EPS) + b,
        Norm::Batch => x.batch_norm(Some(w), Some(b), EPS).0,
        Norm::Group => x.group_norm(groups, Some(w), Some(b), EPS),
    });
    case.expect(&pass.losses()[0], &y);
    let mut grads = Grads::new(&inputs);
    pass.cotangents(vec![cotangent]).backward(&mut grads);
    for (name, expected) in [("0", d_x), ("1", d_w), ("2", d_b)] {
        case.expect(grads.get(name).unwrap(), &expected);
    }
}

fn indexing(case: &Case, axis: usize) {
    let (input, size) = (case.input(0.0), case.shape[axis]);
    let (index, picks) = (Tensor::randint(size, [size]), Tensor::randint(size, &case.shape));
    let (x, slices, elements) =
        (input.to_vec::<f64>(), index.to_vec::<i64>(), picks.to_vec::<i64>());
    let [mut selected, mut gathered, mut added, mut sorted] = [(); 4].map(|()| x.clone());
    for set in case.sets(&[axis]) {
        let mut values: Vec<f64> = set.iter().map(|&i| x[i]).collect();
        values.sort_by(f64::total_cmp);
        for (k, &i) in set.iter().enumerate() {
            selected[i] = x[set[slices[k] as usize]];
            gathered[i] = x[set[elements[i] as usize]];
            added[set[slices[k] as usize]] += x[i];
            sorted[i] = values[k];
        }
    }
    assert_close(&input.index_select(axis, &index), &selected, 0.0);
    assert_close(&input.gather(axis, &laid_out(&picks, 1)), &gathered, 0.0);
    case.expect(&input.index_add(axis, &index, &input), &added);
    let (k, sorted) = (size.div_ceil(2), Tensor::from_vec(sorted, &case.shape));
    let (values, positions) = input.bottomk(k, axis);
    assert_close(&values, &sorted.narrow(axis, 0, k).to_vec(), 0.0);
    assert_close(&input.gather(axis, &positions), &values.to_vec(), 0.0);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, failure_persistence: None, ..Default::default() })]

    #[test]
    fn reductions_match_loops(case in cases(), chosen in 0..16usize) {
        reductions(&case, chosen);
    }

    #[test]
    fn softmax_and_cross_entropy_match_loops(case in cases()) {
        softmax_and_cross_entropy(&case);
    }

    #[test]
    fn norms_match_loops(case in cases()) {
        NORMS.into_iter().for_each(|kind| norm(&case, kind));
    }

    #[test]
    fn indexing_matches_loops(case in cases(), axis in 0..4usize) {
        indexing(&case, axis % case.shape.len());
    }

    #[test]
    fn reshaping_and_joining_keep_the_order(case in cases(), cuts in prop::collection::vec(1..7usize, 0..4)) {
        let x = case.input(0.0);
        let mut shape = vec![x.numel()];
        for cut in cuts {
            if shape[0] % cut == 0 {
                shape[0] /= cut;
                shape.insert(1, cut);
            }
        }
        assert_close(&x.reshape(&shape), &x.to_vec(), 0.0);
        let repeated = x.narrow(0, 0, 1).expand(&case.shape);
        assert_close(&repeated.reshape(&shape), &repeated.to_vec(), 0.0);
        let axis = case.seed as usize % x.rank();
        assert_close(&cat(&x.split(2, axis), axis), &x.to_vec(), 0.0);
    }
}

/// Large enough for three tasks, whose borders fall inside samples.
#[test]
fn threaded_kernels_match_loops() {
    for layout in [0, 2] {
        let case =
            Case { shape: vec![2, 6, 127, 131], layout, dtype: DType::F32, threads: 3, seed: 1 };
        reductions(&case, 0b1101);
        softmax_and_cross_entropy(&case);
        NORMS.into_iter().for_each(|kind| norm(&case, kind));
        indexing(&case, 1);
    }
}
