//! Constructors, integers, masks and copy-on-write.

use gradwright::prelude::*;

use super::{NAN, vector};

#[test]
fn integers_are_exact() {
    let large = Tensor::from_vec(vec![(1i64 << 60) + 1], [1]);
    assert_eq!((&large + 2 - Tensor::arange(2)).to_vec::<i64>(), [(1 << 60) + 3, (1 << 60) + 2]);
    assert_eq!((-Tensor::arange(4) * 3).clamp(-7.0, -1.0).to_vec::<i64>(), [-1, -3, -6, -7]);
}

#[test]
fn a_comparison_does_not_round_its_number() {
    assert_eq!(Tensor::arange(3).lt(1.5).to_vec::<bool>(), [true, true, false]);
    assert_eq!(Tensor::arange(3).eq(1.5).to_vec::<bool>(), [false; 3]);
}

#[test]
fn comparisons_and_logic() {
    let x = vector(&[0.0, 1.0, 2.0, NAN], DType::F32);
    let bits = |mask: Tensor| mask.to_vec::<i64>();
    assert_eq!(
        [x.eq(1), x.ne(1), x.lt(1), x.le(1), x.gt(1), x.ge(1)].map(bits),
        [[0, 1, 0, 0], [1, 0, 1, 1], [1, 0, 0, 0], [1, 1, 0, 0], [0, 0, 1, 0], [0, 1, 1, 0]]
    );
    let (a, b) = (x.le(1), x.ge(1));
    assert_eq!(
        [a.logical_and(&b), a.logical_or(&b), a.logical_not()].map(bits),
        [[0, 1, 0, 0], [1, 1, 1, 0], [0, 0, 1, 1]]
    );
    assert_eq!(a.choose(0.5, -1).to_vec::<f32>(), [0.5, 0.5, -1.0, -1.0]);
    assert_eq!(Tensor::arange(4).masked_fill(&b, -100).to_vec::<i64>(), [0, -100, -100, 3]);
}

#[test]
fn a_write_shows_through_no_other_tensor() {
    let original = Tensor::ones([2, 2]);
    let (mut copy, mut row) = (original.clone(), original.narrow(0, 1, 1));
    let mut repeated = Tensor::ones([1]).expand([3]);
    copy += 1;
    row *= 3;
    repeated += vector(&[0.0, 1.0, 2.0], DType::F32);
    assert_eq!(original.to_vec::<f32>(), [1.0; 4]);
    assert_eq!((copy.to_vec::<f32>(), row.to_vec::<f32>()), (vec![2.0; 4], vec![3.0; 2]));
    assert_eq!(repeated.to_vec::<f32>(), [1.0, 2.0, 3.0]);
}

#[test]
#[should_panic(expected = "where no backward was recorded")]
fn an_update_in_place_does_not_hide_a_parameter() {
    let weight = Param::new(Tensor::ones([2]));
    let mut total = Tensor::zeros([2]);
    total += &weight;
    total *= 2.0;
    let _ = forward!(&total * &weight);
}

#[test]
fn zeros_like_a_parameter_is_a_constant() {
    let inputs = [Param::new(vector(&[1.0, 2.0], DType::F64))];
    let (weight, zeros) = (&inputs[0], inputs[0].zeros_like());
    let [gradient] = super::gradients_of(&inputs, forward!(weight * &zeros + weight));
    assert_eq!(gradient.to_vec::<f64>(), [1.0, 1.0]);
}

#[test]
fn random_integers_cover_their_range_and_follow_the_seed() {
    let draw = |seed| {
        gradwright::seed(seed);
        [Tensor::randint(3, [20, 10]), Tensor::randperm(50)].map(|x| x.to_vec::<i64>())
    };
    assert_eq!(draw(1), draw(1));
    assert_ne!(draw(1)[1], draw(2)[1]);
    let [mut integers, mut order] = draw(1);
    integers.sort();
    integers.dedup();
    order.sort();
    assert_eq!((integers, order), (vec![0, 1, 2], (0..50).collect()));
}

#[test]
fn ndarray_converts_in_logical_order() {
    let array = gradwright::ndarray::array![[1.0f32, 2.0, 3.0], [4.0, 5.0, 6.0]];
    let transposed = Tensor::from_ndarray(&array.t());
    assert_eq!((transposed.shape(), transposed.dtype()), (&[3, 2][..], DType::F32));
    assert_eq!(transposed.to_vec::<f32>(), [1.0, 4.0, 2.0, 5.0, 3.0, 6.0]);
    assert_eq!(transposed.transpose(0, 1).to_ndarray::<f64>(), array.mapv(f64::from).into_dyn());
}
