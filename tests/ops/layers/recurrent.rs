//! The recurrent cells, unrolled.

use gradwright::gradcheck;
use gradwright::prelude::*;

use super::input;

#[test]
fn an_lstm_through_time() {
    for cell in [LstmCell::new(2, 3), LstmCell::new(2, 3).no_bias()] {
        let result = gradcheck(&(cell, input([2, 3, 2]), input([2, 3])), |(cell, x, c0)| {
            forward!({
                let (mut h, mut c) = (cell.zero_state(2), c0.tanh());
                for step in 0..3 {
                    (h, c) = cell.forward(&x.select(1, step), &h, &c);
                }
                [h, c]
            })
        });
        result.unwrap();
    }
}

#[test]
fn a_gru_through_time() {
    for cell in [GruCell::new(2, 3), GruCell::new(2, 3).no_bias()] {
        let result = gradcheck(&(cell, input([2, 3, 2]), input([2, 3])), |(cell, x, h0)| {
            forward!({
                let mut h = cell.forward(&x.select(1, 0), h0);
                for step in 1..3 {
                    h = cell.forward(&x.select(1, step), &h);
                }
                h
            })
        });
        result.unwrap();
    }
}

#[test]
#[should_panic(expected = "LstmCell: input [4, 2] and state [1, 3] are not [batch, 2] and")]
fn a_state_for_another_batch_is_not_broadcast() {
    let cell = LstmCell::new(2, 3);
    cell.forward(&Tensor::zeros([4, 2]), &cell.zero_state(4), &cell.zero_state(1));
}
