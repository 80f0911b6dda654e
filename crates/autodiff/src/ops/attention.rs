//! The twin of attention.

use gradwright_tensor::Attention;
use gradwright_tensor::internal::{Call, factors};

use super::definitions::attention::grouped;
use super::fused::{FusedOp, record_fused};
use super::*;

#[twins]
impl Twins<'_> {
    /// The CPU keeps only the inputs, and computes the weights again block by block. A query that
    /// sees no key adds nothing to any gradient.
    pub fn attention(
        self,
        keys: &Tensor,
        values: &Tensor,
        mask: Option<&Tensor>,
        bias: Option<&Tensor>,
        options: Attention,
    ) -> (Tensor, FusedOp) {
        if Attention::shared_key_heads([self.0.shape(), keys.shape(), values.shape()]).is_some() {
            let (y, pullback) = grouped::__graph(self.0, keys, values, mask, bias, options);
            return (y, FusedOp::Restated(pullback));
        }
        let [q, k, v] = factors([self.0, keys, values]);
        let call = Call::attention([&q, &k, &v], mask, bias, options);
        let rank = self.0.rank().max(keys.rank()).max(values.rank());
        let moved = |input: usize, axis: usize| {
            let from_end = call.inputs[input]?.rank() - axis;
            let is_by_query = from_end == 2 && !matches!(input, 1 | 2);
            (from_end > 2 || is_by_query).then(|| rank - from_end)
        };
        record_fused(&call, &inputs![self, keys, values, mask, bias], SampleRule::Axis(&moved))
    }
}
