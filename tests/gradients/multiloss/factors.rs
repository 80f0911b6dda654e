//! A wide layer's gradients stay as factors in a Jacobian. That must never show in a result.

use gradwright::multiloss::*;
use gradwright::prelude::*;

use super::{Rows, assert_near, dot, weighted_sum};

const ROWS: usize = 6;
const INPUTS: usize = 40;
const OUTPUTS: usize = 24;
const WEIGHTS: [f64; 3] = [0.5, -2.0, 1.25];

/// The losses are linear, so loss `k` has the gradient `directions[k]ᵀ · x`.
#[graph]
fn losses(weight: &Param, by_matmul: bool, x: &Tensor, directions: &[Tensor]) -> Vec<Tensor> {
    let y = if by_matmul { x.matmul(weight) } else { x.linear(weight, None) };
    directions.iter().map(|direction| (&y * direction).sum(..)).collect()
}

struct Case {
    weight: Param,
    by_matmul: bool,
    x: Tensor,
    directions: Vec<Tensor>,
}

impl Case {
    fn new(dtype: DType, by_matmul: bool) -> Self {
        gradwright::seed(3);
        let draw = |width| Tensor::randn([2, ROWS / 2, width]).to_dtype(dtype);
        let shape = if by_matmul { [INPUTS, OUTPUTS] } else { [OUTPUTS, INPUTS] };
        let weight = Param::new(Tensor::full(shape, 0.0, dtype));
        Self { weight, by_matmul, x: draw(INPUTS), directions: [OUTPUTS; 3].map(draw).into() }
    }

    fn add_to(&self, jacobian: &mut Jacobian) {
        let Self { weight, by_matmul, x, directions } = self;
        forward!(losses(weight, *by_matmul, x, directions)).backward(jacobian);
    }

    fn jacobian(&self) -> Jacobian {
        let mut jacobian = Jacobian::new(&self.weight, 3);
        self.add_to(&mut jacobian);
        jacobian
    }

    fn expected_rows(&self) -> Rows {
        let x = self.x.to_vec::<f64>();
        let row = |direction: &Tensor| {
            let direction = direction.to_vec::<f64>();
            let entry = |at: usize| {
                let (o, i) = if self.by_matmul {
                    (at % OUTPUTS, at / OUTPUTS)
                } else {
                    (at / INPUTS, at % INPUTS)
                };
                (0..ROWS).map(|b| direction[b * OUTPUTS + o] * x[b * INPUTS + i]).sum()
            };
            (0..INPUTS * OUTPUTS).map(entry).collect()
        };
        self.directions.iter().map(row).collect()
    }

    fn aggregate(&self, mut jacobian: Jacobian) -> (Gramian, Vec<f64>) {
        let mut grads = Grads::new(&self.weight);
        let seen = jacobian.aggregate(&mut FixedWeights::new(WEIGHTS), &mut grads).unwrap();
        (seen.gramian, grads.of(&self.weight).unwrap().to_vec())
    }

    /// `tolerance` is relative to the gradients' own norms.
    fn check(&self, jacobian: Jacobian, rows: &Rows, tolerance: f64) {
        let (gramian, sum) = self.aggregate(jacobian);
        let norm = |row: &[f64]| dot(row, row).sqrt();
        for (i, a) in rows.iter().enumerate() {
            for (j, b) in rows.iter().enumerate() {
                assert_near(&[gramian.dot(i, j)], &[dot(a, b)], tolerance * norm(a) * norm(b));
            }
        }
        let expected = weighted_sum(&WEIGHTS, rows);
        assert_near(&sum, &expected, tolerance * norm(&expected));
    }
}

#[test]
fn the_gramian_and_the_sum_are_those_of_the_whole_gradients() {
    for (dtype, tolerance) in [(DType::F32, 1e-6), (DType::F64, 1e-14)] {
        for case in [false, true].map(|by_matmul| Case::new(dtype, by_matmul)) {
            case.check(case.jacobian(), &case.expected_rows(), tolerance);
        }
    }
}

