//! The one strided, accumulating matrix product.
#![allow(unsafe_code)]

use crate::Tensor;
use crate::dtype::with_float;

/// `c = scale · a · b`, plus the old `c` if `accumulate`. All are matrices, and `c` is writable.
pub(crate) fn product(c: &mut Tensor, a: &Tensor, b: &Tensor, scale: f64, accumulate: bool) {
    let (&[m, k], &[_, n]) = (a.shape(), b.shape()) else { unreachable!("both are matrices") };
    assert!(b.shape()[0] == k && c.shape() == [m, n] && !c.layout.repeats_elements());
    let [to, left, right] =
        [&*c, a, b].map(|x| [x.layout.strides[0] as isize, x.layout.strides[1] as isize]);
    with_float!(c.dtype(), T => {
        let (c, a, b) = (c.data_mut::<T>().as_mut_ptr(), a.data::<T>().as_ptr(), b.data::<T>().as_ptr());
        // SAFETY: a layout never reaches outside its storage, the sizes were checked above, and `c`
        // owns its storage and repeats no element, so it overlaps neither itself nor an input.
        unsafe {
            gemm::gemm(
                m, n, k, c, to[1], to[0], accumulate, a, left[1], left[0], b, right[1], right[0],
                1.0, scale as T, false, false, false, gemm::Parallelism::None,
            );
        }
    });
}
