//! Slices, repeats, reads and writes by index, `prod` and `einsum`. The reference cases hold their
//! ordinary values.

mod misuse;
pub(crate) mod per_sample;

use gradwright::gradcheck;
use gradwright::prelude::*;

fn ints<const N: usize>(values: [i64; N]) -> Tensor {
    Tensor::from_vec(values.to_vec(), N)
}

fn floats<const N: usize>(values: [f32; N]) -> Tensor {
    Tensor::from_vec(values.to_vec(), N)
}

pub(crate) fn on_each_device(check: fn()) {
    for device in [Device::Cpu, Device::Simulated(0)] {
        with_device(device, check);
    }
}

#[test]
fn of_repeated_writes_the_last_wins_and_alone_takes_the_gradient() {
    on_each_device(|| {
        let both = (
            Param::new(floats([1.0, f32::NAN, 3.0])),
            Param::new(floats([f32::NAN, 5.0, 6.0, 7.0])),
        );
        let ((x, source), index) = (&both, ints([1, 0, 1, 0]));
        let passes = [
            forward!(x.scatter(0, &index, source)),
            forward!(x.index_put(&[&index], source, false)),
        ];
        for pass in passes {
            assert_eq!(pass.losses()[0].to_vec::<f32>(), [7.0, 6.0, 3.0]);
            let mut grads = Grads::new(&both);
            pass.cotangents([floats([10.0, 20.0, 30.0])]).backward(&mut grads);
            assert_eq!(grads.of(x).unwrap().to_vec::<f32>(), [0.0, 0.0, 30.0]);
            assert_eq!(grads.of(source).unwrap().to_vec::<f32>(), [0.0, 0.0, 20.0, 10.0]);
        }
    });
}

#[test]
fn the_last_of_many_writes_wins() {
    on_each_device(|| {
        let source = Tensor::arange(300);
        let written = Tensor::arange(7).scatter(0, &source.remainder(7), &source);
        assert_eq!(written.to_vec::<i64>(), [294, 295, 296, 297, 298, 299, 293]);
    });
}

#[test]
fn a_source_that_is_computed_larger_or_one_value_gets_its_gradient() {
    let index = ints([2, 0, 2, 1]).reshape([2, 2]);
    let mask = index.eq(2).select(0, 0).pad(0, 0, 1, 1.0);
    let model = [[3, 3], [3, 4]].map(|shape| Param::new(Tensor::randn(shape)));
    gradcheck(&model, |[x, source]| {
        forward!({
            let (source, lone) = (source.tanh(), source.sum(..));
            [
                x.scatter(1, &index, &source),
                x.scatter_add(1, &index, &source),
                x.scatter(1, &index, &lone),
                x.index_put(&[&index], &lone, false),
                x.index_put(&[&index], &lone, true),
                x.index_put(&[&mask], &lone, false),
                x.index_put(&[&index], source.select(1, 0), false),
            ]
        })
    })
    .unwrap();
}

#[test]
fn integers_and_masks_are_written_exactly() {
    on_each_device(|| {
        let (index, large) = (ints([0, 0, 2]), ints([i64::MAX - 1, i64::MIN + 3, i64::MIN + 1]));
        let x = ints([5, 6, 7]);
        assert_eq!(x.scatter_add(0, &index, &large).to_vec::<i64>(), [6, 6, i64::MIN + 8]);
        let written = [i64::MIN + 3, 6, i64::MIN + 1];
        assert_eq!(x.scatter(0, &index, &large).to_vec::<i64>(), written);
        assert_eq!(x.index_put(&[&index], &large, false).to_vec::<i64>(), written);
        assert_eq!(x.index_put(&[&index], 1, true).to_vec::<i64>(), [7, 6, 8]);
        let (mask, source) = (x.lt(7), large.gt(0).logical_or(&index.eq(2)));
        assert_eq!(mask.scatter(0, &index, &source).to_vec::<bool>(), [false, true, true]);
        assert_eq!(mask.scatter(0, &index, 0).to_vec::<bool>(), [false, true, false]);
        assert_eq!(
            mask.slice_scatter(&source.slice(0, 1, 3, 1), 0, 0, 3, 2).to_vec::<bool>(),
            [false, true, true]
        );
    });
}

#[test]
fn integer_division_wraps_only_where_the_quotient_does_not_fit() {
    on_each_device(|| {
        let (a, b) = (ints([i64::MIN, i64::MIN, i64::MAX, -1]), ints([-1, 3, -2, i64::MAX]));
        let quotients = [i64::MIN, i64::MIN.div_euclid(3), -(1 << 62), -1];
        assert_eq!(a.floor_divide(&b).to_vec::<i64>(), quotients);
        assert_eq!(a.remainder(&b).to_vec::<i64>(), [0, 1, -1, i64::MAX - 1]);
    });
}

#[test]
fn a_product_has_all_its_derivatives_at_zeros() {
    let x = Param::new(floats([2.0, 0.0, 3.0, 0.0, 5.0]));
    let mut grads = Grads::new(&x);
    forward!(grad!(|x| x.prod(0), &x).select(0, 1)).backward(&mut grads);
    assert_eq!(grads.of(&x).unwrap().to_vec::<f32>(), [0.0, 0.0, 0.0, 30.0, 0.0]);
    assert_eq!(floats([2f32.powi(100), 2f32.powi(-100)]).repeat(2).prod(0).item::<f32>(), 1.0);
    assert_eq!(ints([3, -4, 5]).prod(..).item::<i64>(), -60);
}

#[test]
fn elu_keeps_its_precision_near_zero() {
    for x in [-1e-20f32, -1e-7, -1e-3, -0.7, -30.0, f32::NEG_INFINITY] {
        let (got, expected) = (floats([x]).elu(1.0).item::<f64>(), f64::from(x).exp_m1());
        assert!((got / expected - 1.0).abs() < 1e-6, "{x}: {got} is not {expected}");
    }
}

#[test]
fn a_device_waits_for_no_read_or_write_by_integers() {
    // No other test counts on this device.
    let device = Device::Simulated(41);
    let on_host = ints([2, 0, 2]);
    let (x, on_device) = (Param::new(Tensor::randn([3, 3]).to(device)), on_host.to(device));
    let mut grads = Grads::new(&x);
    let before = device.counts().waits;
    for index in [&on_host, &on_device] {
        forward!({
            let y = x.scatter(0, &index.expand([3, 3]), &x).index_put(&[index], &x, false);
            let y = y.index_put(&[&y.gt(0)], 1.0, false).slice(1, 0, 3, 2).roll(1, 0);
            y.index(&[index, &index.floor_divide(2)]).repeat_interleave(2, 0).prod(..)
        })
        .backward(&mut grads);
    }
    assert_eq!(device.counts().waits, before);
}

/// On a card, or the emulator, the same as on the host.
#[test]
#[ignore = "needs a CUDA device"]
fn repeated_writes_and_integer_division_agree_on_cuda() {
    let run = || {
        let (a, b) = (Tensor::arange(300) - 150, Tensor::arange(300).remainder(7));
        let parts = [
            a.floor_divide(-7),
            a.floor_divide(-1),
            a.scatter(0, &b, &a),
            a.scatter_add(0, &b, &a),
        ];
        cat(&parts, 0).to_vec::<i64>()
    };
    assert_eq!(with_device(Device::Cuda(0), run), run());
}
