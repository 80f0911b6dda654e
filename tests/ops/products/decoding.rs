//! What a decoder needs: grouped queries, dropout in attention, the cache, and products of few rows.

use gradwright::gradcheck;
use gradwright::nn::KvCache;
use gradwright::prelude::*;

use super::{assert_close, positions, random_param, scattered};
use crate::elementwise::misuse::refuses;

/// Each head of `x[B, G, S, D]`, once for each query head that reads it.
fn repeated(x: &Tensor, heads: usize) -> Tensor {
    let owners = (0..heads).map(|head| head / (heads / x.size(1))).collect();
    x.index_select(1, &Tensor::from_vec(owners, [heads]))
}

#[test]
fn grouped_queries_read_their_own_key_head() {
    let last = Attention::new().causal(true).align(Align::Last);
    for (length, options) in
        [(3, last), (1, last), (1, last.align(Align::First)), (1, Attention::new())]
    {
        let shapes = [&[2, 6, length, 2][..], &[2, 2, 4, 2], &[2, 2, 4, 3], &[6, length, 4]];
        let inputs @ [q, k, v, bias] = &shapes.map(random_param);
        let mask = Tensor::rand([2, 1, 1, 4]).gt(0.3);
        let expected =
            q.attention(&repeated(k, 6), &repeated(v, 6), Some(&mask), Some(bias), options);
        let y = q.attention(k, v, Some(&mask), Some(bias), options);
        assert_eq!(y.shape(), [2, 6, length, 3]);
        assert_close("y", &y, &expected.to_vec());
        gradcheck(inputs, |[q, k, v, bias]| {
            forward!(q.attention(k, v, Some(&mask), Some(bias), options))
        })
        .unwrap();
    }
}

#[test]
fn key_heads_must_divide_the_query_heads() {
    let (q, k) = (Tensor::ones([1, 6, 2, 2]), Tensor::ones([1, 4, 2, 2]));
    refuses("attention: queries [1, 6, 2, 2], keys [1, 4, 2, 2]", || {
        q.attention(&k, &k, None, None, Attention::new())
    });
    refuses("attention: 6 query heads cannot be shared among 4", || {
        AttentionHeads::new(6).key_heads(4)
    });
    let (k, bias) = (k.narrow(1, 0, 3), Tensor::ones([3, 2, 2]));
    refuses("attention: bias [3, 2, 2] does not", || {
        q.attention(&k, &k, None, Some(&bias), Attention::new())
    });
}

#[test]
fn dropout_zeroes_that_share_of_the_weights_and_scales_the_rest() {
    // Equal scores, and values that show each weight.
    let (q, values) = (Tensor::zeros([3, 150, 1]), Tensor::eye(150));
    let drawn = |device| {
        gradwright::seed(5);
        let (q, values) = (q.to(device), values.to(device));
        q.attention(&q, &values, None, None, Attention::new().dropout(0.25)).to_vec::<f64>()
    };
    let weights = drawn(Device::Cpu);
    let kept = weights.iter().filter(|&&weight| weight != 0.0);
    assert!(kept.clone().all(|weight| (weight * 150.0 * 0.75 - 1.0).abs() < 1e-6));
    // Five standard deviations.
    assert!((kept.count() as f64 / weights.len() as f64 - 0.75).abs() < 0.0084);
    assert_close(
        "on a device",
        &Tensor::from_vec(drawn(Device::Simulated(0)), [67_500]).to_dtype(DType::F32),
        &weights,
    );
}

#[test]
fn the_backward_drops_the_same_weights() {
    let inputs = [&[2, 131, 1][..], &[131, 1], &[2, 131, 1]].map(random_param);
    let options = Attention::new().causal(true).dropout(0.4);
    gradcheck(&inputs, |[q, k, v]| forward!(q.attention(k, v, None, None, options))).unwrap();
}

#[graph]
fn in_pieces(
    heads: &AttentionHeads,
    qkv: [&Tensor; 3],
    cuts: &[usize],
    cache: &mut KvCache,
) -> Tensor {
    let mut outputs = Vec::new();
    for piece in cuts.windows(2) {
        let (start, length) = (piece[0], piece[1] - piece[0]);
        let (k, v) =
            cache.append(&qkv[1].narrow(2, start, length), &qkv[2].narrow(2, start, length));
        outputs.push(heads.attend_heads(&qkv[0].narrow(2, start, length), &k, &v, None, None));
    }
    cat(&outputs, 1)
}

