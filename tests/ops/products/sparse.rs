//! A sparse matrix times a dense one.

use gradwright::gradcheck;
use gradwright::nn::Sparse;
use gradwright::prelude::*;

use super::{assert_close, random_param, scattered};
use crate::elementwise::misuse::refuses;

#[test]
fn the_product_is_that_of_plain_loops() {
    for (layout, (entries, width)) in (0..).zip([(0, 3), (40, 1), (40, 64), (3000, 150), (9, 0)]) {
        for (device, threads) in [(Device::Cpu, 1), (Device::Cpu, 3), (Device::Simulated(0), 1)] {
            gradwright::set_threads(threads);
            // Rows from 7 on have no entry.
            let (rows, columns) = (Tensor::randint(7, [entries]), Tensor::randint(20, [entries]));
            let (values, dense) =
                (Tensor::randn([entries]), scattered(&[20, width], DType::F32, layout));
            let (mut expected, all) = (vec![0.0; 9 * width], dense.to_vec::<f64>());
            let places = rows.to_vec::<usize>().into_iter().zip(columns.to_vec::<usize>());
            for ((row, column), value) in places.zip(values.to_vec::<f64>()) {
                (0..width)
                    .for_each(|at| expected[row * width + at] += value * all[column * width + at]);
            }
            let (values, dense) = (values.to(device), dense.to(device));
            assert_close(
                "y",
                &Sparse::new(&rows, &columns, [9, 20]).matmul(&values, &dense),
                &expected,
            );
            let transposed = Sparse::new(&columns, &rows, [20, 9]).transposed();
            assert_close("transposed", &transposed.matmul(&values, &dense), &expected);
        }
    }
}

#[test]
fn both_sides_get_their_gradients() {
    let matrix = Sparse::new(&Tensor::randint(3, [7]), &Tensor::randint(4, [7]), [3, 4]);
    let inputs = [&[7][..], &[4, 2]].map(random_param);
    gradcheck(&inputs, |[values, dense]| forward!(matrix.matmul(values, dense))).unwrap();
}

#[test]
fn misuse_is_refused() {
    let at = Tensor::arange(3);
    refuses("Sparse: column 2 is out of range 0..2", || Sparse::new(&at, &at, [3, 2]));
    refuses("Sparse: rows [3] and columns [2]", || Sparse::new(&at, &Tensor::arange(2), [3, 3]));
    let (matrix, ones) = (Sparse::new(&at, &at, [3, 3]), |shape: &[usize]| Tensor::ones(shape));
    refuses("Sparse::matmul: shapes [3, 3] and [2, 5] do not fit", || {
        matrix.matmul(&ones(&[3]), &ones(&[2, 5]))
    });
    refuses("Sparse::matmul: 3 entries cannot take", || matrix.matmul(&ones(&[2]), &ones(&[3, 5])));
}
