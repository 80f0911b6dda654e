//! Attention, a block of queries at a time, so that the scores stay in the cache.
//!
//! The backward pass computes each block's weights again, and so nothing of size `L · S` is kept.
//!
//! A result that is not finite is computed again *carefully*: a weight or a gradient of 0 then
//! passes on 0, whatever it multiplies.
#![allow(unsafe_code)]

mod rows;

use std::cmp::Reverse;
use std::ops::Range;

use super::finite::all_finite;
use super::matmul::{Factor, Matrix, MatrixMut, Product, Shared, Walk, matrix_start, share_items};
use super::philox;
use super::simd::vectorized;
use crate::copy::packed_as;
use crate::dtype::with_float;
use crate::fused::Call;
use crate::layout::Layout;
use crate::ops::attention::Dropped;
use crate::ops::matmul::{common_batch, with_batch};
use crate::shape::Dims;
use crate::{Attention, DType, Tensor};

const QUERY_BLOCK: usize = 128;

/// The checked inputs of one attention, all broadcast to the same leading axes.
#[derive(Clone)]
pub struct Heads {
    pub(crate) q: Tensor,
    pub(crate) k: Tensor,
    pub(crate) v: Tensor,
    pub(crate) mask: Option<Tensor>,
    pub(crate) bias: Option<Tensor>,
    /// If causal, query `i` sees the keys up to `i` plus this.
    pub(crate) causal: Option<isize>,
    pub(crate) scale: f64,
    dropped: Option<Dropped>,
}

/// Some queries of one head, and how many keys they can see.
struct Block {
    head: usize,
    queries: Range<usize>,
    keys: usize,
}

impl Heads {
    pub fn new(call: &Call<'_>, options: Attention) -> Self {
        let stacks @ [q, k, _] = [0, 1, 2].map(|at| call.input(at));
        let batch = common_batch(&stacks).expect("it was checked");
        let scores: Dims = batch.iter().copied().chain([q.size(-2), k.size(-2)]).collect();
        let over_scores = |x: &Tensor| x.view(x.layout.broadcast(&scores).expect("it was checked"));
        let mask = call.inputs[3].map(|mask| match mask.dtype() {
            DType::Bool => over_scores(mask),
            _ => over_scores(&packed_as(&mask.view(mask.layout.unrepeated()), DType::Bool)),
        });
        let (causal, scale) =
            (options.keys_ahead(q.size(-2), k.size(-2)), options.scale_for(q.size(-1)));
        let [q, k, v] = stacks.map(|x| with_batch(x, &batch));
        let (bias, dropped) = (call.inputs[4].map(over_scores), options.dropped());
        Self { q, k, v, mask, bias, causal, scale, dropped }
    }

    /// The result. Its heads are interleaved like those of `q`, so joining them copies nothing.
    #[track_caller]
    pub(crate) fn forward(&self) -> Tensor {
        let mut out = stale_like(&self.q, self.v.size(-1));
        if out.numel() == 0 {
            return out;
        }
        with_float!(out.dtype(), T => {
            self.forward_into(&Output::<T>::new(&mut out), false);
            // A value that is not finite spoils its whole column for the queries of the last block.
            if !row_is_finite(&out, -1) {
                self.forward_into(&Output::<T>::new(&mut out), true);
            }
        });
        out
    }

    /// The gradients of `q`, `k`, `v` and the bias, where needed, not yet summed over broadcasts.
    pub fn backward(&self, grad: &Tensor, needs: [bool; 4]) -> [Option<Tensor>; 4] {
        let grads = self.gradients(grad, needs, false);
        // Whatever is not finite spoils the first key's gradients, or, if it is a key, the last
        // query's. Without the keys' gradient there is no such shortcut.
        let is_finite = match &grads {
            [d_q, Some(d_k), d_v, _] => {
                let spoils = |x: &Option<Tensor>, row| x.iter().any(|x| !row_is_finite(x, row));
                row_is_finite(d_k, 0) && !spoils(d_v, 0) && !spoils(d_q, -1)
            }
            _ => grads.iter().flatten().all(all_finite),
        };
        if is_finite { grads } else { self.gradients(grad, needs, true) }
    }

