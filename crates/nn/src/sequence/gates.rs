//! What one recurrent step does after its matrix products.

use gradwright::{Tensor, graph};

/// The next `(h, c)`. The gates are stacked as input, forget, cell, output.
#[graph]
#[track_caller]
pub(super) fn lstm_gates(gates: &Tensor, c: &Tensor) -> (Tensor, Tensor) {
    let gates = gates.chunk(4, -1);
    let c = gates[1].sigmoid() * c + gates[0].sigmoid() * gates[2].tanh();
    (gates[3].sigmoid() * c.tanh(), c)
}

/// The next `h`. The gates are stacked as reset, update, new.
#[graph]
#[track_caller]
pub(super) fn gru_gates(from_input: &Tensor, from_hidden: &Tensor, h: &Tensor) -> Tensor {
    let (from_input, from_hidden) = (from_input.chunk(3, -1), from_hidden.chunk(3, -1));
    let reset = (&from_input[0] + &from_hidden[0]).sigmoid();
    let update = (&from_input[1] + &from_hidden[1]).sigmoid();
    let new = (&from_input[2] + reset * &from_hidden[2]).tanh();
    update * (h - &new) + new
}