#[test]
fn decoding_through_the_cache_gives_the_whole_sequences_result() {
    let heads = AttentionHeads::new(4).key_heads(2).causal(true).align(Align::Last).scale(0.7);
    let cuts = [0, 3, 4, 5, 7, 8];
    for device in [Device::Cpu, Device::Simulated(0)] {
        let inputs @ [q, k, v] =
            &with_device(device, || [4, 2, 2].map(|heads| random_param(&[2, heads, 8, 3])));
        let whole = heads.attend_heads(q, k, v, None, None).to_vec();
        for mut cache in [KvCache::new(), KvCache::with_capacity(8), KvCache::with_capacity(4)] {
            assert_close("decoded", &in_pieces(&heads, [q, k, v], &cuts, &mut cache), &whole);
            assert_eq!(cache.len(), 8);
        }
        gradcheck(inputs, |[q, k, v]| {
            forward!(in_pieces(&heads, [q, k, v], &cuts, &mut KvCache::new()))
        })
        .unwrap();
    }
}

#[test]
fn the_cache_appends_in_place_and_never_under_what_it_returned() {
    let device = Device::Simulated(11);
    let (mut cache, new) = (KvCache::with_capacity(1000), Tensor::ones([1, 2, 1, 8]).to(device));
    cache.append(&new, &new);
    let before = device.counts().launches;
    cache.append(&new, &new);
    assert_eq!(device.counts().launches - before, 2);
    let (mut branch, (keys, _)) = (cache.clone(), cache.append(&(&new * 2.0), &new));
    branch.append(&(&new * 3.0), &new);
    assert_eq!(keys.select(2, 2).to_vec::<f32>(), [2.0; 16]);
    let other = Tensor::ones([2, 2, 1, 8]).to(device);
    refuses("KvCache: holds [1, 2, T, 8], and cannot", || cache.clone().append(&other, &other));
}

/// `x · weightᵀ + bias`, by plain loops.
fn linear(x: &Tensor, weight: &Tensor, bias: &Tensor) -> Vec<f64> {
    let (shape, inner) = ([x.size(0), weight.size(0)], x.size(1));
    let [x, weight, bias] = [x, weight, bias].map(Tensor::to_vec::<f64>);
    let dot = |i: usize, j: usize| {
        (0..inner).map(|k| x[i * inner + k] * weight[j * inner + k]).sum::<f64>()
    };
    positions(shape).map(|[i, j]| dot(i, j) + bias[j]).collect()
}

#[test]
fn a_few_rows_times_a_large_weight() {
    for (layout, [rows, dtype, threads]) in (0..).zip(positions([4, 2, 6])) {
        gradwright::set_threads(1 + threads % 3);
        let weight = scattered(&[403, 331], [DType::F32, DType::BF16][dtype], layout);
        let [x, bias] =
            [&[rows + 1, 331][..], &[403]].map(|shape| scattered(shape, DType::F32, layout + 1));
        let y = x.linear(&weight, Some(&bias));
        assert_eq!(y.dtype(), DType::F32);
        assert_close("y", &y, &linear(&x, &weight, &bias));
    }
}

/// On a processor with no bf16 instructions, this tests the widened product.
#[test]
fn products_of_bf16_are_exact_sums_rounded_once() {
    for (layout, [m, k, n]) in (0..).zip(positions([3, 4, 3])) {
        let [m, k, n] = [[5, 7, 130][m], [1, 2, 33, 700][k], [1, 17, 90][n]];
        let [x, weight, grad] = [(0, [m, k]), (1, [n, k]), (2, [m, n])]
            .map(|(at, shape)| scattered(&shape, DType::BF16, 3 * layout + at));
        let bias = scattered(&[n], DType::F32, layout);
        let model @ [x_param, weight_param] =
            &[&x, &weight].map(|x| Param::new(x.to_dtype(DType::F32)));
        let pass =
            with_precision(DType::BF16, || forward!(x_param.linear(weight_param, Some(&bias))));
        let (y, mut grads) = (pass.losses()[0].to_vec::<f64>(), Grads::new(model));
        pass.cotangents([grad.clone()]).backward(&mut grads);
        let d_x = grads.of(x_param).unwrap().to_vec::<f64>();
        let exact_d_x = linear(&grad, &weight.transpose(0, 1), &Tensor::zeros([k]));
        for (got, exact) in
            y.iter().chain(&d_x).zip(linear(&x, &weight, &bias).iter().chain(&exact_d_x))
        {
            assert!((got - exact).abs() <= exact.abs() / 256.0 + 1e-5, "{got} is not {exact}");
        }
        let d_weight = linear(&grad.transpose(0, 1), &x.transpose(0, 1), &Tensor::zeros([k]));
        assert_close("d_weight", grads.of(weight_param).unwrap(), &d_weight);
    }
}
