//! Eigenvalues and eigenvectors of a Gramian, by Jacobi's rotations.

use super::Matrix;

/// An eigenvalue counts as zero up to this part of the largest, which leaves room for `f32` error.
const RANK_THRESHOLD: f64 = 1e-5;
/// Convergence is quadratic, and takes under ten sweeps in practice.
const MOST_SWEEPS: usize = 50;

/// The eigenvalues that do not count as zero, each with its unit eigenvector.
pub(crate) fn nonzero_eigenpairs(symmetric: &Matrix) -> Vec<(f64, Vec<f64>)> {
    let size = symmetric.size();
    let mut a = symmetric.clone();
    let mut vectors = Matrix::new(size, |i, j| f64::from(i == j));
    let negligible = 1e-18 * (0..size).map(|i| a[(i, i)]).sum::<f64>();
    for _ in 0..MOST_SWEEPS {
        let mut is_diagonal = true;
        for (p, q) in (0..size).flat_map(|q| (0..q).map(move |p| (p, q))) {
            if a[(p, q)].abs() > negligible {
                is_diagonal = false;
                rotate(&mut a, &mut vectors, p, q);
            }
        }
        if is_diagonal {
            break;
        }
    }
    let largest = (0..size).map(|i| a[(i, i)]).fold(0.0, f64::max);
    let kept = (0..size).filter(|&i| a[(i, i)] > RANK_THRESHOLD * largest);
    kept.map(|i| (a[(i, i)], vectors.row(i).to_vec())).collect()
}

/// Turns the plane of axes `p` and `q` by the smaller angle that makes `a[(p, q)]` zero.
fn rotate(a: &mut Matrix, vectors: &mut Matrix, p: usize, q: usize) {
    let angle = 0.5 * (2.0 * a[(p, q)] / (a[(q, q)] - a[(p, p)])).atan();
    let (sin, cos) = angle.sin_cos();
    let turn = |matrix: &mut Matrix, first: (usize, usize), second: (usize, usize)| {
        let (x, y) = (matrix[first], matrix[second]);
        (matrix[first], matrix[second]) = (cos * x - sin * y, sin * x + cos * y);
    };
    for k in 0..a.size() {
        turn(a, (p, k), (q, k));
        turn(vectors, (p, k), (q, k));
    }
    for k in 0..a.size() {
        turn(a, (k, p), (k, q));
    }
    (a[(p, q)], a[(q, p)]) = (0.0, 0.0);
}
