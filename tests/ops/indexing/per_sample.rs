//! Each op keeps samples apart, or refuses. A loss on labels weighs micro-batches by them.

use gradwright::nn::nll_loss;
use gradwright::prelude::*;
use gradwright::{Pass, einsum};

use super::ints;
use crate::elementwise::misuse::refuses;

/// `losses` gives one loss for each entry of axis 0 of the `inputs`. Their per-sample gradients must
/// be those of batches of one, and a sink that clips must accept the pass.
#[track_caller]
pub(crate) fn check<M: Module>(
    mut model: M,
    inputs: &[Tensor],
    losses: impl Fn(&M, &[Tensor]) -> Pass,
) {
    model.set_dtype(DType::F64);
    let inputs = inputs
        .iter()
        .map(|x| if x.dtype().is_float() { x.to_dtype(DType::F64) } else { x.clone() });
    let inputs: Vec<Tensor> = inputs.collect();
    let marked: Vec<Tensor> = inputs.iter().map(Tensor::as_samples).collect();
    let mut together = PerSample::new(&model);
    losses(&model, &marked).backward(&mut together);
    losses(&model, &marked).backward(&mut Grads::new(&model).clipped(1.0));
    for sample in 0..inputs[0].size(0) {
        let mut alone = Grads::new(&model);
        let own: Vec<Tensor> = inputs.iter().map(|x| x.narrow(0, sample, 1)).collect();
        losses(&model, &own).cotangents([Tensor::full(1, 1.0, DType::F64)]).backward(&mut alone);
        for (name, _) in model.named_params() {
            let gap = together.get(&name).unwrap().select(0, sample) - alone.get(&name).unwrap();
            assert!(gap.abs().amax(..).item::<f64>() < 1e-10, "`{name}` of sample {sample}");
        }
    }
}

/// Checks each expression of `w[4, 4]`, `y[samples, 4, 4]` and `index[samples, 4, 4]`.
macro_rules! keeps_apart {
    ($(|$w:pat_param, $y:pat_param, $index:pat_param| $body:expr;)*) => {$(
        let inputs = [Tensor::randn([3, 4, 4]), Tensor::randint(4, [3, 4, 4])];
        check(Param::new(Tensor::randn([4, 4])), &inputs, |w, inputs| {
            let w: &Tensor = w;
            forward!({
                let ($w, $y, $index) = (w, (&inputs[0] * w).tanh(), &inputs[1]);
                let output = $body;
                output.sin().flatten(1).sum(1)
            })
        });
    )*};
}

#[test]
fn ops_beside_the_sample_axis_keep_samples_apart() {
    gradwright::seed(3);
    keeps_apart! {
        |_, y, _| y.slice(1, 1, INFER, 2).roll(1, 2).pad_reflect(2, 2, 1).repeat([1, 2, 1]);
        |_, y, _| y.chunk(2, 1)[1].repeat_interleave(2, 2).prod(1);
        |_, y, _| y.slice_scatter(&y.slice(2, 1, 3, 1), 2, 0, 4, 2).slice_scatter(&y.exp(), 1, 0, 4, 1);
        |_, y, index| y.scatter(2, index, y.cos()).scatter_add(1, index, &y);
        |_, y, index| y.scatter(1, index, 0.5) + y.index_put(&[&index.eq(1)], 2.0, false);
        |w, y, index| w.index(&[index, &index.floor_divide(2)]) * y;
        |w, y, _| einsum("bij,jk,ok,bii->bo", &[&y, w, w, &y]);
        |_, y, _| Nll::new().reduction(Reduction::None).loss(&y, &y.argmax(2));
    }
}

#[test]
#[rustfmt::skip]
fn ops_along_the_sample_axis_refuse() {
    let (x, index) = (Tensor::ones([2, 2]).as_samples(), ints([1, 0]));
    let square = index.expand([2, 2]);
    refuses("slice: mixes the samples", || forward!(x.slice(0, 0, 2, 2)));
    refuses("narrow: mixes the samples", || forward!(x.roll(1, 0)));
    refuses("narrow: mixes the samples", || forward!(x.prod(0)));
    refuses("reshape: mixes the samples", || forward!(x.repeat([2, 1])));
    refuses("index_select: mixes the samples", || forward!(x.index(&[&index])));
    refuses("nonzero: mixes the samples", || forward!(x.masked_select(&x.gt(0))));
    refuses("index_select: mixes the samples", || forward!(x.index_put(&[&index], &x, false)));
    refuses("gather: mixes the samples", || forward!(x.scatter(0, &square, &x)));
    refuses("scatter_add: mixes the samples", || forward!(x.scatter_add(0, &square, &x)));
    refuses("matmul: mixes the samples", || forward!(einsum("bi,bj->ij", &[&x, &x])));
    refuses("nll_loss: mixes the samples", || forward!(nll_loss(&x, &index)));
}

#[test]
fn micro_batches_of_a_likelihood_give_the_gradient_of_the_whole() {
    super::on_each_device(|| {
        let (net, x, target) = (Linear::new(2, 3), Tensor::randn([6, 2]), Tensor::rand([6, 3]));
        let labels = ints([0, -100, 2, 1, -100, 1]);
        let nll = Nll::new().weight(&(Tensor::rand(3) + 0.5));
        for (is_nll, counts_rows) in [(true, false), (true, true), (false, false), (false, true)] {
            let pass = |start, rows| {
                let [x, target, labels] =
                    [&x, &target, &labels].map(|all| all.narrow(0, start, rows));
                forward!({
                    let y = net.forward(&x).log_softmax(1);
                    if is_nll {
                        nll.loss(&y, &labels)
                    } else {
                        KlDiv::new().batch_mean().loss(&y, &target)
                    }
                })
            };
            let (mut whole, pieces) = (Grads::new(&net), Grads::new(&net));
            let mut pieces = if counts_rows { pieces } else { pieces.averaging() };
            pass(0, 6).backward(&mut whole);
            for (start, rows) in [(0, 1), (1, 1), (2, 4)] {
                if counts_rows {
                    pieces.batch(rows);
                }
                pass(start, rows).backward(&mut pieces);
            }
            let gap = pieces.of(&net.weight).unwrap() - whole.of(&net.weight).unwrap();
            assert!(gap.abs().amax(..).item::<f32>() < 1e-6, "{is_nll}, {counts_rows}");
        }
    });
}
