//! A bucket hook that halves the traffic. It uses only the public interface, as any hook can.

use gradwright_autodiff::Tensor;

use crate::Bucket;
use crate::error::Result;

/// There is no bf16 dtype, so this many travel in each `i64`.
const PER_WORD: usize = 4;

/// A hook for [`on_bucket`](crate::Distributed::on_bucket) that sends bf16 values.
///
/// Each rank adds up one piece of the bucket in `f32`, so a value is rounded twice, to 8
/// significant bits, however many ranks there are.
pub fn bf16_compressed(bucket: &Bucket<'_>) -> Result<Tensor> {
    let (world, values) = (bucket.world(), bucket.values());
    let piece = values.numel().div_ceil(world.size()).max(1).next_multiple_of(PER_WORD);
    let mut padded = values.to_vec::<f32>();
    padded.resize(piece * world.size(), 0.0);

    let mut own_sum = vec![0.0; piece];
    for arrived in expand(&world.all_to_all(&compress(&padded))?).chunks(piece) {
        own_sum.iter_mut().zip(arrived).for_each(|(sum, value)| *sum += value);
    }
    let mut sum = expand(&world.all_gather(&compress(&own_sum))?);
    sum.truncate(values.numel());
    Ok(Tensor::from_vec(sum, values.shape()).to_dtype(values.dtype()))
}

fn compress(values: &[f32]) -> Tensor {
    let word = |values: &[f32]| values.iter().rfold(0, |word, &x| word << 16 | i64::from(round(x)));
    Tensor::from_vec(values.chunks(PER_WORD).map(word).collect(), [values.len() / PER_WORD])
}

fn expand(words: &Tensor) -> Vec<f32> {
    let values =
        |word: i64| (0..PER_WORD).map(move |i| f32::from_bits(((word >> (16 * i)) as u32) << 16));
    words.to_vec().into_iter().flat_map(values).collect()
}

/// The bits of the nearest bf16, with ties to even.
fn round(x: f32) -> u16 {
    // Rounding could carry a NaN's bits over into an infinity.
    let bits = if x.is_nan() { f32::NAN.to_bits() } else { x.to_bits() };
    ((bits + 0x7fff + (bits >> 16 & 1)) >> 16) as u16
}
