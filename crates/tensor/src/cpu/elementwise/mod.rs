//! Kernels that treat each element alone.
//!
//! Each op is a scalar formula. `tiles` feeds it contiguous slices whatever the strides, so only
//! one short loop is compiled for each op.

mod fusion;
mod interpreter;
mod lanes;
mod masks;
pub(crate) mod math;
mod tiles;

pub(crate) use fusion::run_fused;
pub(crate) use interpreter::{evaluate, evaluate_into};
pub(crate) use masks::{choose, compare};

#[cfg(test)]
mod tests {
    use super::math;
    use crate::internal::{Binary, Unary, add_scaled, scale_in_place};
    use crate::{DType, Tensor};

    #[test]
    fn the_vector_path_gives_the_bits_of_the_portable_one() {
        let even = (-4000..=4000).map(|i| i as f32 / 4000.0 * 95.0);
        let xs: Vec<f32> = even.chain((0..200).map(|i| (-0.7f32).powi(i))).collect();
        let x = Tensor::from_vec(xs.clone(), [xs.len()]);
        type Case = (fn(&Tensor) -> Tensor, fn(f32) -> f32);
        let cases: [Case; 7] = [
            (Tensor::exp, math::exp),
            (Tensor::tanh, math::tanh),
            (Tensor::sin, math::sin),
            (Tensor::cos, math::cos),
            (|x| x.abs().log(), |x| math::ln(x.abs())),
            (|x| x.abs().log1p(), |x| math::ln_1p(x.abs())),
            (|x| x.abs().pow(1.7), |x| math::pow(x.abs(), 1.7)),
        ];
        for (op, portable) in cases {
            assert_eq!(op(&x).to_vec::<f32>(), xs.iter().map(|&x| portable(x)).collect::<Vec<_>>());
        }
    }

    #[test]
    fn results_and_gradients_stay_channels_last() {
        let x = Tensor::randn([2, 5, 7, 3]).permute([0, 3, 1, 2]);
        let (bias, row_major) = (Tensor::randn([3, 1, 1]), Tensor::randn([2, 3, 5, 7]));
        let results = [
            x.relu(),
            &bias + &x,
            &x * &row_major,
            x.gt(0).choose(&x, 0),
            x.to_dtype(DType::F64),
            x.zeros_like(),
            Unary::relu {}.gradient(&x, &row_major),
            Binary::maximum.gradient(0, [&x, &bias], &row_major),
        ];
        for result in results {
            assert_eq!(result.layout.strides, x.layout.strides);
        }
    }

    #[test]
    fn an_unshared_tensor_is_updated_where_it_lies() {
        let mut x = Tensor::ones([4, 6]).transpose(0, 1);
        let address = x.data::<f32>().as_ptr();
        // Each step is compared, because a freed buffer could come back from the pool.
        let steps: [fn(&mut Tensor); 3] = [
            |x| *x += Tensor::ones([4]),
            |x| scale_in_place(x, 3.0),
            |x| add_scaled(x, &Tensor::ones([6, 4]), 0.5),
        ];
        for step in steps {
            step(&mut x);
            assert_eq!(x.data::<f32>().as_ptr(), address);
        }
        assert_eq!(x.to_vec::<f32>(), [6.5; 24]);
    }
}
