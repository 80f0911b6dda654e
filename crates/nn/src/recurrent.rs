//! One step of a recurrent network. A `for` loop in graph code unrolls it.

use gradwright::{Module, Param, Tensor, graph};

use crate::init::layer_default;

/// Declares a cell whose weights stack `$gates` gates.
macro_rules! cell {
    ($(#[$doc:meta])* $cell:ident, $gates:literal) => {
        $(#[$doc])*
        #[derive(Module, Clone, Debug)]
        #[non_exhaustive]
        pub struct $cell {
            #[doc = concat!("Of shape `[", $gates, "·hidden, inputs]`.")]
            pub weight_ih: Param,
            #[doc = concat!("Of shape `[", $gates, "·hidden, hidden]`.")]
            pub weight_hh: Param,
            #[doc = concat!("Of shape `[", $gates, "·hidden]`.")]
            pub bias_ih: Option<Param>,
            #[doc = concat!("Of shape `[", $gates, "·hidden]`.")]
            pub bias_hh: Option<Param>,
        }

        impl $cell {
            /// A cell with biases. Every parameter starts uniform in `±1/√hidden`.
            #[track_caller]
            pub fn new(inputs: usize, hidden: usize) -> Self {
                assert!(hidden > 0, "{}: the state needs at least 1 feature", stringify!($cell));
                let rows = $gates * hidden;
                Self {
                    weight_ih: layer_default([rows, inputs], hidden),
                    weight_hh: layer_default([rows, hidden], hidden),
                    bias_ih: Some(layer_default([rows], hidden)),
                    bias_hh: Some(layer_default([rows], hidden)),
                }
            }

            /// Removes both biases.
            #[must_use]
            pub fn no_bias(self) -> Self {
                Self { bias_ih: None, bias_hh: None, ..self }
            }

            /// Zeros of shape `[batch, hidden]` in the cell's dtype and on its device, to start a sequence from.
            pub fn zero_state(&self, batch: usize) -> Tensor {
                self.weight_hh.new_zeros([batch, self.hidden()])
            }

            fn hidden(&self) -> usize {
                self.weight_hh.size(1)
            }

            /// Broadcasting would otherwise accept a state for another batch.
            #[track_caller]
            fn expect_state(&self, x: &[usize], state: &[usize]) {
                let (inputs, hidden) = (self.weight_ih.size(1), self.hidden());
                assert!(
                    matches!((x, state), ([.., i], [.., h]) if (*i, *h) == (inputs, hidden))
                        && x[..x.len() - 1] == state[..state.len() - 1],
                    "{}: input {x:?} and state {state:?} are not [batch, {inputs}] and \
                     [batch, {hidden}]",
                    stringify!($cell)
                );
            }
        }
    };
}

cell! {
    /// One step of a long short-term memory. The gates are stacked as input, forget, cell, output.
    LstmCell, 4
}

#[graph]
impl LstmCell {
    /// The next `(h, c)`, given `x[batch, inputs]` and the states `h` and `c`, `[batch, hidden]`.
    #[track_caller]
    pub fn forward(&self, x: &Tensor, h: &Tensor, c: &Tensor) -> (Tensor, Tensor) {
        self.expect_state(x.shape(), h.shape());
        self.expect_state(x.shape(), c.shape());
        let from_input = x.linear(&self.weight_ih, self.bias_ih.as_deref());
        let from_state = h.linear(&self.weight_hh, self.bias_hh.as_deref());
        lstm_gates(&(from_input + from_state), c)
    }
}

/// The next `(h, c)`, from the stacked inputs of the gates.
#[graph]
#[track_caller]
pub(crate) fn lstm_gates(gates: &Tensor, c: &Tensor) -> (Tensor, Tensor) {
    let gates = gates.split(c.size(-1), -1);
    lstm_cell(&gates[0], &gates[1], &gates[2], &gates[3], c)
}

#[graph(fuse)]
#[track_caller]
fn lstm_cell(
    input: &Tensor,
    forget: &Tensor,
    candidate: &Tensor,
    output: &Tensor,
    c: &Tensor,
) -> (Tensor, Tensor) {
    let c = forget.sigmoid() * c + input.sigmoid() * candidate.tanh();
    (output.sigmoid() * c.tanh(), c)
}

cell! {
    /// One step of a gated recurrent unit. The gates are stacked as reset, update, new.
    GruCell, 3
}

#[graph]
impl GruCell {
    /// The next state, given `x[batch, inputs]` and the state `h[batch, hidden]`.
    #[track_caller]
    pub fn forward(&self, x: &Tensor, h: &Tensor) -> Tensor {
        self.expect_state(x.shape(), h.shape());
        let from_input = x.linear(&self.weight_ih, self.bias_ih.as_deref());
        gru_gates(&from_input, &h.linear(&self.weight_hh, self.bias_hh.as_deref()), h)
    }
}

/// The next state, from what the input and the state give the stacked gates.
#[graph]
#[track_caller]
pub(crate) fn gru_gates(from_input: &Tensor, from_hidden: &Tensor, h: &Tensor) -> Tensor {
    let (x, s) = (from_input.split(h.size(-1), -1), from_hidden.split(h.size(-1), -1));
    gru_cell(&x[0], &s[0], &x[1], &s[1], &x[2], &s[2], h)
}

#[graph(fuse)]
#[track_caller]
fn gru_cell(
    reset_x: &Tensor,
    reset_h: &Tensor,
    update_x: &Tensor,
    update_h: &Tensor,
    new_x: &Tensor,
    new_h: &Tensor,
    h: &Tensor,
) -> Tensor {
    let new = (new_x + (reset_x + reset_h).sigmoid() * new_h).tanh();
    (update_x + update_h).sigmoid() * (h - &new) + new
}
