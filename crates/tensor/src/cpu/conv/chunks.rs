//! Loops over a pixel's channels in pieces of a constant length, which compile to whole vectors.

/// Runs `$body` on pieces `$first..$first + $n` that cover `0..$count`, with `$n` a constant.
macro_rules! for_each_chunk {
    ($first:ident, $n:ident in $count:expr => $body:block) => {{
        let mut $first = 0;
        $crate::cpu::conv::chunks::for_each_chunk!(@ $first, $n, $count, $body, 16 4 1);
    }};
    (@ $first:ident, $n:ident, $count:expr, $body:block, $($length:literal)*) => {$(
        while $count - $first >= $length {
            const $n: usize = $length;
            $body
            $first += $n;
        }
    )*};
}
pub(super) use for_each_chunk;

#[inline(always)]
pub(super) fn chunk<T: Copy, const N: usize>(data: &[T], start: usize) -> [T; N] {
    data[start..start + N].try_into().expect("the length is N")
}

#[inline(always)]
pub(super) fn chunk_mut<T, const N: usize>(data: &mut [T], start: usize) -> &mut [T; N] {
    (&mut data[start..start + N]).try_into().expect("the length is N")
}
