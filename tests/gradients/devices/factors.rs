//! Sinks that keep factors give the CPU's numbers on a device, at the cost that they promise. The
//! CUDA tests run this file too.

use gradwright::Counts;
use gradwright::prelude::*;

/// Each result may differ by `1e-5` of its largest element.
#[track_caller]
fn assert_close(got: &[Tensor], expected: &[Tensor]) {
    assert_eq!(got.len(), expected.len());
    for (number, (got, expected)) in got.iter().zip(expected).enumerate() {
        assert_eq!(got.shape(), expected.shape());
        let (got, expected) = (got.to_vec::<f64>(), expected.to_vec::<f64>());
        let largest = expected.iter().fold(0.0, |most, x| x.abs().max(most));
        assert!(largest > 0.0, "result {number} is all zeros");
        for (a, b) in got.into_iter().zip(expected) {
            assert!((a - b).abs() <= 1e-5 * largest, "result {number}: {a} is not {b}");
        }
    }
}

const WIDTH: usize = 96;
const LOSSES: usize = 8;

/// The Gramian and PCGrad's gradient for losses `Σ seed ⊙ xWᵀ`, and what they took.
fn aggregated(device: Device, x: &Tensor, seeds: &Tensor) -> ([Tensor; 2], Counts) {
    let weight = Param::new(x.new_ones([WIDTH, WIDTH]).to(device));
    let (x, seeds) = (x.to(device), seeds.to(device).unbind(0));
    let (mut jacobian, mut grads) = (Jacobian::new(&weight, LOSSES), Grads::new(&weight));
    let others = (0..LOSSES).map(|own| (0..LOSSES).filter(|&other| other != own).collect());
    let pass = forward!(let y = x.linear(&weight, None); vec![y; LOSSES]);
    let before = device.counts();
    pass.cotangents(seeds).backward(&mut jacobian);
    let gramian =
        jacobian.aggregate(&mut PcGrad::new().order(others.collect()), &mut grads).unwrap().gramian;
    let used = device.counts() - before;
    let dots = (0..LOSSES * LOSSES).map(|at| gramian.dot(at / LOSSES, at % LOSSES)).collect();
    ([Tensor::from_vec(dots, [LOSSES, LOSSES]), grads.of(&weight).unwrap().clone()], used)
}

pub fn check_jacobians(device: Device) {
    gradwright::seed(1);
    let (x, seeds) = (Tensor::randn([2, WIDTH]), Tensor::randn([LOSSES, 2, WIDTH]));
    let compared = |x: &Tensor, seeds: &Tensor| {
        let (got, used) = aggregated(device, x, seeds);
        let [x, seeds] = [x, seeds].map(|x| x.to_dtype(DType::F64));
        assert_close(&got, &aggregated(Device::Cpu, &x, &seeds).0);
        used
    };
    let used = compared(&x, &seeds);
    // Less than it would take only to write each loss's gradient.
    assert!(used.bytes < (4 * LOSSES * WIDTH * WIDTH) as u64 && used.waits == 1, "{used:?}");

    let (row, seed) = (x.narrow(0, 0, 1), seeds.narrow(1, 0, 1));
    let inexact = [
        // Rows that nearly cancel, of numbers whose products are exact.
        (cat(&[row.gt(0), row.gt(0)], 0).to_dtype(DType::F32), {
            let whole = (&seed * 100.0).round();
            cat(&[&whole + 4096.0, &whole * -2.0 - 4096.0], 1)
        }),
        // A row that no loss reads.
        (cat(&[&row, &(&row * f64::NAN)], 0), cat(&[&seed, &seed.zeros_like()], 1)),
        (&x * 1e25, &seeds * 1e-25),
    ];
    for (x, seeds) in inexact {
        assert_eq!(compared(&x, &seeds).waits, 2);
    }
}

#[derive(Module)]
struct Net {
    /// Longer than a sample's ids, and shorter.
    tables: [Embedding; 2],
    /// Also the head.
    tied: Embedding,
    columns: Param,
    signal: Conv1d,
    grouped: Conv2d,
    /// With few positions, so that it is not multiplied out.
    wide: Conv2d,
    twice: Linear,
}

#[graph]
impl Net {
    fn new() -> Self {
        Self {
            tables: [Embedding::new(40, 4).padding_idx(1), Embedding::new(5, 4).padding_idx(0)],
            tied: Embedding::new(5, 4),
            columns: Param::new(Tensor::randn([4, 9])),
            signal: Conv1d::new(4, 4, 2).padding(1).dilation(2),
            grouped: Conv2d::new(2, 8, [2, 3]).groups(2).stride([1, 2]).padding([0, 1]),
            wide: Conv2d::new(8, 16, [1, 2]).groups(2),
            twice: Linear::new(4, 4),
        }
    }

    /// For 6 ids of each sample.
    fn losses(&self, ids: &Tensor, first: &Tensor) -> Tensor {
        let count = ids.size(0);
        let x = self.tables[0].forward(ids) + self.tables[1].forward(ids) * self.tied.forward(ids);
        let x = self.twice.forward(&self.twice.forward(&x).tanh());
        let x = x + self.columns.index_select(1, first).transpose(0, 1).unsqueeze(1);
        let images = self.signal.forward(&x.transpose(1, 2)).reshape([count, 2, 3, 4]);
        let features = self.wide.forward(&self.grouped.forward(&images).tanh());
        features.sin().sum([1, 2, 3]) + x.linear(&self.tied.weight, None).sin().sum([1, 2])
    }
}

/// What all three sinks give, and the launches that they took.
fn per_sample(device: Device, count: usize) -> (Vec<Tensor>, u64) {
    gradwright::seed(2);
    let (mut net, ids) = (Net::new(), Tensor::randint(5, [count, 6]));
    net.set_device(device);
    let (first, ids) = (ids.select(1, 0).as_samples(), ids.to(device).as_samples());
    let (mut each, mut norms, mut grads) =
        (PerSample::new(&net), SampleNorms::new(&net), Grads::new(&net));
    let (pass, before) = (forward!(net.losses(&ids, &first)), device.counts());
    pass.clone().backward(&mut each);
    pass.clone().backward(&mut norms);
    pass.backward(&mut grads.clipped(0.5));
    let launches = (device.counts() - before).launches;
    let mut results = vec![each.norms(), norms.norms()];
    for (name, param) in net.named_params() {
        // Alone, so that a small parameter's share of the norm cannot hide.
        let mut own = SampleNorms::new(param);
        forward!(net.losses(&ids, &first)).only(param).backward(&mut own);
        results.extend([
            each.get(&name).unwrap().clone(),
            grads.of(param).unwrap().clone(),
            own.norms(),
        ]);
    }
    (results, launches)
}

pub fn check_samples(device: Device) {
    let [few, many] = [3, 8].map(|count| {
        let [(got, launches), (expected, _)] =
            [device, Device::Cpu].map(|on| per_sample(on, count));
        assert_close(&got, &expected);
        launches
    });
    // Sorting more ids may take another round.
    assert!(many < few + 5, "{few} launches became {many}");
}
