use std::ops::Range;

use gradwright::prelude::*;
use gradwright::{Pass, Pooling, gradcheck};
use proptest::prelude::*;

use super::{assert_close, cases, dtypes, positions, random_param, scattered};

#[test]
fn pooling_gradients_hold() {
    let (x, window) = (random_param(&[2, 2, 5, 4]), Pooling::new([3, 2]).stride([2, 1]).padding(1));
    gradcheck(&x, |x| forward!(x.max_pool2d(window))).unwrap();
    gradcheck(&x, |x| forward!(x.avg_pool2d(window))).unwrap();
    gradcheck(&x, |x| forward!(x.adaptive_avg_pool2d([3, 5]))).unwrap();
}

#[test]
fn layer_gradients_hold() {
    let x = random_param(&[1, 2, 5, 5]);
    let (max, adaptive) = (MaxPool2d::new(3).stride(2).padding(1), AdaptiveAvgPool2d::new(2));
    let average = AvgPool2d::new(2).padding(1).count_include_pad(false);
    gradcheck(&x, |x| forward!(max.forward(x))).unwrap();
    gradcheck(&x, |x| forward!(average.forward(x))).unwrap();
    gradcheck(&x, |x| forward!(adaptive.forward(x))).unwrap();
}

fn gradient(x: &Param, pass: Pass, grad: &Tensor) -> Tensor {
    let mut grads = Grads::new(x);
    pass.cotangents([grad.clone()]).backward(&mut grads);
    grads.get(&x.named_params()[0].0).unwrap().clone()
}

#[test]
fn the_first_maximum_takes_the_gradient_and_nan_wins() {
    let low = f32::NEG_INFINITY;
    let values = vec![1.0, 2.0, 2.0, 2.0, low, low, low, low, 9.0, 0.0, f32::NAN, 1.0];
    let x = Param::new(Tensor::from_vec(values, [1, 3, 2, 2]));
    let y = x.max_pool2d(Pooling::new(2)).to_vec::<f32>();
    assert!(y[..2] == [2.0, low] && y[2].is_nan());
    let grad = gradient(&x, forward!(x.max_pool2d(Pooling::new(2))), &Tensor::ones([1, 3, 1, 1]));
    assert_eq!(grad.to_vec::<f32>(), [0., 1., 0., 0., 1., 0., 0., 0., 0., 0., 1., 0.]);
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Max,
    Average { count_padding: bool },
    Adaptive,
}

/// For each axis, the window's size (or the adaptive output's), stride and padding.
type Windows = [(usize, usize, usize); 2];

fn check(kind: Kind, shape: [usize; 4], windows: Windows, dtype: DType, layouts: [u64; 2]) {
    let [batch, channels, height, width] = shape;
    let [rows, columns] = [0, 1].map(|axis| -> Vec<Range<usize>> {
        let ((size, stride, padding), length) = (windows[axis], shape[2 + axis]);
        if let Kind::Adaptive = kind {
            return (0..size)
                .map(|i| i * length / size..((i + 1) * length).div_ceil(size))
                .collect();
        }
        let starts = (0..=length + 2 * padding - size).step_by(stride);
        starts.map(|at| at.saturating_sub(padding)..length.min(at + size - padding)).collect()
    });
    let x = Param::new(scattered(&shape, dtype, layouts[0]));
    let grad = scattered(&[batch, channels, rows.len(), columns.len()], dtype, layouts[1]);
    let (values, grads) = (x.to_vec::<f64>(), grad.to_vec::<f64>());
    let (mut y, mut dx) = (vec![0.0; grads.len()], vec![0.0; values.len()]);
    for (at, [plane, i, j]) in positions([batch * channels, rows.len(), columns.len()]).enumerate()
    {
        let line = |row| columns[j].clone().map(move |x| (plane * height + row) * width + x);
        let mut pixels: Vec<usize> = rows[i].clone().flat_map(line).collect();
        if let Kind::Max = kind {
            let first_best = |a: usize, b: usize| if values[b] > values[a] { b } else { a };
            pixels = pixels.into_iter().reduce(first_best).into_iter().collect();
        }
        let divisor = match kind {
            Kind::Average { count_padding: true } => windows[0].0 * windows[1].0,
            _ => pixels.len(),
        };
        for pixel in pixels {
            y[at] += values[pixel] / divisor as f64;
            dx[pixel] += grads[at] / divisor as f64;
        }
    }
    let size = windows.map(|w| w.0);
    let window = Pooling::new(size).stride(windows.map(|w| w.1)).padding(windows.map(|w| w.2));
    let pass = match kind {
        Kind::Max => forward!(x.max_pool2d(window)),
        Kind::Average { count_padding } => {
            forward!(x.avg_pool2d(window.count_include_pad(count_padding)))
        }
        Kind::Adaptive => forward!(x.adaptive_avg_pool2d(size)),
    };
    assert_close("y", &pass.losses()[0], &y);
    assert_close("dx", &gradient(&x, pass, &grad), &dx);
}

fn windows() -> impl Strategy<Value = (usize, usize, usize)> {
    (1..5usize, 1..5usize, 0..3usize)
        .prop_map(|(size, stride, pad)| (size, stride, pad.min(size / 2)))
}

proptest! {
    #![proptest_config(cases(100))]

    #[test]
    fn pools_match_plain_loops(
        kind in prop_oneof![
            Just(Kind::Max),
            any::<bool>().prop_map(|count_padding| Kind::Average { count_padding }),
            Just(Kind::Adaptive),
        ],
        shape in [0..3usize, 1..40usize, 4..8usize, 4..8usize],
        windows in [windows(), windows()],
        dtype in dtypes(),
        layouts: [u64; 2],
    ) {
        check(kind, shape, windows, dtype, layouts);
    }
}

#[test]
fn threads_share_large_pools() {
    gradwright::set_threads(3);
    for kind in [Kind::Max, Kind::Average { count_padding: true }] {
        check(kind, [3, 37, 43, 43], [(3, 3, 1); 2], DType::F32, [36, 37]);
    }
}
