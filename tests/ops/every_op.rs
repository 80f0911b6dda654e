//! A check of the first and second derivatives of every op of `docs/ops.md`.
//!
//! An op counts as checked only if the dry sweep of a checked pass meets a call of it that the
//! gradient goes through. The other files here go deeper into each op's options and edges.
//!
//! No op is exempt. `grad!` refuses `CustomOp` and `all_gather`, whose backward is no graph code, but
//! neither is an op of that page.

use std::collections::{BTreeSet, HashSet};
use std::panic::{AssertUnwindSafe, catch_unwind};

use gradwright::__internal::tensor::SparsePattern;
use gradwright::__internal::{ParamIndex, Source, TracedOp};
use gradwright::prelude::*;
use gradwright::{Pass, einsum, gradcheck};

type Names = BTreeSet<&'static str>;

const OPERATORS: [&str; 5] = ["add", "sub", "mul", "div", "neg"];

/// The ops of the reference, hidden ones included, that do or do not cut the gradient.
fn listed(cutting: bool) -> Names {
    let rows = include_str!("../../docs/ops.md").lines().filter_map(|line| {
        let row = line.trim_start_matches("<!-- Hidden: ").strip_prefix("| `")?;
        let (call, _) = row.split_once('`')?.0.split_once('(')?;
        (row.contains("| Cuts the gradient. |") == cutting).then(|| call.trim_start_matches("x."))
    });
    rows.chain(OPERATORS.into_iter().filter(|_| !cutting)).collect()
}

/// The op whose call in the pass recorded `op`.
///
/// The recorded name would not do: `split_sizes` records a `split` and `narrow`s, and a composite
/// only the ops that it is made of.
fn caller(op: &TracedOp) -> Option<&'static str> {
    let (_, site) = op.calls.first()?;
    if op.calls.len() == 1 && OPERATORS.contains(&op.info.name) {
        return Some(op.info.name);
    }
    let mut depth = 0;
    let (arguments, _) = site.text.rmatch_indices(['(', ')']).find(|(_, bracket)| {
        depth += if *bracket == ")" { 1 } else { -1 };
        depth == 0
    })?;
    let callee = site.text[..arguments].split("::<").next()?;
    callee.rsplit('.').next().filter(|_| site.text.ends_with(')'))
}

/// The ops on the way from the outputs of `pass` to a parameter.
fn passed_through(pass: &Pass) -> Names {
    let trace = pass.trace(ParamIndex::default());
    let mut live: HashSet<_> = trace.losses.iter().map(|(value, _)| value.serial).collect();
    let mut names = Names::new();
    for op in &trace.ops {
        if op.info.passes_gradient && live.contains(&op.info.value.serial) {
            names.extend(caller(op));
            live.extend(op.sources.iter().filter_map(|source| match source {
                Source::Activation(value) => Some(value.serial),
                _ => None,
            }));
        }
    }
    names
}

/// A pass over the parameters of a case, or over others of their shapes.
type PassOver<'a> = &'a dyn Fn(&[Param]) -> Pass;

/// The same with a loss for each position along one axis of the `joined` output, each of which is a sample.
type BySample<'a> = &'a dyn Fn(&[Param], usize) -> Pass;