#[test]
fn factors_of_any_magnitude_lose_no_digits() {
    for (x_scale, scale) in
        [(1e-22, 1e22), (1e20, 1e-20), (1e-12, 1e-12), (1e12, 1e12), (1.0, 1e-30)]
    {
        let mut case = Case::new(DType::F32, false);
        case.x = &case.x * x_scale;
        case.directions.iter_mut().for_each(|direction| *direction = &*direction * scale);
        case.check(case.jacobian(), &case.expected_rows(), 1e-6);
    }
}

#[test]
fn small_weights_keep_a_tiny_row_that_meets_a_huge_one() {
    let rows = |first: f32| Tensor::from_vec(vec![first, 1.0], [2, 1]).expand([2, 4]);
    let weight = Param::new(Tensor::zeros([4, 4]));
    let (mut jacobian, mut grads) = (Jacobian::new(&weight, 2), Grads::new(&weight));
    let (x, directions) = (rows(1e37), [rows(1e-30), rows(1e-30)]);
    forward!(losses(&weight, false, &x, &directions)).backward(&mut jacobian);
    jacobian.aggregate(&mut FixedWeights::new([1e-10; 2]), &mut grads).unwrap();
    assert_near(&grads.of(&weight).unwrap().to_vec::<f64>(), &[2e-10 * (1e7 + 1.0); 16], 1e-8);
}

#[test]
fn samples_that_nearly_cancel_keep_their_small_gradient() {
    let mut case = Case::new(DType::F32, false);
    let half = case.x.narrow(0, 0, 1);
    case.x = cat(&[&half, &(&half + Tensor::randn(half.shape()) * 1e-3)], 0);
    let half = case.directions[1].narrow(0, 0, 1);
    case.directions[1] = cat(&[&half, &-&half], 0);
    // A product in `f32` keeps 4 of its 7 digits here. The factors' Gramian would keep 1.
    case.check(case.jacobian(), &case.expected_rows(), 1e-4);
}

#[test]
fn a_second_pass_and_an_edit_reach_the_result() {
    let case = Case::new(DType::F64, false);
    let mut rows = case.expected_rows();
    let mut jacobian = case.jacobian();
    jacobian.row_mut(2).update(&case.weight, |_, grad| grad * 3.0);
    rows[2].iter_mut().for_each(|value| *value *= 3.0);
    case.check(jacobian, &rows, 1e-14);

    let mut jacobian = case.jacobian();
    case.add_to(&mut jacobian);
    let doubled =
        case.expected_rows().iter().map(|row| row.iter().map(|v| 2.0 * v).collect()).collect();
    case.check(jacobian, &doubled, 1e-14);
}

#[test]
fn earlier_samples_without_a_gradient_still_count() {
    let case = Case::new(DType::F64, false);
    let mut jacobian = Jacobian::new(&case.weight, 3);
    jacobian.batch(&[1, 3, 0]);
    jacobian.batch(&[1, 1, 1]);
    case.add_to(&mut jacobian);
    let mut rows = case.expected_rows();
    for (row, share) in rows.iter_mut().zip([0.5, 0.25, 1.0]) {
        row.iter_mut().for_each(|value| *value *= share);
    }
    case.check(jacobian, &rows, 1e-14);
}

#[test]
fn reading_a_row_changes_no_bit_of_the_result() {
    let case = Case::new(DType::F32, false);
    let read = case.jacobian();
    assert_near(&read.stacked().to_vec::<f64>(), &case.expected_rows().concat(), 1e-5);
    let [(gramian, sum), (unread_gramian, unread_sum)] =
        [read, case.jacobian()].map(|jacobian| case.aggregate(jacobian));
    assert_eq!((gramian.dot(0, 1), sum), (unread_gramian.dot(0, 1), unread_sum));
}

#[test]
fn a_non_finite_factor_is_an_error_that_names_its_loss() {
    let mut case = Case::new(DType::F32, false);
    case.directions[2] = &case.directions[2] * f64::INFINITY;
    let result = case.jacobian().aggregate(&mut Sum::new(), &mut Grads::new(&case.weight));
    assert!(matches!(result, Err(AggregateError::NonFiniteGradient { loss: 2, .. })));
}