    /// How many of `keys` a query can see.
    #[inline(always)]
    fn seen_by(&self, query: usize, keys: usize) -> usize {
        self.causal.map_or(keys, |ahead| (query + 1).saturating_add_signed(ahead).min(keys))
    }

    fn gradients(&self, grad: &Tensor, needs: [bool; 4], careful: bool) -> [Option<Tensor>; 4] {
        let like = [Some(&self.q), Some(&self.k), Some(&self.v), self.bias.as_ref()];
        let mut grads: [Option<Tensor>; 4] = std::array::from_fn(|input| {
            let x = like[input].filter(|_| needs[input])?;
            // Keys that no query sees are never visited.
            let has_gaps = self.q.size(-2) == 0 || (self.causal.is_some() && input > 0);
            let mut grad = stale_like(x, x.size(-1));
            if has_gaps {
                with_float!(grad.dtype(), T => grad.data_mut::<T>().fill(0.0));
            }
            Some(grad)
        });
        with_float!(grad.dtype(), T => {
            let outputs = grads.each_mut().map(|x| x.as_mut().map(Output::<T>::new));
            self.backward_into(grad, &outputs, careful);
        });
        grads
    }

    /// Calls `run(block, scratch, threads)` on every block, a head's in order and on one thread. With
    /// dropout there is one more scratch, for its factors.
    fn for_each_block<T: Factor>(
        &self,
        scratches: usize,
        run: impl Fn(&Block, &mut [T], usize) + Sync,
    ) {
        let (queries, keys) = (self.q.size(-2), self.k.size(-2));
        let heads = self.q.shape()[..self.q.rank() - 2].iter().product();
        let work = queries * keys * (self.q.size(-1) + self.v.size(-1));
        share_items(heads, work, |heads, threads| {
            let scratches = scratches + usize::from(self.dropped.is_some());
            let mut scratch = Tensor::stale(T::DTYPE, &[scratches, QUERY_BLOCK.min(queries), keys]);
            for head in heads {
                for first in (0..queries).step_by(QUERY_BLOCK) {
                    let queries = first..queries.min(first + QUERY_BLOCK);
                    let keys = self.seen_by(queries.end - 1, keys);
                    let scratch = &mut scratch.data_mut()[..scratches * queries.len() * keys];
                    run(&Block { head, queries, keys }, scratch, threads);
                }
            }
        });
    }

    /// Fills `weights` with the softmax of the block's masked scores.
    fn weigh<T: Factor>(&self, block: &Block, weights: &mut [T], threads: usize) {
        let &Block { head, ref queries, keys } = block;
        if keys == 0 {
            return;
        }
        Product::new(
            rows_of(&self.q, head, queries),
            rows_of(&self.k, head, &(0..keys)).transposed(),
        )
        .scaled(self.scale)
        .write_within(threads, MatrixMut::row_major(weights, queries.len(), keys));
        let locate = |x: &Tensor| {
            let strides = &x.layout.strides[x.rank() - 2..];
            (matrix_start(&x.layout, head), strides[0], strides[1])
        };
        let bias = self.bias.as_ref().map(|bias| (bias.data::<T>(), locate(bias)));
        let mask = self.mask.as_ref().map(|mask| (mask.data::<u8>(), locate(mask)));
        vectorized(
            #[inline(always)]
            || {
                for (query, row) in queries.clone().zip(weights.chunks_exact_mut(keys)) {
                    if let Some((bias, (start, down, across))) = bias {
                        rows::add_bias(row, &bias[start + query * down..], across);
                    }
                    if let Some((mask, (start, down, across))) = mask {
                        rows::apply_mask(row, &mask[start + query * down..], across);
                    }
                    row[self.seen_by(query, keys)..].fill(T::NEG_INFINITY);
                    rows::softmax(row);
                }
            },
        );
    }

