use gradwright::prelude::*;
use gradwright::{Convolution, gradcheck};
use proptest::prelude::*;

use super::{assert_close, cases, dtypes, positions, random_param, scattered};

#[test]
fn conv1d_and_conv2d_gradients_hold() {
    let model = (random_param(&[2, 4, 7]), random_param(&[6, 2, 3]), random_param(&[6]));
    let options = Convolution::new().stride(2).padding(2).dilation(2).groups(2);
    gradcheck(&model, |(x, w, b)| forward!(x.conv1d(w, Some(b), options))).unwrap();

    let model = (random_param(&[2, 2, 5, 4]), random_param(&[3, 2, 2, 3]), random_param(&[3]));
    let options = Convolution::new().stride([2, 1]).padding([0, 1]).dilation([2, 1]);
    gradcheck(&model, |(x, w, b)| forward!(x.conv2d(w, Some(b), options))).unwrap();
}

#[test]
fn layer_gradients_hold() {
    let model = (random_param(&[2, 2, 6]), Conv1d::new(2, 3, 2).padding(1).no_bias());
    gradcheck(&model, |(x, conv)| forward!(conv.forward(x))).unwrap();
    let model = (random_param(&[1, 4, 4, 5]), Conv2d::new(4, 2, [2, 3]).stride(2).groups(2));
    gradcheck(&model, |(x, conv)| forward!(conv.forward(x))).unwrap();
}

#[test]
fn layers_have_pytorchs_shapes_and_bounds() {
    let conv = Conv2d::new(8, 64, [3, 2]).groups(4);
    assert_eq!(conv.weight.shape(), [64, 2, 3, 2]);
    let bound = 12f32.powf(-0.5);
    for param in [&conv.weight, conv.bias.as_ref().unwrap()] {
        let largest = param.to_vec::<f32>().into_iter().map(f32::abs).fold(0.0, f32::max);
        assert!(0.7 * bound < largest && largest <= bound);
    }
    assert!(Conv1d::new(2, 2, 1).no_bias().groups(2).bias.is_none());
}

#[derive(Clone, Copy, Debug)]
struct Case {
    batch: usize,
    groups: usize,
    /// For each group.
    inputs: usize,
    outputs: usize,
    image: [usize; 2],
    kernel: [usize; 2],
    stride: [usize; 2],
    padding: [usize; 2],
    dilation: [usize; 2],
}

impl Case {
    const SAME_3X3: Self = Self {
        batch: 2,
        groups: 1,
        inputs: 1,
        outputs: 1,
        image: [6, 7],
        kernel: [3, 3],
        stride: [1, 1],
        padding: [1, 1],
        dilation: [1, 1],
    };

    fn output_size(&self) -> Option<[usize; 2]> {
        let size = |axis: usize| {
            let span = (self.kernel[axis] - 1) * self.dilation[axis] + 1;
            let room = (self.image[axis] + 2 * self.padding[axis]).checked_sub(span)?;
            Some(room / self.stride[axis] + 1)
        };
        Some([size(0)?, size(1)?])
    }

    /// The result, and the gradients of the input, weight and bias.
    fn by_plain_loops(&self, [x, w, b, grad]: [Vec<f64>; 4]) -> [Vec<f64>; 4] {
        let Self { batch, groups, inputs, outputs, image: [height, width], kernel, .. } = *self;
        let [high, wide] = self.output_size().unwrap();
        let [mut y, mut dx, mut dw, mut db] = [&grad, &x, &w, &b].map(|v| vec![0.0; v.len()]);
        let taps = kernel[0] * kernel[1];
        for (at, [n, o, i, j]) in positions([batch, groups * outputs, high, wide]).enumerate() {
            y[at] = b[o];
            db[o] += grad[at];
            for tap in 0..taps {
                let row = i * self.stride[0] + tap / kernel[1] * self.dilation[0];
                let column = j * self.stride[1] + tap % kernel[1] * self.dilation[1];
                let (row, column) =
                    (row.wrapping_sub(self.padding[0]), column.wrapping_sub(self.padding[1]));
                if row >= height || column >= width {
                    continue;
                }
                for c in 0..inputs {
                    let channel = (n * groups + o / outputs) * inputs + c;
                    let pixel = (channel * height + row) * width + column;
                    let weight = (o * inputs + c) * taps + tap;
                    y[at] += x[pixel] * w[weight];
                    dx[pixel] += grad[at] * w[weight];
                    dw[weight] += grad[at] * x[pixel];
                }
            }
        }
        [y, dx, dw, db]
    }

    fn check(&self, dtype: DType, layouts: [u64; 4], thread_counts: &[usize]) {
        let Self { batch, groups, inputs, outputs, image, kernel, stride, padding, dilation } =
            *self;
        let [high, wide] = self.output_size().unwrap();
        let x = scattered(&[batch, groups * inputs, image[0], image[1]], dtype, layouts[0]);
        let w = scattered(&[groups * outputs, inputs, kernel[0], kernel[1]], dtype, layouts[1]);
        let b = scattered(&[groups * outputs], dtype, layouts[2]);
        let grad = scattered(&[batch, groups * outputs, high, wide], dtype, layouts[3]);
        let [y, expected @ ..] = self.by_plain_loops([&x, &w, &b, &grad].map(Tensor::to_vec));

        let options = Convolution::new().stride(stride).padding(padding);
        let options = options.dilation(dilation).groups(groups);
        for &threads in thread_counts {
            gradwright::set_threads(threads);
            assert_close("y", &x.conv2d(&w, Some(&b), options), &y);
            let model = (Param::new(x.clone()), Param::new(w.clone()), Param::new(b.clone()));
            let (mut grads, (x, w, b)) = (Grads::new(&model), &model);
            // The second pass adds to the first.
            for share in [0.25, 0.75] {
                let pass = forward!(x.conv2d(w, Some(b), options));
                pass.cotangents([&grad * share]).backward(&mut grads);
            }
            for (name, expected) in ["0", "1", "2"].into_iter().zip(&expected) {
                assert_close(name, grads.get(name).unwrap(), expected);
            }
        }
    }
}

