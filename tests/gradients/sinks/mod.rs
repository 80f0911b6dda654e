//! The Jacobian and per-sample sinks, on cases small enough to work by hand.

mod loss_head;
mod table_rows;

use gradwright::prelude::*;

fn vector(values: &[f64]) -> Tensor {
    Tensor::from_vec(values.to_vec(), [values.len()])
}

fn matrix<const N: usize>(rows: &[[f64; N]]) -> Tensor {
    Tensor::from_vec(rows.concat(), [rows.len(), N])
}

/// A trunk `t = (1, 2)` and heads 3 and 5, with the losses `3·Σt` and `5·Σt²`.
fn two_tasks() -> ([Param; 3], Jacobian) {
    let model = [vector(&[1.0, 2.0]), Tensor::scalar(3.0), Tensor::scalar(5.0)].map(Param::new);
    let ([t, a, b], mut jacobian) = (&model, Jacobian::new(&model, 2));
    forward!([t.sum(..) * a, (t * t).sum(..) * b]).backward(&mut jacobian);
    (model, jacobian)
}

#[test]
fn a_jacobian_is_read_by_row_stacked_or_as_a_gramian() {
    let (model, jacobian) = two_tasks();
    assert_eq!(jacobian.row(1).get("0").unwrap().to_vec::<f64>(), [10.0, 20.0]);
    assert!(jacobian.row(0).get("2").is_none());
    assert_eq!(jacobian.stacked().shape(), [2, 4]);
    assert_eq!(jacobian.stacked().to_vec::<f64>(), [3.0, 3.0, 3.0, 0.0, 10.0, 20.0, 0.0, 5.0]);
    assert_eq!(jacobian.shared_gramian().to_vec::<f64>(), [18.0, 90.0, 90.0, 500.0]);
    assert_eq!(jacobian.gramian(&model).to_vec::<f64>(), [27.0, 90.0, 90.0, 525.0]);
}

#[test]
fn a_gramian_of_huge_f32_gradients_is_finite() {
    let weight = Param::new(Tensor::ones([1000]));
    let mut jacobian = Jacobian::new(&weight, 1);
    forward!((&weight * 2f64.powi(100)).sum(..)).backward(&mut jacobian);
    assert_eq!(jacobian.gramian(&weight).item::<f64>(), 1000.0 * 2f64.powi(200));
}

#[test]
fn the_jacobian_of_a_linear_map_by_its_input_is_its_matrix() {
    let (x, w) = (Param::new(vector(&[7.0, 8.0])), matrix(&[[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]));
    let mut jacobian = Jacobian::new(&x, 3);
    forward!((&x * 1.0).reshape([1, 2]).linear(&w, None)).each_element().backward(&mut jacobian);
    assert_eq!(jacobian.stacked().to_vec::<f64>(), w.to_vec::<f64>());
}

#[test]
fn each_loss_of_a_jacobian_has_its_own_count() {
    let weight = Param::new(Tensor::scalar(1.0));
    let mut jacobian = Jacobian::new(&weight, 2);
    for (counts, slope) in [([1, 3], 4.0), ([3, 0], 8.0)] {
        jacobian.batch(&counts);
        forward!([&weight * slope, &weight * slope]).backward(&mut jacobian);
    }
    assert_eq!(jacobian.stacked().to_vec::<f64>(), [7.0, 4.0]);
}

#[test]
#[should_panic(expected = "the Jacobian is for 2 losses, but the pass has 1")]
fn a_jacobian_for_another_number_of_losses() {
    let (model, mut jacobian) = two_tasks();
    forward!(model[0].sum(..)).backward(&mut jacobian);
}

#[test]
#[should_panic(expected = "needs a count for each of 2 losses, not 1")]
fn too_few_counts() {
    two_tasks().1.batch(&[4]);
}

#[test]
#[should_panic(expected = "there is no loss 2")]
fn a_row_out_of_range() {
    two_tasks().1.row(2);
}

/// With the loss `w·x`, each sample's gradient is the sample.
fn dot_product() -> (Param, Tensor) {
    (Param::new(matrix(&[[1.0, 1.0]])), matrix(&[[3.0, 4.0], [0.3, 0.4], [0.0, 0.0]]).as_samples())
}

#[test]
fn gradients_norms_and_the_clipped_sum() {
    let (w, x) = dot_product();
    let pass = forward!(x.linear(&w, None).sum(1));
    let (mut each, mut norms, mut grads) =
        (PerSample::new(&w), SampleNorms::new(&w), Grads::new(&w));
    pass.clone().backward(&mut each);
    pass.clone().backward(&mut norms);
    pass.backward(&mut grads.clipped(1.0));
    assert_eq!(each.get("").unwrap().to_vec::<f64>(), x.to_vec::<f64>());
    let close = |found: Tensor, expected: &[f64]| {
        let found = found.to_vec::<f64>();
        assert_eq!(found.len(), expected.len());
        assert!(found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-12), "{found:?}");
    };
    close(each.norms(), &[5.0, 0.5, 0.0]);
    close(norms.norms(), &[5.0, 0.5, 0.0]);
    close(grads.of(&w).unwrap().clone(), &[3.0 / 5.000001 + 0.3, 4.0 / 5.000001 + 0.4]);
}

#[test]
#[should_panic(expected = "need one loss of shape [batch]")]
fn per_sample_gradients_of_unmarked_inputs() {
    let w = dot_product().0;
    forward!(matrix(&[[1.0, 2.0]]).linear(&w, None).sum(1)).backward(&mut PerSample::new(&w));
}

#[test]
#[should_panic(expected = "outside #[graph] code, so they cannot be followed")]
fn samples_that_went_through_plain_code() {
    let (w, x) = dot_product();
    let centred = &x - x.mean(0);
    let _ = forward!(centred.linear(&w, None).sum(1));
}

#[test]
#[should_panic(expected = "hold them on different axes")]
fn samples_against_samples() {
    let (w, x) = dot_product();
    let _ = forward!(x.linear(&w, None) * x.sum(1));
}

#[test]
#[should_panic(expected = "need the mark on the data")]
fn a_mark_on_an_activation() {
    let (w, x) = (dot_product().0, matrix(&[[1.0, 2.0]]));
    forward!(x.linear(&w, None).as_samples().sum(1)).backward(&mut PerSample::new(&w));
}

#[test]
#[should_panic(expected = "the gradient of sample 1 is not finite")]
fn clipping_a_gradient_that_is_not_finite() {
    let (w, x) = (dot_product().0, matrix(&[[1.0, 2.0], [f64::NAN, 0.0]]).as_samples());
    forward!(x.linear(&w, None).sum(1)).backward(&mut Grads::new(&w).clipped(1.0));
}

#[test]
#[should_panic(expected = "adds a sum, but the gradients are a mean")]
fn clipping_into_a_mean() {
    let mut grads = Grads::new(&dot_product().0);
    grads.batch(3);
    grads.clipped(1.0);
}

#[test]
#[should_panic(expected = "the norm must be positive, not 0")]
fn clipping_to_nothing() {
    Grads::new(&dot_product().0).clipped(0.0);
}
mod shared_weights;