    /// With dropout, fills `factors` with the one for each weight of the block.
    fn draw<'a, T: Factor>(&self, block: &Block, factors: &'a mut [T]) -> Option<&'a [T]> {
        let dropped = self.dropped?;
        let (least, gain) = (dropped.p as f32, T::from_f64(dropped.gain()));
        for (query, row) in block.queries.clone().zip(factors.chunks_exact_mut(block.keys.max(1))) {
            let first = (block.head * self.q.size(-2) + query) * self.k.size(-2);
            philox::fill(dropped.key, first, row, |draw| if draw < least { T::ZERO } else { gain });
        }
        Some(factors)
    }

    fn forward_into<T: Factor>(&self, out: &Output<'_, T>, careful: bool) {
        self.for_each_block(1, |block, scratch: &mut [T], threads| {
            let &Block { head, ref queries, keys } = block;
            let (weights, factors) = scratch.split_at_mut(queries.len() * keys);
            self.weigh(block, weights, threads);
            if let Some(factors) = self.draw(block, factors) {
                rows::drop_out(weights, factors);
            }
            let weights = Matrix::row_major(weights, queries.len(), keys);
            // SAFETY: a head belongs to one thread.
            let out = unsafe { out.rows(head, queries) };
            multiply(
                Product::new(weights, rows_of(&self.v, head, &(0..keys))),
                out,
                threads,
                careful,
            );
        });
    }

    fn backward_into<T: Factor>(
        &self,
        grad: &Tensor,
        grads: &[Option<Output<'_, T>>; 4],
        careful: bool,
    ) {
        let [d_q, d_k, d_v, d_bias] = grads;
        self.for_each_block(2, |block, scratch: &mut [T], threads| {
            let &Block { head, ref queries, keys } = block;
            let (count, seen) = (queries.len(), &(0..keys));
            let accumulate = self.causal.is_some() || queries.start > 0;
            let write = |product: Product<'_, T>, to: &Option<Output<'_, T>>, rows| {
                if let Some(to) = to {
                    // SAFETY: a head belongs to one thread.
                    multiply(product, unsafe { to.rows(head, rows) }, threads, careful);
                }
            };
            let (weights, rest) = scratch.split_at_mut(count * keys);
            let (d_scores, factors) = rest.split_at_mut(count * keys);
            self.weigh(block, weights, threads);
            let factors = self.draw(block, factors);
            if let Some(factors) = factors {
                d_scores.copy_from_slice(weights);
                rows::drop_out(d_scores, factors);
            }
            let grad = rows_of(grad, head, queries);
            let mixing = if factors.is_some() { &*d_scores } else { &*weights };
            let by_query = Matrix::row_major(mixing, count, keys);
            if let (Some(d_v), true) = (d_v, careful) {
                // SAFETY: a head belongs to one thread.
                let d_v = unsafe { d_v.rows(head, seen) }.transposed();
                let product = Product::new(grad.transposed(), by_query);
                product.accumulating(accumulate).write_skipping_zeros(d_v);
            } else {
                write(
                    Product::new(by_query.transposed(), grad).accumulating(accumulate),
                    d_v,
                    seen,
                );
            }

            let d_weights = Product::new(grad, rows_of(&self.v, head, seen).transposed());
            multiply(d_weights, MatrixMut::row_major(d_scores, count, keys), threads, careful);
            if let Some(factors) = factors {
                rows::drop_out(d_scores, factors);
            }
            vectorized(
                #[inline(always)]
                || {
                    for row in (0..count).map(|row| row * keys..(row + 1) * keys) {
                        let (weights, grad) = (&weights[row.clone()], &mut d_scores[row]);
                        match careful {
                            true => rows::careful_softmax_gradient(weights, grad),
                            false => rows::softmax_gradient(weights, grad),
                        }
                    }
                },
            );
            if let (Some(d_bias), true) = (d_bias, keys > 0) {
                for (query, row) in queries.clone().zip(d_scores.chunks_exact(keys)) {
                    // SAFETY: a head belongs to one thread.
                    unsafe { d_bias.row(head, query, keys) }.copy_from_slice(row);
                }
            }
            let d_scores = Matrix::row_major(d_scores, count, keys);
            let (q, k) = (rows_of(&self.q, head, queries), rows_of(&self.k, head, seen));
            write(Product::new(d_scores, k).scaled(self.scale), d_q, queries);
            let for_keys = Product::new(d_scores.transposed(), q).scaled(self.scale);
            write(for_keys.accumulating(accumulate), d_k, seen);
        });
    }
}