fn convolutions() -> impl Strategy<Value = Case> {
    let channels = || prop_oneof![3 => 1..4usize, 1 => 4..20usize];
    let pair = |range: std::ops::Range<usize>| [range.clone(), range];
    let counts = (0..3usize, 1..4usize, channels(), channels());
    (counts, pair(1..9), pair(1..4), pair(1..4), pair(0..3), pair(1..3))
        .prop_map(|((batch, groups, inputs, outputs), image, kernel, stride, padding, dilation)| {
            Case { batch, groups, inputs, outputs, image, kernel, stride, padding, dilation }
        })
        .prop_filter("the window fits", |case| case.output_size().is_some())
}

proptest! {
    #![proptest_config(cases(100))]

    #[test]
    fn conv2d_matches_plain_loops(case in convolutions(), dtype in dtypes(), layouts: [u64; 4]) {
        case.check(dtype, layouts, &[1]);
    }

    #[test]
    fn depthwise_conv2d_matches_plain_loops(case in convolutions(), dtype in dtypes(), layouts: [u64; 4]) {
        Case { groups: 1 + case.inputs, inputs: 1, outputs: 1, ..case }.check(dtype, layouts, &[1]);
    }
}

proptest! {
    #![proptest_config(cases(60))]

    /// With one long image and few channels, the windows of the input's gradient overlap within a
    /// single product.
    #[test]
    fn long_convolutions_match_plain_loops(case in convolutions(), length in 30..260usize, upright: bool, outputs in 1..40usize, dtype in dtypes(), layouts: [u64; 4]) {
        let along = |size, one| if upright { [size, one] } else { [one, size] };
        let (image, kernel, padding) = (along(length, 1), along(case.kernel[0] + 1, 1), along(case.padding[0], 0));
        Case { batch: 1, outputs, image, kernel, padding, ..case }.check(dtype, layouts, &[1]);
    }

    #[test]
    fn wide_convolutions_match_plain_loops(batch in 1..3usize, inputs in 1..50usize, outputs in 1..50usize, image in [3..15usize, 3..15usize], padding in 0..3usize, dtype in dtypes(), layouts: [u64; 4]) {
        Case { batch, inputs, outputs, image, padding: [padding; 2], ..Case::SAME_3X3 }.check(dtype, layouts, &[2]);
    }
}

#[test]
fn overlapping_windows_add_up_in_the_input_gradient() {
    let row = Case { batch: 1, image: [1, 200], kernel: [1, 3], padding: [0, 0], ..Case::SAME_3X3 };
    for (inputs, outputs, stride) in [(1, 1, 2), (1, 8, 2), (2, 64, 1)] {
        Case { inputs, outputs, stride: [1, stride], ..row }.check(DType::F32, [0; 4], &[1]);
    }
}

#[test]
fn large_convolutions_match_plain_loops_on_any_number_of_threads() {
    let same = Case::SAME_3X3;
    let large = [
        Case { inputs: 128, outputs: 26, ..same },
        Case { inputs: 70, outputs: 70, batch: 3, image: [7, 8], stride: [2, 2], ..same },
        Case { inputs: 3, outputs: 20, image: [20, 20], kernel: [7, 7], ..same },
        Case { inputs: 20, outputs: 20, groups: 3, image: [9, 9], ..same },
        Case { groups: 70, batch: 3, image: [16, 15], ..same },
        Case { inputs: 32, outputs: 32, image: [8, 7], ..same },
        Case { inputs: 130, outputs: 80, kernel: [1, 1], padding: [0, 0], batch: 5, ..same },
    ];
    for (case, layout) in large.into_iter().zip(0..) {
        case.check(DType::F32, [1 + 3 * 12, 3 * 12, 0, layout], &[1, 2, 3]);
    }
}

#[test]
fn conv1d_is_conv2d_on_one_row() {
    let (x, w) = (scattered(&[2, 4, 11], DType::F64, 5), scattered(&[6, 2, 3], DType::F64, 8));
    let y = x.conv1d(&w, None, Convolution::new().stride(2).padding(3).dilation(2).groups(2));
    let options = Convolution::new().stride(2).padding([0, 3]).dilation(2).groups(2);
    let expected = x.reshape([2, 4, 1, 11]).conv2d(&w.reshape([6, 2, 1, 3]), None, options);
    assert_eq!(y.shape(), [2, 6, 7]);
    assert_close("y", &y, &expected.to_vec());
}

#[test]
fn per_sample_gradients_equal_batches_of_one() {
    let (conv, x) = (Conv2d::new(2, 3, 3).padding(1), Tensor::randn([3, 2, 4, 4]));
    let losses = |x: &Tensor| forward!(conv.forward(x).tanh().sum([1, 2, 3]));
    let mut per_sample = PerSample::new(&conv);
    losses(&x.as_samples()).backward(&mut per_sample);
    for sample in 0..3 {
        let mut grads = Grads::new(&conv);
        losses(&x.narrow(0, sample, 1)).cotangents([Tensor::ones([1])]).backward(&mut grads);
        for name in ["weight", "bias"] {
            let got = per_sample.get(name).unwrap().narrow(0, sample, 1);
            assert_close(name, &got, &grads.get(name).unwrap().to_vec());
        }
    }
}