/// Gets the text of each case, its normal `f64` parameters, and three passes. The first gives its outputs.
/// The second takes their `joined` gradient as a last parameter, and gives the `vjp!` by each input.
type Check<'a> = &'a mut dyn FnMut(&str, &[Param], PassOver<'_>, PassOver<'_>, BySample<'_>);

/// All outputs as the one tensor that `vjp!` needs.
#[graph]
fn joined(outputs: &[Tensor]) -> Tensor {
    if outputs.len() == 1 {
        return outputs[0].clone();
    }
    let flat: Vec<Tensor> = outputs.iter().map(|output| output.flatten(0)).collect();
    cat(&flat, 0)
}

#[graph]
fn alone(output: &Tensor) -> Tensor {
    output.clone()
}

#[graph]
fn met_by_samples(output: &Tensor, axis: usize) -> Tensor {
    let rows = output.transpose(0, axis);
    let weights = Tensor::arange(rows.numel()).to_dtype(rows.dtype()).cos().reshape(rows.shape());
    let weights = weights.to(rows.device());
    (rows * weights.as_samples()).unsqueeze(1).flatten(1).sum(1)
}

/// Checks each expression, on parameters of the shapes before it. Those with several outputs need
/// `joined`.
macro_rules! cases {
    ($check:ident: $($cases:tt)*) => { cases! { $check, alone: $($cases)* } };
    ($check:ident, $join:ident: $(|$($input:ident: $shape:tt),+| $body:expr;)*) => {
        $({
            let inputs = [$(Param::new(Tensor::randn($shape).to_dtype(DType::F64))),+];
            $check(stringify!($body), &inputs, &|inputs| {
                let [$($input),+] = inputs else { unreachable!() };
                forward!($body)
            }, &|inputs| {
                let [$($input),+, seed] = inputs else { unreachable!() };
                $(let $input: &Tensor = $input;)+
                forward!([$(vjp!(|$input| { let output = $body; $join(&output) }, $input, seed)),+])
            }, &|inputs, axis| {
                let [$($input),+] = inputs else { unreachable!() };
                forward!({
                    $(let $input = &($input * 1.0);)+
                    let output = $body;
                    met_by_samples(&$join(&output), axis)
                })
            });
        })*
    };
}

/// Goes through the whole table. Float constants in it have this dtype.
pub(crate) fn for_each_case(constants: DType, check: Check<'_>) {
    gradwright::seed(7);
    elementwise(check);
    reductions_and_norms(constants, check);
    rearrangements(check);
    products_and_windows(check);
    slices_and_writes(check);
}

fn elementwise(check: Check<'_>) {
    let mask = Tensor::arange(3).ne(1);
    cases! { check:
        |a: [2, 3], b: [3]| a + b;
        |a: [2, 3], b: [3]| a - b;
        |a: [2, 3], b: [3]| a * b;
        |a: [2, 3], b: [3]| a / b.exp();
        |x: [6]| -x;
        |x: [6]| x.exp().log();
        |x: [6]| x.exp().log1p();
        |x: [6]| x.exp().sqrt();
        |x: [6]| x.exp().rsqrt();
        |x: [6]| x.sin();
        |x: [6]| x.cos();
        |x: [6]| x.abs();
        |x: [6]| x.tanh();
        |x: [6]| x.erf();
        |x: [6]| x.sigmoid();
        |x: [6]| x.silu();
        |x: [12]| (x * 4.0).hardswish();
        |x: [12]| (x * 4.0).hardsigmoid();
        |x: [12]| (x * 4.0).relu6();
        |x: [6]| x.elu(1.5);
        |x: [6]| x.relu();
        |x: [6]| x.gelu();
        |x: [6]| x.gelu_tanh();
        |x: [6]| x.leaky_relu(0.2);
        |x: [6]| x.softplus(2.0, 1.5);
        |x: [6]| x.clamp(-0.5, 1.0);
        |a: [2, 3], b: [3]| a.exp().pow(b);
        |a: [2, 3], b: [3]| a.maximum(b);
        |a: [2, 3], b: [3]| a.minimum(b);
        |a: [2, 3], b: [3]| mask.choose(a, b);
        |a: [2, 3], b: [3]| a.masked_fill(&mask, b);
        |x: [6]| x.to_dtype(DType::F64);
        |x: [6]| x.to(Device::Simulated(1));
        |x: [6]| x.tap("x");
        |x: [6]| x.as_samples();
        // Its backward is on purpose not its derivative. Factors whose mean is 1 hide that.
        |x: [6]| x.scale_gradient(3.0) + x.scale_gradient(-1.0);
    }
}

fn reductions_and_norms(constants: DType, check: Check<'_>) {
    let (labels, mean) = (Tensor::arange(2), Tensor::randn([3]).to_dtype(constants));
    let variance = mean.exp();
    cases! { check:
        |x: [2, 3]| x.sum(1);
        |x: [2, 3]| x.mean(0);
        |x: [2, 3]| x.var(1, 1);
        |x: [2, 3]| x.std(1, 0);
        |x: [2, 3]| x.norm(1);
        |x: [2, 3]| x.logsumexp(1);
        |x: [2, 3]| x.amax(1);
        |x: [2, 3]| x.amin(0);
        |x: [2, 3]| x.max(1).0;
        |x: [2, 3]| x.min(0).0;
        |x: [2, 3]| x.topk(2, 1).0;
        |x: [2, 3]| x.bottomk(2, 1).0;
        |x: [2, 3]| x.softmax(1);
        |x: [2, 3]| x.log_softmax(0);
        |x: [2, 3]| x.normalize(1, 1e-12);
        |x: [2, 3], w: [3], b: [3]| x.layer_norm(3, Some(w), Some(b), 1e-5);
        |x: [2, 3], w: [3]| x.rms_norm(3, Some(w), 1e-5);
        |x: [1, 4, 2], w: [4], b: [4]| x.group_norm(2, Some(w), Some(b), 1e-5);
        |x: [2, 3], w: [3], b: [3]| x.batch_norm_with(&mean, &variance, Some(w), Some(b), 1e-5);
        |x: [2, 3]| x.fused_cross_entropy(&labels, None, -100, 0.1, Reduction::Mean);
        |x: [2, 3], target: [2, 3]| x.fused_mse(target, 6);
    }
    cases! { check, joined:
        |x: [3, 2], w: [2], b: [2]| {
            let (y, mean, variance) = x.batch_norm(Some(w), Some(b), 1e-5);
            [y, mean, variance]
        };
    }
}

fn rearrangements(check: Check<'_>) {
    let index = Tensor::from_vec(vec![2i64, 0, 2], [3]);
    cases! { check:
        |x: [2, 3]| x.reshape([3, 2]);
        |x: [2, 3]| x.flatten(0);
        |x: [2, 1]| x.squeeze(1);
        |x: [2, 3]| x.unsqueeze(1);
        |x: [2, 3]| x.select(1, -2);
        |x: [2, 1]| x.expand([2, 2, 3]);
        |x: [2, 2, 3]| x.permute([2, 0, 1]);
        |x: [2, 3]| x.transpose(0, 1);
        |x: [2, 4]| x.narrow(1, 1, 2);
        |x: [2, 3]| x.flip(1);
        |x: [2, 3]| x.cumsum(1);
        |x: [3, 3]| x.tril(0);
        |x: [3, 3]| x.triu(1);
        |a: [2, 1], b: [2, 2]| cat(&[a, b], 1);
        |a: [3], b: [3]| stack(&[a, b], 1);
        |x: [2, 3]| x.pad(1, 1, 2, 0.5);
        |x: [2, 3]| x.index_select(1, &index);
        |x: [2, 3], source: [2, 3]| x.index_add(1, &index, source);
        |x: [4]| x.gather(0, &index);
        |table: [3, 2]| table.embedding(&index, None);
    }
    cases! { check, joined:
        |x: [2, 3]| x.split(2, 1);
        |x: [2, 3]| x.split_sizes(&[1, 2], 1);
        |x: [2, 3]| x.unbind(1);
    }
}

fn products_and_windows(check: Check<'_>) {
    let (window, plain) = (Pooling::new(2).stride(1).padding(1), Attention::new());
    let at = Tensor::arange(3);
    let pattern = SparsePattern::new(&at.minimum(1), &at, [2, 3]);
    let rule = (1, 0.1, Reduction::Mean);
    cases! { check:
        |a: [2, 3], b: [3, 2]| a.matmul(b);
        |a: [2, 3], b: [3, 2]| a.weighing(b);
        |x: [2, 3], w: [2, 3], b: [2]| x.linear(w, Some(b));
        |x: [1, 2, 4], w: [2, 2, 2], b: [2]| x.conv1d(w, Some(b), Convolution::new());
        |x: [1, 1, 3, 3], w: [2, 1, 2, 2], b: [2]| x.conv2d(w, Some(b), Convolution::new());
        |x: [1, 1, 3, 3]| x.max_pool2d(window);
        |x: [1, 1, 3, 3]| x.avg_pool2d(window);
        |x: [1, 1, 3, 3]| x.adaptive_avg_pool2d(2);
        |x: [1, 1, 2, 3]| x.interpolate([3, 2], Interpolation::Linear);
        |q: [2, 2], k: [3, 2], v: [3, 2], bias: [3]| q.attention(k, v, None, Some(bias), plain);
        |q: [1, 4, 2, 1], k: [1, 2, 2, 1]| q.attention(k, k, None, None, plain);
        |x: [3, 2], values: [3]| x.sparse_product(&pattern, values);
        |x: [3, 2], w: [3, 2], b: [3]| x.fused_linear_cross_entropy(w, Some(b), &at, None, rule);
    }
}

fn slices_and_writes(check: Check<'_>) {
    let (index, labels) = (Tensor::from_vec(vec![2i64, 0, 2], [3]), Tensor::arange(2));
    let (mask, options) = (index.ne(0), Convolution::new().stride(2).padding([1, 0]));
    cases! { check:
        |x: [2, 5]| x.slice(1, 1, INFER, 2);
        |x: [2, 5]| x.slice(1, 1, -1, 1);
        |x: [2, 2]| x.repeat([2, 1, 2]);
        |x: [2, 2]| x.repeat_interleave(2, 0);
        |x: [2, 3]| x.repeat_interleave(&index, 1);
        |x: [2, 3]| x.roll(1, 1);
        |x: [2, 3]| x.pad_reflect(1, 2, 1);
        |x: [2, 5]| x.prod(1);
        |x: [3, 3]| x.index(&[&index, &index]);
        |x: [2, 3]| x.masked_select(&mask);
        |x: [5], source: [2]| x.slice_scatter(source, 0, 1, 3, 1);
        |x: [5], source: [2]| x.slice_scatter(source, 0, 1, 5, 2);
        |x: [4], source: [3]| x.scatter(0, &index, source);
        |x: [4], source: [4]| x.scatter_add(0, &index, source);
        |x: [3, 2], values: [3, 1]| x.index_put(&[&index], values, false);
        |x: [3, 2], values: [2]| x.index_put(&[&index], values, true);
        |a: [2, 2, 3], b: [3, 2]| einsum("iij,jk->ki", &[a, b]);
        |x: [1, 2, 2, 2], w: [2, 1, 3, 2], b: [1]| x.conv_transpose2d(w, Some(b), options, [1, 0]);
        |x: [2, 3]| x.fused_nll(&labels, None, -100, Reduction::Mean);
    }
    cases! { check, joined:
        |x: [2, 3]| x.chunk(2, 1);
    }
}

/// `vjp!` must give the gradients of the backward pass. Their own gradients, by every input and by
/// the seed, must match finite differences.
fn check_second_order(case: &str, inputs: &[Param], pass: PassOver<'_>, slopes: PassOver<'_>) {
    let mut model = inputs.to_vec();
    let (first, mut grads) = (pass(&model), Grads::new(&model));
    let draw = |like: &Tensor| Tensor::randn(like.shape()).to_dtype(DType::F64).to(like.device());
    let seeds: Vec<Tensor> = first.losses().iter().map(draw).collect();
    let seed = Param::new(joined(&seeds));
    first.cotangents(seeds).backward(&mut grads);
    let expected: Vec<Tensor> = model.iter().map(|x| grads.of(x).unwrap().detach()).collect();

    model.push(seed);
    for (slope, expected) in slopes(&model).losses().iter().zip(expected) {
        assert_eq!(slope.shape(), expected.shape(), "{case}");
        for (slope, expected) in slope.to_vec::<f64>().into_iter().zip(expected.to_vec::<f64>()) {
            assert!(
                (slope - expected).abs() < 1e-12,
                "{case}: `vjp!` gives {slope}, not {expected}"
            );
        }
    }
    gradcheck(&model, |model| slopes(model))
        .unwrap_or_else(|error| panic!("{case}, second order: {error}"));
}

/// The inputs are not marked, so the samples' gradients reach the op as rows of one tensor.
fn check_by_sample(case: &str, inputs: &[Param], rank: usize, pass: BySample<'_>) {
    let model = inputs.to_vec();
    for axis in 0..rank {
        let (pass, mut each) = (pass(&model, axis), PerSample::new(&model));
        if case.ends_with(".as_samples()") {
            let refused = catch_unwind(AssertUnwindSafe(|| pass.backward(&mut each)));
            return assert!(refused.is_err(), "only data can be marked");
        }
        pass.clone().backward(&mut each);
        let count = pass.losses()[0].numel();
        for sample in 0..count {
            let (only, mut grads) = (Tensor::arange(count).eq(sample), Grads::new(&model));
            pass.clone()
                .cotangents([only.to_dtype(DType::F64).to(pass.losses()[0].device())])
                .backward(&mut grads);
            for (name, param) in model.named_params() {
                let found = each.get(&name).unwrap().select(0, sample);
                let error = (found - grads.of(param).unwrap()).abs().amax(..).item::<f64>();
                assert!(
                    error < 1e-10,
                    "{case}: sample {sample} along axis {axis} is off by {error}"
                );
            }
        }
    }
}

fn check_every_op() {
    let (mut checked, listed) = (Names::new(), listed(false));
    for_each_case(DType::F64, &mut |case, inputs, pass, slopes, by_sample| {
        gradcheck(&inputs.to_vec(), |inputs| pass(inputs))
            .unwrap_or_else(|error| panic!("{case}: {error}"));
        check_second_order(case, inputs, pass, slopes);
        let rank = match pass(inputs).losses() {
            [output] => output.rank(),
            _ => 1,
        };
        check_by_sample(case, inputs, rank, by_sample);
        checked.extend(passed_through(&pass(inputs)));
    });
    let unchecked = &listed - &checked;
    assert!(unchecked.is_empty(), "no gradient check goes through {unchecked:?}: add a case here");
    let unlisted = &checked - &listed;
    assert!(unlisted.is_empty(), "docs/ops.md gives {unlisted:?} no gradient, but they pass one");
}

#[test]
fn every_gradient_holds_on_the_cpu() {
    check_every_op();
}

/// There the fused ops have no kernel, and run as their composites.
#[test]
fn every_gradient_holds_on_a_simulated_device() {
    with_device(Device::Simulated(0), check_every_op);
}

/// So no op escapes the checks above by what its doc comment says.
#[test]
fn the_ops_that_are_said_to_cut_the_gradient_do() {
    let x = Param::new(Tensor::ones([1]));
    let pass = forward!({
        let (mask, at) = (x.eq(0), x.argmax(0));
        let _ = [x.ne(0), x.lt(0), x.le(0), x.gt(0), x.ge(0)];
        let _ = [mask.logical_not(), mask.logical_and(&mask), mask.logical_or(&mask)];
        let _ = [x.sign(), x.floor(), x.round(), x.detach(), x.unmarked()];
        let _ = [x.argmin(0), at.one_hot(1), x.nonzero(), x.multinomial(1)];
        let _ = [x.zeros_like(), x.ones_like(), x.rand_like(), x.randn_like()];
        let _ = [x.new_full(1, 2.0), x.new_zeros(1), x.new_ones(1)];
        let _ =
            [x.isinf(), x.any(0), x.all(0), x.full_like(2.0), at.floor_divide(2), at.remainder(2)];
        let _ = (x.item::<f32>(), x.to_vec::<f32>());
        x.clone()
    });
    let ops = pass.trace(ParamIndex::default()).ops;
    let cutting: Names =
        ops.iter().filter(|op| !op.info.passes_gradient).flat_map(caller).collect();
    assert_eq!(cutting, listed(true));
}

#[test]
fn a_call_that_no_gradient_goes_through_is_not_counted() {
    let (x, constant) = (Param::new(Tensor::ones([2])), Tensor::ones([2]));
    let pass = forward!({
        let _unused = x.sin();
        x.split_sizes(&[1, 1], 0)[0].exp() * x.cos().detach() + constant.tanh()
    });
    assert_eq!(passed_through(&pass), Names::from(["add", "exp", "mul", "split_sizes"]));
}
