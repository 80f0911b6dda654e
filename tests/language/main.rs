//! The graph language: every construct against finite differences, and every refusal.

mod calls;
mod closures;
mod composites;
mod control_flow;
mod data_flow;
mod derivatives;
mod first_program;
mod fusion;
mod generated_code;
mod guards;
mod listings;
mod locations;
mod modules;
mod mutation;
mod ordinary_rust;
mod spellings;

use gradwright::prelude::*;

/// Three `f64` vectors to differentiate with respect to.
fn inputs() -> [Param; 3] {
    gradwright::seed(1);
    [(); 3].map(|()| Param::new(Tensor::randn([3]).to_dtype(DType::F64)))
}

/// Checks the gradient of an expression in `a`, `b` and `c`, and that the twin computes what the
/// plain code does.
macro_rules! check {
    (|$a:pat_param, $b:pat_param, $c:pat_param| $body:expr) => {{
        let inputs = $crate::inputs();
        gradwright::gradcheck(&inputs, |[$a, $b, $c]| forward!($body)).unwrap();
        let [$a, $b, $c] = &inputs;
        let (recorded, plain) = (forward!($body), no_grad!($body));
        assert_eq!(recorded.losses()[0].to_vec::<f64>(), plain.to_vec::<f64>());
    }};
}
pub(crate) use check;