/// Whether that row of every head is.
fn row_is_finite(x: &Tensor, row: i64) -> bool {
    x.numel() == 0 || all_finite(&x.select(-2, row))
}

fn multiply<T: Factor>(
    product: Product<'_, T>,
    to: MatrixMut<'_, T>,
    threads: usize,
    careful: bool,
) {
    if careful { product.write_skipping_zeros(to) } else { product.write_within(threads, to) }
}

/// The start and the sides of some rows of one head.
fn locate(layout: &Layout, head: usize, rows: &Range<usize>) -> (usize, Walk, Walk) {
    let last = layout.shape.len() - 1;
    let (down, across) = (layout.strides[last - 1], layout.strides[last]);
    let start = matrix_start(layout, head) + rows.start * down;
    (start, Walk::line(rows.len(), down), Walk::line(layout.shape[last], across))
}

fn rows_of<'a, T: Factor>(x: &'a Tensor, head: usize, rows: &Range<usize>) -> Matrix<'a, T> {
    let (start, rows, columns) = locate(&x.layout, head, rows);
    Matrix::new(x.data(), start, rows, columns)
}

/// A dense tensor shaped like `x` but for its last axis, with the others in the same memory order.
#[track_caller]
fn stale_like(x: &Tensor, last: usize) -> Tensor {
    let mut order: Dims = (0..x.rank()).collect();
    if !x.layout.repeats_elements() {
        order[..x.rank() - 1].sort_by_key(|&axis| Reverse(x.layout.strides[axis]));
    }
    let mut shape = x.layout.permuted(&order).shape;
    shape[x.rank() - 1] = last;
    let mut inverse = order.clone();
    order.iter().enumerate().for_each(|(to, &from)| inverse[from] = to);
    let mut out = Tensor::stale(x.dtype(), &shape);
    out.layout = out.layout.permuted(&inverse);
    out
}

/// A tensor from [`stale_like`], whose heads are written by several threads.
struct Output<'a, T> {
    layout: Layout,
    data: Shared<'a, T>,
}

impl<'a, T: Factor> Output<'a, T> {
    fn new(tensor: &'a mut Tensor) -> Self {
        Self { layout: tensor.layout.clone(), data: Shared::new(tensor.data_mut()) }
    }

    /// # Safety
    /// No other thread uses this head.
    unsafe fn rows(&self, head: usize, rows: &Range<usize>) -> MatrixMut<'a, T> {
        let (start, rows, columns) = locate(&self.layout, head, rows);
        // SAFETY: the tensor is dense, so heads share no element.
        unsafe { self.data.matrix(start, rows, columns) }
    }

    /// The first `len` elements of a row.
    ///
    /// # Safety
    /// Nothing else uses this head, and the row is that long.
    unsafe fn row(&self, head: usize, row: usize, len: usize) -> &'a mut [T] {
        // SAFETY: the tensor is dense, so heads share no element, and its last axis has stride 1.
        unsafe { self.data.slice(locate(&self.layout, head, &(row..row + 1)).0, len) }
    }
}
