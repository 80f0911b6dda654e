//! Offsets past 32 bits, by small views of a huge tensor of which nothing else is touched.

use gradwright::__internal::tensor::{overwrite, try_blank_like};
use gradwright::prelude::*;

use crate::harness::Layout::Dense;
use crate::harness::{below, values};

/// The three rows of `x`, each 2 GiB and a little after the last. So on a card the third lies past
/// element 2³¹ in bf16, and past 2³² in booleans.
fn far_apart(x: &Tensor) -> Tensor {
    if x.device() == Device::Cpu {
        return x.clone();
    }
    let stride = (1 << 31) / if x.dtype() == DType::Bool { 1 } else { 2 } + 64;
    let mut rows = {
        let whole = try_blank_like(&x.narrow(1, 0, 1).expand([3, stride])).expect("there is room");
        whole.narrow(1, 0, x.size(1))
    };
    overwrite(&mut rows, &mut |_| Some(x.to(Device::Cpu)));
    rows
}

fn halves(length: usize) -> Tensor {
    values(0, &[3, length]).to_dtype(DType::BF16)
}

#[test]
fn primitives() {
    for x in [halves(40), halves(40).gt(0)] {
        Dense.same("far", [&x, &below(3, &[5, 40])], |[x, index]| {
            let x = far_apart(x);
            let last = x.select(0, 2);
            vec![x.eq(&last), x.sum(0), x.sum(1), x.cumsum(0), x.gather(0, index), x.nonzero()]
        });
    }
    Dense.same("far", [&halves(40)], |[x]| {
        let mut x = far_apart(x);
        x *= 0.5;
        vec![x.argmax(0), x.topk(2, 0).1, x.matmul(&x.transpose(0, 1)), x.exp()]
    });
}

#[test]
fn rows() {
    let (labels, loss) = (below(40, &[3]), CrossEntropy::new());
    Dense.same("far", [&halves(40)], |[x]| {
        let x = Param::new(far_apart(x));
        let mut grads = Grads::new(&x);
        let pass = forward!(
            (x.softmax(1) * x.layer_norm([40], None, None, 1e-5)).sum(..) + loss.loss(&x, &labels)
        );
        let mut all = pass.backward(&mut grads).losses;
        all.extend(grads.of(&x).cloned());
        all
    });
}

#[test]
fn attention() {
    // The far axis is that of the heads, and then that of the positions.
    for is_of_heads in [true, false] {
        Dense.same("far", [&halves(5 * 32)], |[x]| {
            let x = far_apart(x).reshape([3, 5, 32]);
            let x = Param::new(if is_of_heads { x } else { x.transpose(0, 1) });
            let mut grads = Grads::new(&x);
            let pass = forward!(x.attention(&x, &x, None, None, Attention::new()).sin().sum(2));
            let seeds = vec![pass.losses()[0].ones_like()];
            let mut all = pass.cotangents(seeds).backward(&mut grads).losses;
            all.extend(grads.of(&x).cloned());
            all
        });
    }
}

#[test]
fn images() {
    Dense.same("far", [&halves(4 * 36), &values(1, &[6, 4, 3, 3])], |[x, w]| {
        let (x, w) = (far_apart(x).reshape([3, 4, 6, 6]), w.to_dtype(DType::BF16));
        let both = [Param::new(x), Param::new(w)];
        let ([x, w], mut grads) = (&both, Grads::new(&both));
        let pass = forward!([
            x.conv2d(w, None, Convolution::new().padding(1)),
            x.batch_norm(None, None, 1e-5).0,
            x.group_norm(2, None, None, 1e-5),
            x.max_pool2d(Pooling::new(2)),
            x.avg_pool2d(Pooling::new(2)),
        ]);
        let seeds =
            pass.losses().iter().map(|y| values(9, y.shape()).to_dtype(y.dtype()).to(y.device()));
        let seeds: Vec<Tensor> = seeds.collect();
        let mut all = pass.cotangents(seeds).backward(&mut grads).losses;
        all.extend(both.iter().filter_map(|param| grads.of(param).cloned()));
        all
    });
}
